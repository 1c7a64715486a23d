"""Reading a complete svmlight file into memory."""

import mmap
import os
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.csr import CSRArrays
from fastlin._parallel.executor import Executor
from fastlin._utils import validation
from fastlin._utils.arrays import Array
from fastlin.exceptions import InputError, Location
from fastlin.io.streams import Source, get_source_name, open_for_reading
from fastlin.io.svmlight.chunks import ParsedChunk, iter_parsed_chunks
from fastlin.io.svmlight.columns import SvmlightColumns
from fastlin.io.svmlight.conversion import (
    build_label_indicator,
    count_row_labels,
    resolve_index_base,
    sum_duplicates,
    view_as_csr,
)

PAGE_FAULT_NS = 2000
# An array grows to its projected final size, times a margin that makes another reallocation unlikely. The lower limit
# bounds the number of reallocations if the file's size is unknown, and the upper one the excess if the start misleads.
GROWTH_MARGIN = 1.02
MIN_GROWTH_FACTOR = 1.06
MAX_GROWTH_FACTOR = 16


class SvmlightData(NamedTuple):
    """The content of a file. `labels` is a vector, or a multilabel indicator matrix."""

    rows: CSRArrays
    labels: Any
    columns: SvmlightColumns


def read_svmlight(
    path: Source,
    *,
    n_features: int | None = None,
    zero_based: bool | str = "auto",
    multilabel: bool | None = None,
    dtype: Any = np.float64,
    like: Any = None,
    n_jobs: int | None = None,
) -> tuple[Any, Any]:
    """Read an svmlight (LIBSVM) file into a sparse matrix and its labels.

    Parameters
    ----------
    path : path or binary file
        A path with the extension .gz, .bz2 or .xz is decompressed.
    n_features : int or None
        The number of columns. By default, the largest index determines it.
    zero_based : bool or "auto"
        Whether the first column has the index 0. "auto" means True only if that index occurs in the file.
    multilabel : bool or None
        Whether to return the labels as a sparse indicator matrix, with label j in column j. None means True if any row
        has several labels.
    dtype : float64 or float32
        The dtype of X.
    like : fitted model, matrix from this function, or None
        Use its index base and number of features, and drop larger indices. A model that was fitted to a matrix from
        this function does so automatically when it predicts.
    n_jobs : int or None
        The number of threads; by default, one for each core.

    Returns
    -------
    X : SvmlightMatrix, a CSR matrix of shape (n_samples, n_features)
    y : float64 array of shape (n_samples,), or sparse array of shape (n_samples, n_classes)
    """
    from fastlin.io.svmlight.matrix import SvmlightMatrix  # imports scipy.sparse, which the commands do not need

    base = resolve_index_base(zero_based)
    if n_features is not None:
        n_features = validation.check_integer("n_features", n_features, 1)
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise ValueError(f"dtype must be float32 or float64, not {dtype!r}.")
    target_columns = None if like is None else _get_columns(like)
    executor = Executor.from_n_jobs(validation.check_n_jobs(n_jobs))
    multilabel = validation.check_choice("multilabel", multilabel, (None, True, False))
    try:
        rows, y, columns = read_contents(path, base, n_features, executor, multilabel=multilabel, dtype=dtype)
    except InputError as error:
        if error.parameter == "format":  # which this function does not have
            error.set_hint("If the file is a table, use read_table.")
        raise
    if target_columns is not None:
        rows = target_columns.align_columns(rows, columns.base if base is None else target_columns.base)
        columns = target_columns
    X = SvmlightMatrix(rows.tocsr())
    X.has_canonical_format = True
    X.fastlin_columns = columns
    return X, y


def _get_columns(like: Any) -> SvmlightColumns:
    columns = getattr(like, "fastlin_columns", getattr(like, "preprocessor_", None))
    if not isinstance(columns, SvmlightColumns):
        raise ValueError("like must be a matrix from read_svmlight, or a model that was fitted to one.")
    return columns


def read_contents(
    source: Source,
    base: int | None,
    n_features: int | None,
    executor: Executor,
    *,
    multilabel: bool | None = None,
    dtype: Any = np.float64,
    on_chunk: Callable[[ParsedChunk], object] | None = None,
) -> SvmlightData:
    """Read a file as `read_svmlight` does, from validated arguments and without building a SciPy matrix.

    `base` is the index of the first column, or None to infer it. `on_chunk` is called with each parsed chunk, in order.
    """
    source_name = get_source_name(source)
    builder = _DataBuilder(source_name, base, n_features, multilabel, dtype, executor)
    with open_for_reading(source) as file:
        file_size = os.path.getsize(source) if isinstance(source, str | os.PathLike) else 0
        n_bytes_read = 0
        for parsed in iter_parsed_chunks(file, source_name, executor):
            if on_chunk is not None:
                on_chunk(parsed)
            n_bytes_read += len(parsed.chunk.text)
            builder.append(parsed, file_size / n_bytes_read)
    return builder.finish()


