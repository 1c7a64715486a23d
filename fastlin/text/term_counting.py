"""The parallel stages of vectorisation: counting terms, learning a vocabulary, and weighting the counts."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, NamedTuple, TypeAlias

import numpy as np

from fastlin._data.csr import CSRArrays
from fastlin._kernels.parsing.term_counts import CountBuffer, TermCounter
from fastlin._kernels.parsing.term_table import TermTable
from fastlin._kernels.parsing.tokenizer import Tokenizer
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._utils.arrays import Codes, Floats, Indices
from fastlin.exceptions import Location
from fastlin.text.vocabulary import Vocabulary

if TYPE_CHECKING:
    from numpy.typing import DTypeLike

Document: TypeAlias = str | list[str]  # a text, or its tokens
NORM_ORDERS = {None: 0, "l1": 1, "l2": 2}

# The cost model of counting, whose unit of work is a character of a text or a token of a list
DOCUMENT_OVERHEAD_UNITS = 10
WORD_NGRAM_NS_PER_UNIT = 5  # for each n-gram length
CHARACTER_NGRAM_NS_PER_UNIT = 20
MAX_COSTED_NGRAM_LENGTHS = 100  # `max_n` may be far larger than any document
WORST_CASE_TIME_FACTOR = 4  # shortens the kernel calls, so that slow input does not delay KeyboardInterrupt


class TokenizerOptions(NamedTuple):
    """The arguments of the compiled `Tokenizer`, in its order."""

    token_type: str = "word"
    lowercase: bool = True
    min_token_length: int = 2
    min_n: int = 1
    max_n: int = 1
    stop_words: TermTable | None = None


class TermIndexer(NamedTuple):
    """How terms are mapped to columns: by a fixed `table`, by hashing, or else by a vocabulary that is learnt."""

    table: TermTable | None = None
    n_hash_features: int = 0
    alternate_sign: bool = False

    def build_counter(self, tokenizer: Tokenizer) -> TermCounter:
        """Return a counter for one thread. If the vocabulary is learnt, the counter gets a new table."""
        learns_vocabulary = self.table is None and self.n_hash_features == 0
        table = TermTable() if learns_vocabulary else self.table
        return TermCounter(tokenizer, table, learns_vocabulary, self.n_hash_features, self.alternate_sign)


class WeightingOptions(NamedTuple):
    """How counts are converted to feature values. The fields have the meanings that they have in TfidfVectorizer."""

    dtype: "DTypeLike" = np.float64
    binary: bool = False
    sublinear_tf: bool = False
    idf: Floats | None = None
    norm: str | None = None


class PruningOptions(NamedTuple):
    """Limits on a learnt vocabulary. An int is a number of documents, and a float is a fraction of all documents."""

    min_df: float
    max_df: float
    max_features: int | None


class _CountedChunk(NamedTuple):
    worker_index: int
    counts: CountBuffer


class TermCounts:
    """The term counts of all documents in `batches`, which the constructor computes in parallel.

    While a vocabulary is learnt, each worker assigns term IDs from its own table. `learn_vocabulary` merges the tables,
    and `build_csr` then maps each worker's IDs to the final columns.
    """

    def __init__(
        self,
        batches: Iterable[Sequence[Document]],
        tokenizer_options: TokenizerOptions,
        indexer: TermIndexer,
        executor: Executor,
    ) -> None:
        self.n_documents = 0
        self._tokenizer_options = tokenizer_options
        self._indexer = indexer
        self._executor = executor
        self._counters: dict[int, TermCounter] = {}  # by worker index
        self._column_maps: dict[int, Codes] = {}  # by worker index; the column of each term ID, or -1 if it is pruned
        self._chunks: list[_CountedChunk] = []  # in the order of the documents
        for documents in batches:
            if len(documents):
                self._count_batch(documents)

    def learn_vocabulary(self, pruning: PruningOptions, weighting: WeightingOptions) -> tuple[Vocabulary, Indices]:
        """Return the sorted terms that remain after pruning, and the document frequency of each."""
        table, term_id_maps = self._merge_tables()
        if table.n_terms == 0:
            raise ValueError("empty vocabulary; perhaps the documents only contain stop words")
        ranks_by_term_frequency = pruning.max_features is not None and not weighting.binary
        document_frequencies = np.zeros(table.n_terms, np.int64)
        term_frequencies = np.zeros(table.n_terms, np.int64) if ranks_by_term_frequency else None
        for worker_index, counts in self._chunks:
            counts.accumulate_frequencies(term_id_maps.get(worker_index), document_frequencies, term_frequencies)

        term_ids = _select_by_document_frequency(document_frequencies, self.n_documents, pruning)
        table.sort_term_ids(term_ids)
        if pruning.max_features is not None and len(term_ids) > pruning.max_features:
            frequencies = document_frequencies if term_frequencies is None else term_frequencies
            term_ids = term_ids[_select_most_frequent(frequencies[term_ids], pruning.max_features, weighting.dtype)]

        column_map = np.full(table.n_terms, -1, np.int32)
        column_map[term_ids] = np.arange(len(term_ids))
        self._column_maps = {0: column_map}
        for worker_index, term_id_map in term_id_maps.items():
            self._column_maps[worker_index] = column_map[term_id_map]
        return Vocabulary(*table.pack_terms(term_ids)), document_frequencies[term_ids]

    def compute_document_frequencies(self, n_features: int) -> Indices:
        """Return the number of documents that contain each term of a fixed vocabulary."""
        document_frequencies = np.zeros(n_features, np.int64)
        for chunk in self._chunks:
            chunk.counts.accumulate_frequencies(None, document_frequencies, None)
        return document_frequencies

    def build_csr(self, n_features: int, weighting: WeightingOptions) -> CSRArrays:
        """Return the weighted matrix of shape (n_documents, n_features). This frees the counts, so call it last."""
        chunks = self._chunks
        self._chunks = []
        executor = self._executor if len(chunks) > 1 else SERIAL_EXECUTOR
        executor.parallel_map(
            lambda chunk: chunk.counts.remap_and_sort(self._column_maps.get(chunk.worker_index)), chunks
        )

        chunk_offsets = np.cumsum([0] + [chunk.counts.indptr[-1] for chunk in chunks])
        nnz = chunk_offsets[-1]
        dtype = np.dtype(weighting.dtype)
        kernel_dtype = dtype if dtype.char in "fd" else np.int64  # the kernel writes float32, float64 or int64
        data = np.empty(nnz, kernel_dtype)
        indices = np.empty(nnz, np.int32)

        def write_chunk(chunk_index: int) -> None:
            entries = slice(chunk_offsets[chunk_index], chunk_offsets[chunk_index + 1])
            chunks[chunk_index].counts.write_csr(
                data[entries],
                indices[entries],
                weighting.binary,
                weighting.sublinear_tf,
                weighting.idf,
                NORM_ORDERS[weighting.norm],
            )

        executor.parallel_map(write_chunk, range(len(chunks)))
        row_ends = [chunk.counts.indptr[1:] + offset for chunk, offset in zip(chunks, chunk_offsets, strict=False)]
        indptr = np.concatenate([[0], *row_ends])
        return CSRArrays(data.astype(dtype, copy=False), indices, indptr, n_features)

    def _count_batch(self, documents: Sequence[Document]) -> None:
        # The work is divided by the length of the documents, and not by their number.
        document_units = np.fromiter(map(len, documents), np.int64, len(documents)) + DOCUMENT_OVERHEAD_UNITS
        cumulative_units = np.cumsum(document_units)
        n_units = int(cumulative_units[-1])

        def count_chunk(worker_index: int, start_unit: int, stop_unit: int) -> _CountedChunk:
            if worker_index not in self._counters:
                self._counters[worker_index] = self._indexer.build_counter(Tokenizer(*self._tokenizer_options))
            start, stop = np.searchsorted(cumulative_units, (start_unit, stop_unit), "right")
            return _CountedChunk(worker_index, self._counters[worker_index].count_terms(documents[start:stop]))

        estimated_ns = _estimate_counting_ns(n_units, self._tokenizer_options)
        n_workers = self._executor.choose_worker_count(estimated_ns)
        worst_case_ns = WORST_CASE_TIME_FACTOR * estimated_ns
        self._chunks += self._executor.parallel_for(count_chunk, n_units, worst_case_ns, n_workers)
        self.n_documents += len(documents)

    def _merge_tables(self) -> tuple[TermTable, dict[int, Codes]]:
        """Add all terms to the table of worker 0. Return it, and for each other worker the new ID of each old ID."""
        merged_table = self._counters.pop(0).table if self._counters else TermTable()
        term_id_maps = {}
        for worker_index, counter in self._counters.items():
            all_term_ids = np.arange(counter.table.n_terms, dtype=np.int64)
            term_id_maps[worker_index] = merged_table.add_terms(*counter.table.pack_terms(all_term_ids))
        self._counters.clear()
        return merged_table, term_id_maps


def locate_document(index: int) -> Location:
    """Return the location of an error in the document with this index."""
    return Location(source=f"Document {index}", row=index)


def _estimate_counting_ns(n_units: int, options: TokenizerOptions) -> float:
    has_word_tokens = options.token_type in ("word", "non_space")
    ns_per_unit = WORD_NGRAM_NS_PER_UNIT if has_word_tokens else CHARACTER_NGRAM_NS_PER_UNIT
    n_ngram_lengths = min(options.max_n - options.min_n + 1, MAX_COSTED_NGRAM_LENGTHS)
    return float(n_units) * ns_per_unit * n_ngram_lengths


def _select_by_document_frequency(document_frequencies: Indices, n_documents: int, pruning: PruningOptions) -> Indices:
    """Return the IDs of the terms that satisfy `min_df` and `max_df`."""
    min_count = pruning.min_df if isinstance(pruning.min_df, int) else pruning.min_df * n_documents
    max_count = pruning.max_df if isinstance(pruning.max_df, int) else pruning.max_df * n_documents
    if max_count < min_count:
        raise ValueError(f"max_df corresponds to < documents than min_df: {max_count:g} and {min_count:g}.")
    is_selected = (document_frequencies >= min_count) & (document_frequencies <= max_count)
    if not is_selected.any():
        raise ValueError("After pruning, no terms remain. Try a lower min_df or a higher max_df.")
    return np.flatnonzero(is_selected).astype(np.int64)


def _select_most_frequent(frequencies: Indices, max_features: int, dtype: "DTypeLike") -> Indices:
    """Return the indices of the `max_features` largest frequencies, in ascending order.

    To break ties as scikit-learn does, this uses the same unstable sort, on the dtype of the matrix's column sums.
    """
    sum_dtype = np.zeros(1, dtype).sum().dtype
    descending_order = (-frequencies.astype(sum_dtype)).argsort()
    return np.sort(descending_order[:max_features])
