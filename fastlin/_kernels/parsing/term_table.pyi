from fastlin._utils.arrays import Array, Codes, Indices

class TermTable:
    """A hash table from terms to IDs, which are assigned in the order of insertion."""

    @property
    def n_terms(self) -> int:
        """The number of terms."""
    def add_terms(self, packed: Array, offsets: Indices) -> Codes:
        """Insert the packed terms that are new, and return the ID of every one."""
    def pack_terms(self, term_ids: Indices) -> tuple[Array, Indices]:
        """Return these terms in packed form, as `(packed, offsets)`."""
    def sort_term_ids(self, term_ids: Indices) -> None:
        """Sort distinct IDs in place by the code points of their terms."""

def unpack_terms(packed: Array, offsets: Indices, term_ids: Indices) -> list[str]:
    """Decode the packed terms with these IDs."""
