"""The weighted sum of each feature within each class."""

from typing import NamedTuple

import numpy as np

from fastlin._data.adapters.matrices import LazyRowMajorMatrix
from fastlin._data.dataset import Dataset
from fastlin._data.matrix import DesignMatrix
from fastlin._kernels.matrix import column_major
from fastlin._kernels.prediction import class_counts
from fastlin._utils.arrays import Codes, Floats, Indices

# What the kernels sum for each value x of X. NaN contributes 0 to the first two.
SUM_VALUES = 0  # x
SUM_ABOVE_THRESHOLD = 1  # 1 if x > threshold
SUM_MISSING = 2  # 1 if x is NaN

# The bits of the flags that the kernels return.
NEGATIVE_FLAG = 1
ABOVE_ONE_FLAG = 2
NAN_OR_TOO_LARGE_FLAG = 4

PASS_COST_FACTOR = 1.5  # the time of a kernel, relative to `DesignMatrix.pass_ns`
MIN_SORTED_OUTPUT_SIZE = 2**18  # from this size, the sums outgrow the CPU cache, so sparse rows are sorted by class
MAX_COLUMN_MAJOR_CLASSES = 12  # with more classes, converting dense columns to rows first is faster

KernelArguments = tuple[Codes, Floats | None, int, float]  # codes, sample_weight, summand, threshold


class ClassSums(NamedTuple):
    """The result of `compute_class_sums`, with the properties of X that the same pass detects."""

    sums: Floats  # shape (n_features, n_classes)
    has_negative: bool
    has_above_one: bool
    has_nan_or_too_large: bool


def compute_class_sums(dataset: Dataset, summand: int = SUM_VALUES, threshold: float = 0.0) -> ClassSums:
    """Compute `sums[j, k] = sum(sample_weight[i] * f(X[i, j]) for i in class k)` in one pass over X.

    `summand` is one of the `SUM_*` constants and selects `f`. Only `SUM_ABOVE_THRESHOLD` uses `threshold`.
    """
    X = dataset.X
    n_classes = len(dataset.labels.classes)
    output_size = X.n_features * n_classes
    estimated_ns = PASS_COST_FACTOR * X.pass_ns
    arguments = (dataset.labels.codes, dataset.sample_weight, summand, threshold)

    result = None
    if isinstance(X, LazyRowMajorMatrix):
        result = _sum_column_major(X, n_classes, arguments, estimated_ns)
    if result is not None:
        flat_sums, chunk_flags = result
    elif output_size >= MIN_SORTED_OUTPUT_SIZE and X.is_sparse:
        flat_sums, chunk_flags = _sum_in_class_order(X, n_classes, arguments, estimated_ns)
    else:
        flat_sums, chunk_flags = X.map_reduce(
            class_counts.accumulate_class_sums, output_size, None, *arguments, estimated_ns=estimated_ns
        )

    flags = 0
    for chunk_flag in chunk_flags:
        flags |= chunk_flag
    return ClassSums(
        flat_sums.reshape(n_classes, -1).T,
        has_negative=bool(flags & NEGATIVE_FLAG),
        has_above_one=bool(flags & ABOVE_ONE_FLAG),
        has_nan_or_too_large=bool(flags & NAN_OR_TOO_LARGE_FLAG),
    )


def argsort_by_class(codes: Codes, n_classes: int) -> Indices:
    """Return the stable order of the samples by class."""
    if n_classes < 2**16:  # NumPy uses a radix sort for 16-bit integers
        return np.argsort(codes.astype(np.uint16), kind="stable")
    return np.argsort(codes, kind="stable")


def _sum_in_class_order(
    X: DesignMatrix, n_classes: int, arguments: KernelArguments, estimated_ns: float
) -> tuple[Floats, list[int]]:
    """Process one class at a time, whose sums fit in the cache. Threads get whole classes, and share one output."""
    codes = arguments[0]
    flat_sums = np.zeros(X.n_features * n_classes)
    order = argsort_by_class(codes, n_classes).astype(np.int32)
    class_boundaries = np.append(0, np.cumsum(np.bincount(codes)))

    def round_to_boundary(position: int) -> int:
        return int(class_boundaries[np.abs(class_boundaries - position).argmin()])

    def accumulate(_: int, start: int, stop: int) -> int:
        start = round_to_boundary(start)
        stop = round_to_boundary(stop)
        if start >= stop:
            return 0
        return class_counts.accumulate_class_sums(X.storage, start, stop, order, *arguments, flat_sums)

    return flat_sums, X.executor.parallel_for(accumulate, X.n_samples, estimated_ns)


def _sum_column_major(
    X: LazyRowMajorMatrix, n_classes: int, arguments: KernelArguments, estimated_ns: float
) -> tuple[Floats, list[int]] | None:
    """Sum without converting X to rows.

    Returns None for sparse columns that are unsorted or corrupt, and for dense columns with too many classes.
    """
    columns = X.columns
    output_size = X.n_features * n_classes
    if isinstance(columns, DesignMatrix):
        flat_sums, chunk_flags = columns.map_reduce(
            column_major.accumulate_sparse_class_sums, output_size, *arguments, estimated_ns=estimated_ns
        )
        return None if min(chunk_flags) < 0 else (flat_sums, chunk_flags)
    if n_classes > MAX_COLUMN_MAJOR_CLASSES:
        return None
    n_workers = X.executor.choose_worker_count(estimated_ns)
    worker_sums = np.zeros((n_workers, output_size))

    def accumulate(worker_index: int, start: int, stop: int) -> list[int]:
        return [
            column_major.accumulate_class_sums(chunk, first_row, *arguments, worker_sums[worker_index])
            for first_row, chunk in columns.iter_chunks(start, stop)
        ]

    results = X.executor.parallel_for(accumulate, X.n_samples, estimated_ns, n_workers)
    return worker_sums.sum(axis=0), [flags for chunk_flags in results for flags in chunk_flags]
