"""Builds datafits directly, in memory or on partitions, for the tests of `fastlin._optimize`."""

import functools
import pickle

import numpy as np

from fastlin._data.adapters.matrices import as_training_matrix
from fastlin._data.partitioned.base import PartitionedDataset, merge_results
from fastlin._data.partitioned.partition import validate_partition
from fastlin._kernels.batch.losses import LOSSES
from fastlin._optimize.datafits.binary import BinaryDatafit
from fastlin._optimize.datafits.multiclass import MulticlassDatafit
from fastlin._optimize.datafits.partition_tasks import DatafitSpec, LossParams
from fastlin._optimize.datafits.partitioned import PartitionedDatafit
from fastlin._parallel.executor import SERIAL_EXECUTOR


class ListDataset(PartitionedDataset):
    """Partitions in a list. Tasks are pickled, as they are on Dask."""

    n_threads = 1

    def __init__(self, X, y, n_partitions):
        row_groups = np.array_split(np.arange(len(y)), n_partitions)
        self.partitions = [validate_partition(X[rows], y[rows], None, "test data") for rows in row_groups]
        self.n_partitions = n_partitions

    def map_persist(self, task, persisted=None):
        task = pickle.loads(pickle.dumps(task))
        if persisted is None:
            return [task(partition) for partition in self.partitions]
        return [task(partition, array) for partition, array in zip(self.partitions, persisted, strict=True)]

    def map_reduce(self, task, persisted=None, *, stride=1):
        return functools.reduce(merge_results, self.map_persist(task, persisted)[::stride])


def build_datafit(X, y, loss, C=1.0, partitioned=False):
    """Return the datafit for labels `y` in `range(n_classes)`. It is binary, with class 1 positive, for two classes."""
    class_counts = np.bincount(y)
    n_classes = len(class_counts)
    if partitioned:
        score_indices = None if n_classes == 2 else np.arange(n_classes, dtype=np.int32)
        spec = DatafitSpec(
            LossParams.from_loss(LOSSES[loss]), np.arange(n_classes), np.full(n_classes, C), score_indices, 1
        )
        totals = C * (class_counts[::-1] if n_classes == 2 else class_counts)
        return PartitionedDatafit(ListDataset(X, y, 3), spec, tuple(totals.tolist()))
    matrix = as_training_matrix(X, SERIAL_EXECUTOR)
    if n_classes == 2:
        return BinaryDatafit(matrix, LOSSES[loss], C * (2.0 * y - 1))
    return MulticlassDatafit(matrix, LOSSES[loss], np.full(len(y), C), y.astype(np.int32), n_classes)


def compute_reference_loss(X, y, loss, coef):
    """Return the sum of the losses, its gradient and the margins, for a smooth loss and a flat `coef`."""
    design = np.c_[X, np.ones(len(y))]
    scores = design @ coef.reshape(design.shape[1], -1)
    if scores.shape[1] > 1:
        is_true_class = y[:, None] == np.arange(scores.shape[1])
        log_normalizers = np.logaddexp.reduce(scores, axis=1)
        residuals = np.exp(scores - log_normalizers[:, None]) - is_true_class
        margins = scores[is_true_class] - np.where(is_true_class, -np.inf, scores).max(axis=1)
        return (log_normalizers - scores[is_true_class]).sum(), (design.T @ residuals).ravel(), margins
    signs = 2 * y - 1
    margins = signs * scores[:, 0]
    if loss == "log_loss":
        losses = np.logaddexp(0, -margins)
        derivatives = -np.exp(-np.logaddexp(0, margins))
    else:
        assert loss == "squared_hinge"
        losses = np.maximum(1 - margins, 0) ** 2
        derivatives = -2 * np.maximum(1 - margins, 0)
    return losses.sum(), design.T @ (signs * derivatives), margins
