"""The checks that other tests rely on can fail."""

import numpy as np
import pytest
from support import LEAST_DRAWS, assert_level, assert_power


def test_a_tripled_level_or_too_few_draws_fail():
    even = (np.arange(LEAST_DRAWS) + 0.5) / LEAST_DRAWS
    assert_level(even)
    for wrong in (np.where(even < 0.15, even / 3, even), even[::2]):
        with pytest.raises(AssertionError):
            assert_level(wrong, [0.05])
    with pytest.raises(AssertionError):
        assert_power(even / 10, 0.8)
