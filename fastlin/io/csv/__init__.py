"""CSV and TSV files: detection of the delimiter and the header, and parallel reading of the cells."""
