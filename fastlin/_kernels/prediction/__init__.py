"""Scores, decisions, and the statistics of the generative models."""
