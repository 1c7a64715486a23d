"""Thread-level parallelism."""
