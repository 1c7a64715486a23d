"""The hashing trick (Weinberger et al. 2009, "Feature hashing for large scale multitask learning")."""

from collections.abc import Iterable
from typing import Any, Self

import numpy as np

from fastlin._data.csr import CSRArrays
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Indices
from fastlin._utils.validation import check_bool, check_choice, check_integer, check_number
from fastlin.text.analysis import TOKEN_PATTERN, Vectorizer
from fastlin.text.term_counting import NORM_ORDERS, TermCounts, TermIndexer, TokenizerOptions, WeightingOptions

MAX_N_FEATURES = 2**31 - 1  # column indices are int32


class HashingVectorizer(Vectorizer):
    """Convert documents to a sparse matrix of term counts, in which a term's column is given by its hash.

    It needs no vocabulary, so it is stateless. The parameters and the output are those of scikit-learn's
    `HashingVectorizer`. The additional parameter `n_jobs` is the number of threads.
    """

    __module__ = "fastlin.text"

    n_features: int
    norm: str | None
    alternate_sign: bool

    def __init__(
        self,
        *,
        input: str = "content",
        encoding: str = "utf-8",
        decode_error: str = "strict",
        strip_accents: Any = None,
        lowercase: bool = True,
        preprocessor: Any = None,
        tokenizer: Any = None,
        stop_words: Any = None,
        token_pattern: str | None = TOKEN_PATTERN,
        ngram_range: tuple[int, int] = (1, 1),
        analyzer: Any = "word",
        n_features: int = 2**20,
        binary: bool = False,
        norm: str | None = "l2",
        alternate_sign: bool = True,
        dtype: Any = np.float64,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    def fit(self, X: Iterable[Any] | None = None, y: Any = None) -> Self:
        """Validate the parameters. There is nothing to learn."""
        self.transform_to_arrays(X if isinstance(X, str) else [])  # a single string raises, as in `transform`
        return self

    partial_fit = fit

    def transform(self, X: Iterable[Any]) -> Any:
        """Return the document-term matrix, in CSR format, of shape (n_documents, n_features)."""
        return self.transform_to_arrays(X).tocsr()

    def fit_transform(self, X: Iterable[Any], y: Any = None) -> Any:
        """Return `transform(X)`."""
        return self.transform(X)

    def fit_transform_to_arrays(self, documents: Iterable[Any], executor: Executor | None = None) -> CSRArrays:
        return self.transform_to_arrays(documents, executor)

    def transform_to_arrays(self, documents: Iterable[Any], executor: Executor | None = None) -> CSRArrays:
        dtype = self._validate_dtype()
        norm = check_choice("norm", self.norm, NORM_ORDERS)
        if norm is not None and dtype != np.float32:
            dtype = np.dtype(np.float64)  # normalised values are not integers
        weighting = WeightingOptions(dtype, check_bool("binary", self.binary), norm=norm)
        n_features = self.n_output_features
        alternate_sign = check_bool("alternate_sign", self.alternate_sign)
        indexer = TermIndexer(n_hash_features=n_features, alternate_sign=alternate_sign)
        return self._count_terms(documents, indexer, executor).build_csr(n_features, weighting)

    @property
    def n_output_features(self) -> int:
        """The validated `n_features`."""
        n_features = check_integer("n_features", self.n_features)
        check_number("n_features", n_features, 1, MAX_N_FEATURES)
        return n_features

    def get_feature_names_at(self, columns: Indices, x: Any = None) -> list[str]:
        """Name each of `columns` after the terms of the document `x` that hash to it, or else after its index."""
        n_features = self.n_output_features
        terms = sorted(set(self.build_analyzer()(x))) if isinstance(x, str | bytes) else []
        # A document that consists of one term has one entry, in the column of that term.
        single_term_documents = [[term] for term in terms]
        indexer = TermIndexer(n_hash_features=n_features)
        counts = TermCounts([single_term_documents], TokenizerOptions(), indexer, SERIAL_EXECUTOR)
        term_columns = counts.build_csr(n_features, WeightingOptions()).indices.tolist()
        terms_by_column: dict[int, list[str]] = {}
        for term, column in zip(terms, term_columns, strict=True):
            terms_by_column.setdefault(column, []).append(term)
        return [" | ".join(terms_by_column.get(column, [f"hash {column}"])) for column in columns.tolist()]

    def __sklearn_is_fitted__(self) -> bool:
        return True

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags
