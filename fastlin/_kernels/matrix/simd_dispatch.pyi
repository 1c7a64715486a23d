SUPPORTED: tuple[str, ...]
LEVEL: str

def is_blas_serial() -> bool:
    """Return whether the environment limits BLAS to one thread, so that it needs no limit at run time."""
