"""Numerical constants that several generative models use."""

TINY = 1e-300  # the floor of a divisor, or of the argument of a logarithm, that may be zero
