from collections.abc import Iterable

from fastlin._kernels.parsing.term_table import TermTable

class Tokenizer:
    """Splits documents into n-grams of words or characters. It is not thread-safe."""

    def __init__(
        self,
        token_type: str,
        lowercase: bool,
        min_token_length: int,
        min_n: int,
        max_n: int,
        stop_words: TermTable | None,
    ) -> None: ...
    def prepare_documents(self, documents: Iterable[str | list[str]]) -> list[str | list[str]]:
        """Validate the documents, and return them in a list that is safe to read without the GIL."""
    def extract_terms(self, document: str | list[str]) -> list[str]:
        """Return the n-grams of one document."""
