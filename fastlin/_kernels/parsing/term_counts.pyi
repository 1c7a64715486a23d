from collections.abc import Iterable

from fastlin._kernels.parsing.term_table import TermTable
from fastlin._kernels.parsing.tokenizer import Tokenizer
from fastlin._utils.arrays import Array, Codes, Floats, Indices

class CountBuffer:
    """The term counts of consecutive documents, as a row of (count, column) entries for each."""

    @property
    def indptr(self) -> Indices:
        """The CSR row pointers."""
    def accumulate_frequencies(
        self, column_map: Codes | None, document_frequencies: Indices, term_frequencies: Indices | None
    ) -> None:
        """Add each term's number of documents and of occurrences to the outputs."""
    def remap_and_sort(self, column_map: Codes | None) -> None:
        """Map the columns in place, drop those that map to -1, and sort each row by column."""
    def write_csr(
        self, data: Array, indices: Codes, binary: bool, sublinear_tf: bool, idf: Floats | None, norm_order: int
    ) -> None:
        """Write the weighted and normalised rows to CSR arrays, and free the entries."""

class TermCounter:
    """Counts the terms of documents, in the columns of a table or of their hashes. It is not thread-safe."""

    def __init__(
        self,
        tokenizer: Tokenizer,
        table: TermTable | None,
        adds_terms: bool,
        n_hash_features: int,
        alternate_sign: bool,
    ) -> None: ...
    @property
    def table(self) -> TermTable:
        """The table from the constructor."""
    def count_terms(self, documents: Iterable[str | list[str]]) -> CountBuffer:
        """Return a row of counts for each document."""
