"""Compiled kernels. Each function makes one pass or epoch over a range of rows, without the GIL."""
