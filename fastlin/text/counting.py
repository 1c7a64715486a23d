"""The vectorisers that have a vocabulary."""

import numbers
from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from fastlin._data.csr import CSRArrays
from fastlin._parallel.executor import Executor
from fastlin._utils.arrays import Array, Floats, Indices
from fastlin._utils.validation import check_bool, check_choice, check_integer, check_number
from fastlin.exceptions import NotFittedError, make_exception, warn
from fastlin.text.analysis import TOKEN_PATTERN, Vectorizer
from fastlin.text.term_counting import NORM_ORDERS, PruningOptions, TermCounts, TermIndexer, WeightingOptions
from fastlin.text.vocabulary import Vocabulary


class CountVectorizer(Vectorizer):
    """Convert documents to a sparse matrix of term counts.

    The parameters and the output are those of scikit-learn's `CountVectorizer`. The additional parameter `n_jobs` is
    the number of threads.

    Attributes
    ----------
    vocabulary_ : dict
        The column index of each term. The dict is built on first access. To change the vocabulary, assign a new dict:
        modifying this one has no effect.
    fixed_vocabulary_ : bool
        Whether the vocabulary was specified by the parameter `vocabulary`, instead of being learnt.
    """

    __module__ = "fastlin.text"

    max_df: float
    min_df: float
    max_features: int | None
    vocabulary: Any

    fixed_vocabulary_: bool
    _vocabulary: Vocabulary | None = None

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
        max_df: float = 1.0,
        min_df: float = 1,
        max_features: int | None = None,
        vocabulary: Any = None,
        binary: bool = False,
        dtype: Any = np.int64,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    def fit(self, raw_documents: Iterable[Any], y: Any = None) -> Self:
        """Learn the vocabulary of `raw_documents`. If this raises, the result of an earlier fit is unchanged."""
        self._fit_vocabulary(raw_documents)
        return self

    def fit_transform(self, raw_documents: Iterable[Any], y: Any = None) -> Any:
        """Learn the vocabulary and return the document-term matrix, in one pass over `raw_documents`."""
        return self.fit_transform_to_arrays(raw_documents).tocsr()

    def inverse_transform(self, X: Any) -> list[Array]:
        """Return, for each row of `X`, an array of the terms whose values are non-zero."""
        from scipy.sparse import csr_array

        terms = np.array(self._get_vocabulary().get_terms())
        matrix = csr_array(X, copy=True)
        matrix.eliminate_zeros()
        if matrix.ndim != 2 or matrix.shape[1] != len(terms):
            raise ValueError(f"X has shape {matrix.shape}, but the vocabulary has {len(terms)} terms.")
        return np.split(terms[matrix.indices], matrix.indptr[1:-1])

    def get_feature_names_out(self, input_features: Any = None) -> Array:
        """Return the term of each column. `input_features` is ignored."""
        return np.array(self._get_vocabulary().get_terms(), object)

    @property
    def vocabulary_(self) -> dict[str, int]:
        self._check_is_fitted()
        return self._get_vocabulary().column_by_term

    @vocabulary_.setter
    def vocabulary_(self, vocabulary: Any) -> None:
        self._vocabulary = _validate_vocabulary(vocabulary)

    def fit_transform_to_arrays(self, documents: Iterable[Any], executor: Executor | None = None) -> CSRArrays:
        counts = self._fit_vocabulary(documents, executor)
        n_features = self.n_output_features
        return counts.build_csr(n_features, self._get_fitted_weighting(n_features))

    def transform_to_arrays(self, documents: Iterable[Any], executor: Executor | None = None) -> CSRArrays:
        vocabulary = self._get_vocabulary()
        n_features = len(vocabulary)
        weighting = self._get_fitted_weighting(n_features)
        return self._count_terms(documents, TermIndexer(vocabulary.table), executor).build_csr(n_features, weighting)

    @property
    def n_output_features(self) -> int:
        """The number of terms in the vocabulary."""
        return len(self._get_vocabulary())

    def get_feature_names_at(self, columns: Indices, x: Any = None) -> list[str]:
        """Return the terms of `columns`. The sample `x` is ignored."""
        return self._get_vocabulary().get_terms(columns)

    def __sklearn_is_fitted__(self) -> bool:
        return self._vocabulary is not None

    def _fit_vocabulary(self, documents: Iterable[Any], executor: Executor | None = None) -> TermCounts:
        """Set the fitted attributes, and return the counts so that `fit_transform` does not need a second pass."""
        weighting = self._validate_weighting()
        pruning = self._validate_pruning()
        if self.vocabulary is None:
            counts = self._count_terms(documents, TermIndexer(), executor)
            vocabulary, document_frequencies = counts.learn_vocabulary(pruning, weighting)
        else:
            vocabulary = _validate_vocabulary(self.vocabulary)
            self._warn_about_upper_case(vocabulary)
            counts = self._count_terms(documents, TermIndexer(vocabulary.table), executor)
            document_frequencies = counts.compute_document_frequencies(len(vocabulary))
        self._vocabulary = vocabulary
        self.fixed_vocabulary_ = self.vocabulary is not None
        self._fit_idf(document_frequencies, counts.n_documents)
        return counts

    def _warn_about_upper_case(self, vocabulary: Vocabulary) -> None:
        if callable(self.analyzer) or not self.build_analysis_steps().tokenizer_options.lowercase:
            return
        if any(term != term.lower() for term in vocabulary.get_terms()):
            warn(UserWarning, "Upper case characters found in vocabulary while 'lowercase' is True. They never match.")

    def _get_vocabulary(self) -> Vocabulary:
        """Return the fitted vocabulary. As in scikit-learn, the parameter `vocabulary` can be used without a fit."""
        if self._vocabulary is None and self.vocabulary is not None:
            self._vocabulary = _validate_vocabulary(self.vocabulary)
            self.fixed_vocabulary_ = True
        if not hasattr(self, "fixed_vocabulary_"):  # `vocabulary_` may have been assigned without a fit
            self.fixed_vocabulary_ = False
        self._check_is_fitted()
        assert self._vocabulary is not None
        return self._vocabulary

    def _fit_idf(self, document_frequencies: Indices, n_documents: int) -> None:
        """A hook for `TfidfVectorizer`."""

    def _validate_weighting(self) -> WeightingOptions:
        """Return the weighting that the parameters specify, without `idf`."""
        return WeightingOptions(self._validate_dtype(), check_bool("binary", self.binary))

    def _get_fitted_weighting(self, n_features: int) -> WeightingOptions:
        """Return the weighting for `transform`, which includes `idf` if there is one."""
        return self._validate_weighting()

    def _validate_pruning(self) -> PruningOptions:
        return PruningOptions(
            min_df=_validate_document_frequency("min_df", self.min_df),
            max_df=_validate_document_frequency("max_df", self.max_df),
            max_features=None if self.max_features is None else check_integer("max_features", self.max_features, 1),
        )