class _DataBuilder:
    """Concatenates the chunks of one file, and applies the checks that depend on all of them."""

    def __init__(
        self,
        source_name: str,
        base: int | None,
        n_features: int | None,
        multilabel: bool | None,
        dtype: Any,
        executor: Executor,
    ) -> None:
        self.source_name = source_name
        self.base = base
        self.n_features = n_features
        self.multilabel = multilabel
        self.values = _GrowableArray(dtype, executor)
        self.indices = _GrowableArray(np.int32, executor)
        self.indptr = _GrowableArray(np.int64, executor, [0])
        self.label_values = _GrowableArray(np.float64, executor)
        self.label_counts = _GrowableArray(np.int32, executor)
        self.inferred_base = 1
        self.max_index = -1
        self.is_sorted = True
        self.has_multilabel_row = False
        self.max_index_location: Location | None = None  # recorded only if it may exceed n_features
        self.unlabelled_row_location: Location | None = None

    def append(self, parsed: ParsedChunk, projected_growth: float) -> None:
        """Append a chunk. `projected_growth` is the ratio of the file's size to the number of bytes read so far."""
        chunk = parsed.chunk
        label_counts = count_row_labels(parsed)
        parsed.check_index_base(self.base)
        if self.multilabel is False and chunk.is_multilabel:
            location = parsed.locate_row(int(label_counts.argmax()))
            raise InputError("the row has several labels, but must have one.", location)
        if self.n_features is not None and chunk.max_index > max(self.max_index, self.n_features - 1):
            self.max_index_location = parsed.locate_feature_index(chunk.max_index)
        if self.unlabelled_row_location is None and not label_counts.all():
            self.unlabelled_row_location = parsed.locate_row(int(label_counts.argmin()))

        rows = view_as_csr(parsed)
        self.indptr.extend(rows.indptr[1:] + self.values.size, projected_growth)
        with np.errstate(over="ignore"):  # `finish` reports an overflow of float32.
            self.values.extend(rows.data, projected_growth)
        self.indices.extend(rows.indices, projected_growth)
        self.label_values.extend(chunk.label_values, projected_growth)
        self.label_counts.extend(label_counts, projected_growth)
        self.inferred_base = min(self.inferred_base, chunk.min_index)
        self.max_index = max(self.max_index, chunk.max_index)
        self.is_sorted = self.is_sorted and chunk.is_sorted
        self.has_multilabel_row = self.has_multilabel_row or chunk.is_multilabel

    def finish(self) -> SvmlightData:
        if self.label_counts.size == 0:
            raise InputError("the file has no rows.", Location(self.source_name))
        base = self.inferred_base if self.base is None else self.base
        rows = self._finish_rows(base)
        columns = SvmlightColumns(base, rows.shape[1], is_base_inferred=self.base is None)
        return SvmlightData(rows, self._finish_labels(), columns)

    def _finish_rows(self, base: int) -> CSRArrays:
        if self.n_features is not None and self.max_index - base >= self.n_features:
            reason = f"the index {self.max_index} is beyond n_features={self.n_features}."
            raise InputError(reason, self.max_index_location)
        n_features = self.n_features or max(self.max_index + 1 - base, 1)
        rows = CSRArrays(self.values.finish(), self.indices.finish(), self.indptr.finish(), n_features)
        if rows.data.dtype != np.float64 and np.isinf(rows.data).any():
            raise InputError("a value is beyond the range of float32.", Location(self.source_name))
        if base == 1:
            rows.indices -= 1
        return rows if self.is_sorted else sum_duplicates(rows)

    def _finish_labels(self) -> Any:
        label_values = self.label_values.finish()
        if self.multilabel or self.has_multilabel_row:
            return build_label_indicator(label_values, self.label_counts.finish(), self.source_name)
        if self.unlabelled_row_location is None:
            return label_values
        if len(label_values):
            hint = "If the data is multilabel, pass multilabel=True."
            raise InputError("the row has no label.", self.unlabelled_row_location, hint=hint)
        return np.full(self.label_counts.size, np.nan)


class _GrowableArray:
    """A vector that is resized in place, so that there are never two copies of it in memory.

    A newly allocated array would also request huge pages, which a virtual machine is slow to supply.
    """

    def __init__(self, dtype: Any, executor: Executor, initial_values: Sequence[int] = ()) -> None:
        self.size = len(initial_values)
        self._array = np.array(initial_values, dtype)
        self._executor = executor

    def extend(self, values: Any, projected_growth: float) -> None:
        """Append `values`. `projected_growth` is the expected ratio of the final size to the size after this call."""
        new_size = self.size + len(values)
        if new_size > len(self._array):
            growth_factor = min(max(GROWTH_MARGIN * projected_growth, MIN_GROWTH_FACTOR), MAX_GROWTH_FACTOR)
            self._reserve(int(new_size * growth_factor))
        self._array[self.size : new_size] = values
        self.size = new_size

    def finish(self) -> Array:
        """Release the unused capacity, and return the array."""
        self._array.resize(self.size, refcheck=False)
        return self._array

    def _reserve(self, capacity: int) -> None:
        old_capacity = len(self._array)
        self._array.flags.writeable = False  # Otherwise NumPy fills the new part with zeros, on one thread.
        self._array.resize(capacity, refcheck=False)
        self._array.flags.writeable = True
        # A page fault can take longer than parsing the page's content, so all threads touch the new pages.
        first_elements = self._array[old_capacity :: mmap.PAGESIZE // self._array.itemsize]
        n_pages = len(first_elements)
        self._executor.parallel_for(
            lambda _, start, stop: first_elements[start:stop].fill(0), n_pages, PAGE_FAULT_NS * n_pages
        )
