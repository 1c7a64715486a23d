"""The base class of the vectorisers, which converts documents to terms.

The steps are scikit-learn's: decode, preprocess, tokenise, remove stop words and form n-grams. The compiled `Tokenizer`
performs as many of them as it supports for the given parameters, and the earlier ones run in Python.
"""

import functools
import re
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters import frames
from fastlin._data.adapters.documents import as_documents
from fastlin._data.csr import CSRArrays
from fastlin._kernels.parsing.term_table import TermTable
from fastlin._kernels.parsing.tokenizer import Tokenizer
from fastlin._parallel.executor import Executor
from fastlin._utils.base_estimator import BaseEstimator
from fastlin._utils.validation import check_bool, check_choice, check_integer, check_n_jobs
from fastlin.exceptions import InputError, InputTypeError
from fastlin.text.stop_words import ENGLISH_STOP_WORDS
from fastlin.text.term_counting import Document, TermCounts, TermIndexer, TokenizerOptions, locate_document
from fastlin.text.vocabulary import Vocabulary

TOKEN_PATTERN = r"(?u)\b\w\w+\b"
# The patterns that the compiled tokeniser supports, each with its token type and minimum token length
COMPILED_TOKEN_PATTERNS = {
    r"\b\w\w+\b": ("word", 2),
    r"\w\w+": ("word", 2),
    r"\b\w+\b": ("word", 1),
    r"\w+": ("word", 1),
    r"\S+": ("non_space", 1),
}
MAX_NGRAM_LENGTH = 2**62  # so that it fits in a C integer
MAX_BATCH_BYTES = 2**23  # bounds the memory of the documents that have been prepared in Python but not yet counted
BYTES_PER_TOKEN = 64  # an estimate for a short Python string in a list


class AnalysisSteps(NamedTuple):
    """The division of the analysis between Python and the compiled tokeniser."""

    tokenizer_options: TokenizerOptions
    python_step: Callable[[Any], Document] | None  # is applied to each decoded document before the compiled tokeniser


