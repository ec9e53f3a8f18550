"""The statistics and their sampling errors, from kernel sums. Nothing here makes a p-value."""
