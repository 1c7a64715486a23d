"""Stochastic updates that process one sample at a time: their configuration, state and epoch loop."""
