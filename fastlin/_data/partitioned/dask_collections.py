"""Dask arrays and data frames as lists of delayed row partitions.

The functions that run on workers have the prefix `fastlin_`, because Dask shows their names in its dashboard.
"""

import itertools
import pickle
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.partitioned.dask_workers import compute_tasks
from fastlin._data.sources import is_dask, unwrap_xarray
from fastlin._utils.arrays import Array
from fastlin._utils.imports import import_optional
from fastlin.exceptions import InputError, Location, locate_errors


class _DelayedPartitions(NamedTuple):
    partitions: list[Any]
    lengths: tuple[Any, ...]  # row counts, which are NaN if Dask does not know them

    def compute_row_offsets(self) -> list[int]:
        """Return the index of each partition's first row, followed by the total row count."""
        lengths = self.lengths
        if np.isnan(lengths).any():
            lengths = tuple(compute_tasks([partition.shape[0] for partition in self.partitions]))
        return list(itertools.accumulate(lengths, initial=0))


def format_partition_name(index: int) -> str:
    """Return the name that error messages use for a partition of a Dask collection."""
    return f"Partition {index}"


def align_partitions(X: Any, y: Any, sample_weight: Any) -> list[tuple[Any, Any, Any]]:
    """Return `(X, y, sample_weight)` for each partition of X. The last two are repartitioned if necessary."""
    if y is None:
        raise ValueError("A classifier requires y to be passed, but the target y is None.")
    if X.ndim != 2:
        raise ValueError(f"X must be a 2D array of rows by columns, but its shape is {X.shape}.")
    X, y, sample_weight = _push_down_projections(X, y, sample_weight)
    delayed_X = _split_rows(X)
    y_partitions = _partition_like(delayed_X, y, "y")
    weight_partitions = _partition_like(delayed_X, sample_weight, "sample_weight")
    return list(zip(delayed_X.partitions, y_partitions, weight_partitions, strict=True))


def map_partitions(function: Callable[..., Any], argument_tuples: list[Any], empty_result: Any) -> list[Any]:
    """Return a delayed `function(X, ...)` for each tuple of arguments. It gives `empty_result` if X has no rows."""
    delayed = import_optional("dask", "dask").delayed
    pickled_function = delayed(pickle.dumps(function), traverse=False, pure=False)
    return [
        delayed(fastlin_apply, pure=False)(pickled_function, empty_result, index, *arguments)
        for index, arguments in enumerate(argument_tuples)
    ]


def predict_partitions(X: Any, predict: Callable[[Any], Array], empty_result: Array) -> Any:
    """Return a lazy Dask array of `predict(partition)`. `empty_result` has no rows, and gives the dtype and shape."""
    dask_array = import_optional("dask.array", "dask")
    (X,) = _push_down_projections(X)
    partitions, lengths = _split_rows(X)
    delayed_outputs = map_partitions(predict, [(partition,) for partition in partitions], empty_result)
    outputs = [
        dask_array.from_delayed(output, (length, *empty_result.shape[1:]), meta=empty_result)
        for output, length in zip(delayed_outputs, lengths, strict=True)
    ]
    return dask_array.concatenate(outputs, allow_unknown_chunksizes=True)


def _push_down_projections(*inputs: Any) -> list[Any]:
    """Simplify the query of each Dask frame or Series, so that it reads only the columns that it uses.

    `simplify`, unlike `optimize`, does not merge partitions. The simplified queries no longer share their tasks, so
    nothing is simplified unless all of them return their rows in the same order each time that they are computed.
    """
    is_query = [is_dask(values) and hasattr(type(values), "simplify") and not _is_array(values) for values in inputs]
    if not all(_has_fixed_row_order(query) for query in itertools.compress(inputs, is_query)):
        return list(inputs)
    return [values.simplify() if simplifies else values for values, simplifies in zip(inputs, is_query, strict=True)]


def _has_fixed_row_order(query: Any) -> bool:
    """Return whether a query has only partition-wise steps, without a shuffle or a user-defined function."""
    for step in query.expr.walk():
        # The classes are identified by name, because their module is private and differs between Dask's releases.
        class_names = {cls.__name__ for cls in type(step).__mro__}
        if "Blockwise" not in class_names or not class_names.isdisjoint(("MapPartitions", "FromMap")):
            return False
    return True


def _is_array(collection: Any) -> bool:
    return hasattr(type(collection), "chunks")  # an instance of a data frame may have a column of that name


def _split_rows(collection: Any) -> _DelayedPartitions:
    # Graph optimisation is disabled, because it fuses the partitions of X and y differently.
    collection = unwrap_xarray(collection)
    if not _is_array(collection):
        partitions = collection.to_delayed(optimize_graph=False)
        return _DelayedPartitions(partitions, (np.nan,) * len(partitions))
    if collection.ndim == 2 and len(collection.chunks[1]) > 1:
        collection = collection.rechunk({1: -1})
    return _DelayedPartitions(list(collection.to_delayed(optimize_graph=False).ravel()), collection.chunks[0])


def _partition_like(delayed_X: _DelayedPartitions, values: Any, name: str) -> list[Any]:
    """Split `values`, which are y or sample_weight, at the same rows as X. None or a scalar is repeated."""
    if values is None or np.ndim(values) == 0:
        return [values] * len(delayed_X.partitions)
    if len(np.shape(values)) != 1 and np.shape(values)[1:] != (1,):
        raise InputError(f"{name} must have one value for each row. Multilabel targets are supported only in memory.")
    if not is_dask(values):
        row_offsets = delayed_X.compute_row_offsets()
        _check_same_length(row_offsets[-1], len(values), name)
        return np.split(np.asarray(values), row_offsets[1:-1])

    delayed_values = _split_rows(values)
    # If the lengths are unknown, the same number of partitions is taken to mean that both come from one frame.
    if np.array_equal(delayed_values.lengths, delayed_X.lengths, equal_nan=True):
        return delayed_values.partitions
    row_offsets = delayed_X.compute_row_offsets()
    source_offsets = delayed_values.compute_row_offsets()
    _check_same_length(row_offsets[-1], source_offsets[-1], name)
    return _repartition(delayed_values.partitions, source_offsets, row_offsets)


def _check_same_length(n_samples: int, n_values: int, name: str) -> None:
    if n_samples != n_values:
        raise InputError(f"X and {name} have inconsistent numbers of samples: {n_samples} and {n_values}.")


def _repartition(sources: list[Any], source_offsets: list[int], target_offsets: list[int]) -> list[Any]:
    slice_rows = import_optional("dask", "dask").delayed(fastlin_slice_rows, pure=False)
    targets = []
    for start, stop in itertools.pairwise(target_offsets):
        first_source = min(int(np.searchsorted(source_offsets, start, "right")), len(sources)) - 1
        end_source = max(int(np.searchsorted(source_offsets, stop)), first_source + 1)
        first_row = source_offsets[first_source]
        targets.append(slice_rows(sources[first_source:end_source], start - first_row, stop - first_row))
    return targets


def fastlin_slice_rows(partitions: list[Any], start: int, stop: int) -> Array:
    return np.concatenate([np.asarray(partition) for partition in partitions])[start:stop]


def fastlin_apply(pickled_function: bytes, empty_result: Any, partition_index: int, X: Any, *args: Any) -> Any:
    with locate_errors(Location(source=format_partition_name(partition_index))):
        return pickle.loads(pickled_function)(X, *args) if X.shape[0] else empty_result
