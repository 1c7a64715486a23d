"""Predictions, thresholds, metrics and explanations of a fitted model."""