class Vectorizer(BaseEstimator):
    """The parameters and methods that all vectorisers share.

    As in scikit-learn, a subclass may override `decode`, `build_preprocessor`, `build_tokenizer` or `build_analyzer`.
    That step then runs in Python.
    """

    input: str
    encoding: str
    decode_error: str
    strip_accents: str | Callable[[str], str] | None
    lowercase: bool
    preprocessor: Callable[[str], str] | None
    tokenizer: Callable[[str], list[str]] | None
    stop_words: str | Iterable[str] | None
    token_pattern: Any
    ngram_range: tuple[int, int]
    analyzer: str | Callable[[Any], Iterable[str]]
    binary: bool
    dtype: Any
    n_jobs: int | None
    is_identity = False

    def transform(self, raw_documents: Iterable[Any]) -> Any:
        """Return the document-term matrix, in CSR format, of shape (n_documents, n_features)."""
        return self.transform_to_arrays(raw_documents).tocsr()

    def decode(self, doc: Any) -> Any:
        """Return a document as a string, after reading it as `input` specifies and decoding it with `encoding`."""
        if self.input == "filename":
            doc = Path(doc).read_bytes()
        elif self.input == "file":
            doc = doc.read()
        return doc.decode(self.encoding, self.decode_error) if isinstance(doc, bytes) else doc

    def build_preprocessor(self) -> Callable[[str], str]:
        """Return the function that lowercases a text and strips its accents before tokenisation."""
        if self.preprocessor is not None:
            return self.preprocessor
        lowercase = check_bool("lowercase", self.lowercase)
        if callable(self.strip_accents):
            accent_function = self.strip_accents
        else:
            name = check_choice("strip_accents, if not a callable,", self.strip_accents or None, ACCENT_FUNCTIONS)
            accent_function = ACCENT_FUNCTIONS[name]
        return functools.partial(_preprocess_text, accent_function, lowercase)

    def build_tokenizer(self) -> Callable[[str], list[str]]:
        """Return the function that splits a text into tokens."""
        if self.tokenizer is not None:
            return self.tokenizer
        try:
            pattern = re.compile(self.token_pattern)
        except (re.error, TypeError) as error:
            raise ValueError(f"token_pattern={self.token_pattern!r} is not a regular expression: {error}.") from None
        if pattern.groups > 1:
            raise ValueError("More than 1 capturing group in token pattern. Only a single group should be captured.")
        return pattern.findall

    def build_analyzer(self) -> Callable[[Any], list[str]]:
        """Return the function that converts a document to its terms, from decoding to n-grams."""
        self.build_analysis_steps()  # validates the parameters
        return self._analyze_document

    def get_stop_words(self) -> frozenset[str] | None:
        """Return the stop words that `stop_words` specifies, or None."""
        if isinstance(self.stop_words, str):
            check_choice("stop_words, if not a list,", self.stop_words, ("english", None))
            return ENGLISH_STOP_WORDS
        return None if self.stop_words is None else frozenset(self.stop_words)

    def build_analysis_steps(self) -> AnalysisSteps:
        """Validate the parameters of the analysis, and decide which of its steps must run in Python."""
        analyzer = self.analyzer
        if callable(analyzer):
            return AnalysisSteps(TokenizerOptions(), lambda doc: list(analyzer(doc)))
        token_type = check_choice("analyzer, if not a callable,", analyzer, ("word", "char", "char_wb"))
        min_n, max_n = self._validate_ngram_range()
        preprocesses_in_python = (
            self.preprocessor is not None or bool(self.strip_accents) or self._is_overridden("build_preprocessor")
        )
        lowercase = check_bool("lowercase", self.lowercase) and not preprocesses_in_python
        stop_words = self.get_stop_words() if token_type == "word" else None
        stop_word_table = _build_stop_word_table(frozenset(stop_words)) if stop_words else None

        min_token_length = 1
        if token_type == "word":
            compiled_pattern = self._get_compiled_token_pattern()
            if compiled_pattern is None:
                options = TokenizerOptions(token_type, lowercase, min_token_length, min_n, max_n, stop_word_table)
                preprocess = self.build_preprocessor()
                tokenize = self.build_tokenizer()
                return AnalysisSteps(options, lambda doc: list(tokenize(preprocess(doc))))
            token_type, min_token_length = compiled_pattern
        options = TokenizerOptions(token_type, lowercase, min_token_length, min_n, max_n, stop_word_table)
        return AnalysisSteps(options, self.build_preprocessor() if preprocesses_in_python else None)

    def transform_to_arrays(self, documents: Iterable[Any], executor: Executor | None = None) -> CSRArrays:
        """Return the result of `transform` as arrays, without importing SciPy. `executor` can lower `n_jobs`."""
        raise NotImplementedError

    def fit_transform_to_arrays(self, documents: Iterable[Any], executor: Executor | None = None) -> CSRArrays:
        """Return the result of `fit_transform` as arrays, without importing SciPy."""
        raise NotImplementedError

    def has_input_columns(self, X: Any) -> bool:
        """Return True, because a vectoriser reads no table columns."""
        return True

    def transform_raw(self, X: Any, executor: Executor) -> CSRArrays | None:
        """Return the features of a model's input `X`, or None if it is not text."""
        documents = as_documents(X)
        return None if documents is None else self.transform_to_arrays(documents, executor)

    def transform_raw_row(self, x: Any) -> CSRArrays | None:
        """Return the features of one sample `x`, or None if it is not text."""
        return self.transform_to_arrays([x]) if isinstance(x, str | bytes) else None

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags, TransformerTags

        return Tags(
            estimator_type=None,
            target_tags=TargetTags(required=False),
            transformer_tags=TransformerTags(preserves_dtype=[]),
            input_tags=InputTags(two_d_array=False, string=True),
        )

    def _is_overridden(self, method_name: str) -> bool:
        """Return whether a subclass or an instance attribute replaces this method of `Vectorizer`."""
        function = getattr(getattr(self, method_name), "__func__", None)
        return function is not getattr(Vectorizer, method_name)

    def _validate_ngram_range(self) -> tuple[int, int]:
        if np.shape(self.ngram_range) != (2,):
            raise ValueError(f"ngram_range must be a pair such as (1, 2), not {self.ngram_range!r}.")
        min_n = check_integer("ngram_range[0]", self.ngram_range[0], 1)
        max_n = check_integer("ngram_range[1]", self.ngram_range[1], min_n)
        return min_n, min(max_n, MAX_NGRAM_LENGTH)

    def _validate_dtype(self) -> np.dtype[Any]:
        dtype: np.dtype[Any] = np.dtype(self.dtype)
        if dtype.kind not in "biuf":
            raise ValueError(f"dtype must be a numeric type, not {self.dtype!r}.")
        return dtype

    def _get_compiled_token_pattern(self) -> tuple[str, int] | None:
        """Return the entry of `COMPILED_TOKEN_PATTERNS` for this vectoriser, or None if it must tokenise in Python."""
        if self.tokenizer is not None or self._is_overridden("build_tokenizer"):
            return None
        if not isinstance(self.token_pattern, str):
            return None
        return COMPILED_TOKEN_PATTERNS.get(self.token_pattern.removeprefix("(?u)"))

    def _analyze_document(self, doc: Any) -> list[str]:
        tokenizer_options, python_step = self.build_analysis_steps()
        return Tokenizer(*tokenizer_options).extract_terms(self._prepare_document(doc, python_step))

    def _prepare_document(self, doc: Any, python_step: Callable[[Any], Document] | None) -> Document:
        """Decode a document and apply the Python step, which gives the input of the compiled tokeniser."""
        doc = self.decode(doc)
        if not isinstance(doc, str):
            # A user's function may accept any object, except NaN, which scikit-learn always rejects.
            has_user_function = callable(self.analyzer) or self.preprocessor is not None or self.tokenizer is not None
            if not has_user_function or python_step is None or doc is np.nan:
                raise InputError(f"{doc!r:.80} is an invalid document, expected byte or unicode string.")
        return doc if python_step is None else python_step(doc)

    def _count_terms(
        self, documents: Iterable[Any], indexer: TermIndexer, caller_executor: Executor | None
    ) -> TermCounts:
        is_dataframe = frames.is_frame(documents)
        if isinstance(documents, str | bytes) or is_dataframe or not isinstance(documents, Iterable):
            type_name = "string object" if isinstance(documents, str) else type(documents).__name__
            raise ValueError(f"Iterable over raw text documents expected, {type_name} received.")
        check_choice("input", self.input, ("content", "filename", "file"))
        executor = Executor.from_n_jobs(check_n_jobs(self.n_jobs))
        if caller_executor is not None:
            executor = executor.limit_threads(caller_executor.n_threads)
        tokenizer_options, python_step = self.build_analysis_steps()
        documents = as_documents(documents) or documents

        if self._is_overridden("build_analyzer"):
            analyze = self.build_analyzer()
            batches = _iter_batches(documents, lambda doc: list(analyze(doc)))
            return TermCounts(batches, TokenizerOptions(), indexer, executor)
        # The fast path passes a list of strings directly to the compiled tokeniser.
        is_fully_compiled = python_step is None and self.input == "content" and not self._is_overridden("decode")
        if is_fully_compiled and isinstance(documents, list) and set(map(type, documents)) == {str}:
            return TermCounts([documents], tokenizer_options, indexer, executor)
        batches = _iter_batches(documents, lambda doc: self._prepare_document(doc, python_step))
        return TermCounts(batches, tokenizer_options, indexer, executor)


