def load() -> None:
    """Import scipy.linalg and look up the routines."""
