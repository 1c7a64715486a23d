class RowReader:
    """Reads one sample into the span `row` of the layout `X`, which are valid until the next call of `read`."""

    def __init__(self, ignore_unknown_features: bool = False) -> None: ...

class RowWeights:
    """Base class for coefficients that are not a dense array, and are looked up or computed for each row."""
