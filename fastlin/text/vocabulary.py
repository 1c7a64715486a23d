"""An immutable vocabulary that is stored without a Python object for each term."""

from collections.abc import Iterable
from typing import Self

import numpy as np

from fastlin._kernels.parsing.term_table import TermTable, unpack_terms
from fastlin._utils.arrays import Array, Indices
from fastlin._utils.caching import cached_property
from fastlin._utils.pickling import pickle_as

PADDING_BYTES = 8  # `TermTable` reads terms in 8-byte words


@pickle_as("Terms")
class Vocabulary:
    """The term of column k is `packed[offsets[k]:offsets[k + 1]]` in UTF-8. `PADDING_BYTES` follow the last term."""

    def __init__(self, packed: Array, offsets: Indices) -> None:
        self.packed = packed
        self.offsets = offsets

    @classmethod
    def from_strings(cls, terms: Iterable[str]) -> Self:
        """Return the vocabulary of these distinct terms, in their order."""
        encoded_terms = [term.encode("utf-8", "surrogatepass") for term in terms]
        offsets = np.cumsum([0, *map(len, encoded_terms)], dtype=np.int64)
        return cls(np.frombuffer(b"".join(encoded_terms) + bytes(PADDING_BYTES), np.uint8), offsets)

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def get_terms(self, columns: Indices | None = None) -> list[str]:
        """Return the terms of `columns`, or all terms."""
        term_ids = np.arange(len(self), dtype=np.int64)
        if columns is not None:
            term_ids = term_ids[columns]  # checks the bounds, which `unpack_terms` does not
        return unpack_terms(self.packed, self.offsets, term_ids)

    @cached_property
    def column_by_term(self) -> dict[str, int]:
        return dict(zip(self.get_terms(), range(len(self)), strict=True))

    @cached_property
    def table(self) -> TermTable:
        """The compiled hash table, in which the ID of a term is its column."""
        table = TermTable()
        table.add_terms(self.packed, self.offsets)
        return table

    def __getstate__(self) -> dict[str, Array]:
        """Omit the cached properties."""
        return {"packed": self.packed, "offsets": self.offsets}
