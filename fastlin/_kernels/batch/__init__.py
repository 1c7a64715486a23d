"""Losses, and the passes of the batch solvers."""
