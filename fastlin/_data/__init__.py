"""Validated matrices, targets and sample weights, in memory or in partitions."""
