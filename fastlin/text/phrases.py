"""Counting of a model's feature names in raw text, for a model that was built from weights of words and phrases."""

from collections.abc import Sequence

from fastlin._data.csr import CSRArrays
from fastlin._kernels.parsing.tokenizer import Tokenizer
from fastlin._parallel.executor import Executor
from fastlin.exceptions import InputError
from fastlin.text.term_counting import TermCounts, TermIndexer, TokenizerOptions, WeightingOptions, locate_document
from fastlin.text.vocabulary import Vocabulary

# In the order of preference: each retains case, punctuation or both, which the first one ignores.
CANDIDATE_TOKENIZER_OPTIONS = (
    TokenizerOptions("word", lowercase=True, min_token_length=1),
    TokenizerOptions("word", lowercase=False, min_token_length=1),
    TokenizerOptions("non_space", lowercase=True, min_token_length=1),
    TokenizerOptions("non_space", lowercase=False, min_token_length=1),
)


class PhraseCounter:
    """Counts each of `feature_names`. Case and punctuation are ignored, unless that makes two names equal."""

    def __init__(self, feature_names: Sequence[str]) -> None:
        for options in CANDIDATE_TOKENIZER_OPTIONS:
            tokenizer = Tokenizer(*options)
            tokenized_names = [tokenizer.extract_terms(name) for name in feature_names]
            phrases = [" ".join(tokens) for tokens in tokenized_names]
            if all(tokenized_names) and len(set(phrases)) == len(phrases):
                self.vocabulary = Vocabulary.from_strings(phrases)
                self.tokenizer_options = options._replace(max_n=max(map(len, tokenized_names)))
                return
        raise ValueError(
            "The model cannot score text, because a feature name is blank or two names differ only in whitespace."
        )

    def count(self, documents: Sequence[str], executor: Executor) -> CSRArrays:
        """Return the counts as a float64 matrix of shape (n_documents, n_features)."""
        for index, document in enumerate(documents):
            if not isinstance(document, str):
                raise InputError(f"{document!r:.80} is not a string.", locate_document(index))
        counts = TermCounts([documents], self.tokenizer_options, TermIndexer(self.vocabulary.table), executor)
        return counts.build_csr(len(self.vocabulary), WeightingOptions())
