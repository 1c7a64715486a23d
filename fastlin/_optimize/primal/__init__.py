"""Solvers that work on the coefficients."""