class TfidfVectorizer(CountVectorizer):
    """Convert documents to a sparse matrix of tf-idf features, whose rows have unit L2 norm by default.

    The parameters and the output are those of scikit-learn's `TfidfVectorizer`. See `CountVectorizer` for `n_jobs` and
    the other attributes.

    Attributes
    ----------
    idf_ : array of shape (n_features,)
        The inverse document frequency of each term: `log((n_documents + s) / (document_frequency + s)) + 1`, where s is
        1 if `smooth_idf` and otherwise 0. It exists only if `use_idf` is True.
    """

    __module__ = "fastlin.text"

    norm: str | None
    use_idf: bool
    smooth_idf: bool
    sublinear_tf: bool

    idf_: Floats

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
        analyzer: Any = "word",
        stop_words: Any = None,
        token_pattern: str | None = TOKEN_PATTERN,
        ngram_range: tuple[int, int] = (1, 1),
        max_df: float = 1.0,
        min_df: float = 1,
        max_features: int | None = None,
        vocabulary: Any = None,
        binary: bool = False,
        dtype: Any = np.float64,
        norm: str | None = "l2",
        use_idf: bool = True,
        smooth_idf: bool = True,
        sublinear_tf: bool = False,
        n_jobs: int | None = None,
    ) -> None:
        self._store_params(locals())

    def _fit_idf(self, document_frequencies: Indices, n_documents: int) -> None:
        if not self.use_idf:
            if hasattr(self, "idf_"):
                del self.idf_
            return
        dtype = np.dtype(self._validate_weighting().dtype)
        smoothing = 1 if self.smooth_idf else 0
        with np.errstate(divide="ignore"):  # a term of a fixed vocabulary may occur in no document
            ratios = dtype.type(n_documents + smoothing) / (document_frequencies + smoothing).astype(dtype)
            self.idf_ = np.log(ratios) + 1

    def _validate_weighting(self) -> WeightingOptions:
        check_bool("use_idf", self.use_idf)
        check_bool("smooth_idf", self.smooth_idf)
        return WeightingOptions(
            dtype=np.float32 if self._validate_dtype() == np.float32 else np.float64,
            binary=check_bool("binary", self.binary),
            sublinear_tf=check_bool("sublinear_tf", self.sublinear_tf),
            norm=check_choice("norm", self.norm, NORM_ORDERS),
        )

    def _get_fitted_weighting(self, n_features: int) -> WeightingOptions:
        weighting = self._validate_weighting()
        if not self.use_idf:
            return weighting
        if not hasattr(self, "idf_"):
            raise make_exception(NotFittedError, "The TF-IDF vectorizer is not fitted. Call `fit` first.")
        idf = np.ascontiguousarray(self.idf_, np.float64)
        if idf.shape != (n_features,):
            raise ValueError(f"idf_ has shape {idf.shape}, but the vocabulary has {n_features} terms.")
        return weighting._replace(idf=idf)


def _validate_document_frequency(name: str, value: Any) -> float:
    """Return `min_df` or `max_df` as an int if it is a count, and as a float if it is a fraction."""
    if isinstance(value, numbers.Integral):
        return check_integer(name, value, 1)
    return check_number(f"{name}, if not an integer,", value, 0, 1)


def _validate_vocabulary(vocabulary: Any) -> Vocabulary:
    """Convert a mapping from terms to columns, or an iterable of terms. The terms of a set are sorted."""
    if isinstance(vocabulary, str) or not isinstance(vocabulary, Iterable):
        raise TypeError(f"vocabulary must be a list of terms, or a dict from term to column, not {vocabulary!r:.80}.")
    terms = sorted(vocabulary) if isinstance(vocabulary, set | frozenset) else list(vocabulary)
    if isinstance(vocabulary, Mapping):
        if set(vocabulary.values()) != set(range(len(terms))):
            raise ValueError(f"vocabulary must map exactly one term to each of the columns 0 to {len(terms) - 1}.")
        terms.sort(key=vocabulary.__getitem__)
    seen_terms: set[str] = set()
    for term in terms:
        if not isinstance(term, str):
            raise ValueError(f"The terms of vocabulary must be strings, not {term!r}.")
        if term in seen_terms:
            raise ValueError(f"Duplicate term in vocabulary: {term!r}")
        seen_terms.add(term)
    if not terms:
        raise ValueError("empty vocabulary passed to fit")
    return Vocabulary.from_strings(terms)
