"""The loss term of the objective, on in-memory or partitioned data."""
