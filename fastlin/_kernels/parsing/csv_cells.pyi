from fastlin._utils.arrays import Array, Floats, Indices

def split_cells(block: bytes, delimiter: int, n_columns: int) -> tuple[Indices, Array] | None:
    """Return the offsets and bytes of the cells of unquoted lines in column-major order, or None for other input."""

def parse_numeric_cells(offsets: Indices, cells: Array, out: Floats) -> bool:
    """Parse each cell into `out`, with NaN for an empty one. Return False if a cell is not a simple number."""