def strip_accents_ascii(text: str) -> str:
    """Decompose the characters of `text`, and remove all that are not ASCII."""
    if text.isascii():
        return text
    return unicodedata.normalize("NFKD", text).encode("ascii", "ignore").decode()


def strip_accents_unicode(text: str) -> str:
    """Decompose the characters of `text`, and remove the combining marks."""
    if text.isascii():
        return text
    decomposed = unicodedata.normalize("NFKD", text)
    combining_marks = filter(unicodedata.combining, set(decomposed))
    return decomposed.translate(dict.fromkeys(map(ord, combining_marks)))


ACCENT_FUNCTIONS: dict[str | None, Callable[[str], str]] = {
    "ascii": strip_accents_ascii,
    "unicode": strip_accents_unicode,
    None: str,
}


def _preprocess_text(accent_function: Callable[[str], str], lowercase: bool, text: str) -> str:
    return accent_function(text.lower() if lowercase else text)


@functools.lru_cache(maxsize=8)
def _build_stop_word_table(stop_words: frozenset[str]) -> TermTable:
    return Vocabulary.from_strings(word for word in stop_words if isinstance(word, str)).table


def _iter_batches(documents: Iterable[Any], prepare: Callable[[Any], Document]) -> Iterator[Sequence[Document]]:
    """Yield the prepared documents in batches of about `MAX_BATCH_BYTES`, so that an iterator is never materialised."""
    batch: list[Document] = []
    batch_bytes = 0
    for index, document in enumerate(documents):
        try:
            prepared = prepare(document)
        except InputError as error:
            error.add_location(locate_document(index))
            raise
        except UnicodeDecodeError as error:  # its class must stay, as in scikit-learn
            error.reason += f", in document {index}"
            raise
        if isinstance(prepared, str):
            batch_bytes += len(prepared) + 1
        elif isinstance(prepared, list):
            batch_bytes += (len(prepared) + 1) * BYTES_PER_TOKEN
        else:
            raise InputTypeError(f"A preprocessor must return a string, not {prepared!r:.80}.", locate_document(index))
        batch.append(prepared)
        if batch_bytes > MAX_BATCH_BYTES:
            yield batch
            batch = []
            batch_bytes = 0
    if batch:
        yield batch
