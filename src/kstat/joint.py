"""Joint independence."""

dhsic = dhsic_test = None
