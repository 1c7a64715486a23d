"""The validation of training data for the generative classifiers, which treat NaN as a missing value."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from fastlin._data.adapters.frames import get_column_names
from fastlin._data.adapters.matrices import as_lazy_matrix
from fastlin._data.dataset import Dataset
from fastlin._data.incremental_classes import check_classes_sorted, merge_classes, validate_declared_classes
from fastlin._data.labels import Labels, check_multiple_classes, encode_labels
from fastlin._data.sample_weights import validate_sample_weight
from fastlin._data.sources import is_out_of_core
from fastlin._estimators.base import MixinBase
from fastlin._estimators.generative.training_batch import TrainingBatch
from fastlin._prediction.decision_rule import DecisionRule
from fastlin._prediction.input_pipeline import InputPipeline, apply_preprocessor, check_feature_names
from fastlin._prediction.marginalizing import CoefOnlyPredictor, MarginalizingPredictor
from fastlin._utils import validation
from fastlin._utils.arrays import Floats
from fastlin._utils.memory import check_memory

MAX_WEIGHT_RANGE = (1e-100, 1e100)  # of the largest sample weight, so that weighted moments stay within float64
N_MODEL_COPIES = 3  # the arrays of shape (n_classes, n_features) that the memory check allows for


class GenerativeMixin(MixinBase):
    """The steps of `fit` and `partial_fit` that naive Bayes and discriminant analysis share."""

    _classes_fixed: bool = False  # whether `classes` has been passed to `partial_fit`

    @contextmanager
    def _open_training_data(self, X: Any, y: Any, sample_weight: Any) -> Iterator[TrainingBatch]:
        """Validate the input of `fit`, which may be in memory, a scan or a Dask collection."""
        if not is_out_of_core(X):
            yield self._validate_fit_input(X, y, sample_weight)
            return
        from fastlin._estimators.out_of_core_fitting import (
            check_out_of_core_support,
            compute_class_factors,
            open_dataset,
        )

        check_out_of_core_support(self._get_in_memory_options())
        executor = self._create_executor()
        with open_dataset(X, y, sample_weight, executor) as dataset:
            compute_class_factors(dataset.statistics, None)  # validates the classes and their total weights
            batch = TrainingBatch.from_partitioned(dataset, executor)
            _check_model_size(batch)
            yield batch

    def _get_in_memory_options(self) -> dict[str, Any]:
        return {}

    def _validate_fit_input(self, X: Any, y: Any, sample_weight: Any) -> TrainingBatch:
        matrix = as_lazy_matrix(X, self._create_executor())
        labels = encode_labels(y, matrix.n_samples)
        check_multiple_classes(labels)
        sample_weight = _validate_sample_weight(sample_weight, matrix.n_samples, allow_all_zero=False)
        batch = TrainingBatch(Dataset(matrix, labels, sample_weight), get_column_names(X), source=X)
        _check_model_size(batch)
        return batch

    def _validate_partial_fit_input(self, X: Any, y: Any, classes: Any, sample_weight: Any) -> TrainingBatch:
        executor = self._create_executor()
        X = apply_preprocessor(vars(self).get("preprocessor_"), X, executor)
        known_classes = self.classes_ if self.__sklearn_is_fitted__() else None
        feature_names = get_column_names(X)
        if known_classes is not None:
            check_classes_sorted(known_classes)
            check_feature_names(feature_names, getattr(self, "feature_names_in_", None))
        matrix = as_lazy_matrix(X, executor)
        if known_classes is not None:
            self._build_input_pipeline().check_n_features(matrix.n_features)
            feature_names = getattr(self, "feature_names_in_", feature_names)

        labels = encode_labels(y, matrix.n_samples)
        declared_classes = validate_declared_classes(classes, labels, known_classes, fixed=self._classes_fixed)
        if declared_classes is not None:
            all_classes = declared_classes
        elif known_classes is not None:
            all_classes = merge_classes(known_classes, labels.classes, fixed=self._classes_fixed)
        else:
            all_classes = labels.classes
        codes = np.searchsorted(all_classes, labels.classes).astype(np.int32)[labels.codes]
        sample_weight = _validate_sample_weight(
            sample_weight, matrix.n_samples, allow_all_zero=known_classes is not None
        )
        batch = TrainingBatch(
            Dataset(matrix, Labels(all_classes, codes), sample_weight),
            feature_names,
            known_class_indices=None if known_classes is None else np.searchsorted(all_classes, known_classes),
            classes_fixed=self._classes_fixed or declared_classes is not None,
        )
        _check_model_size(batch)
        return batch

    def _set_coefficients(self, batch: TrainingBatch, class_coef: Floats, class_intercepts: Floats) -> None:
        """Set `coef_`, `intercept_` and the attributes that describe the input.

        `class_coef` has shape (n_features, n_classes). For a binary problem it may also have a single column.
        """
        self._set_input_features(batch.X.n_features, batch.feature_names, reset=batch.known_class_indices is None)
        self._set_source_attributes(batch.source)
        self.classes_ = batch.classes
        self._classes_fixed = batch.classes_fixed
        self.coef_ = reduce_binary_scores(class_coef).T
        self.intercept_ = reduce_binary_scores(class_intercepts)

    def _build_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> MarginalizingPredictor:
        if self._has_distributions:
            return self._build_marginalizing_predictor(pipeline, rule)
        return CoefOnlyPredictor(pipeline, rule, self.coef_, self.intercept_, self._get_binarize_threshold())

    @property
    def _has_distributions(self) -> bool:
        """Whether a fit has estimated the class-conditional distributions. Assigning `coef_` does not define them."""
        raise NotImplementedError

    def _build_marginalizing_predictor(self, pipeline: InputPipeline, rule: DecisionRule) -> MarginalizingPredictor:
        raise NotImplementedError

    def _get_binarize_threshold(self) -> float | None:
        return None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags


def reduce_binary_scores(class_values: Floats) -> Floats:
    """If the last axis has two classes, return the second minus the first. Otherwise return `class_values`."""
    return class_values[..., 1:] - class_values[..., :1] if class_values.shape[-1] == 2 else class_values


def _validate_sample_weight(sample_weight: Any, n_samples: int, *, allow_all_zero: bool) -> Floats | None:
    weights = validate_sample_weight(sample_weight, n_samples, allow_all_zero=allow_all_zero)
    if weights is not None and weights.any():
        validation.check_number("The largest sample_weight", float(weights.max()), *MAX_WEIGHT_RANGE)
    return weights


def _check_model_size(batch: TrainingBatch) -> None:
    n_classes = len(batch.classes)
    n_features = batch.X.n_features
    description = f"A model of {n_classes:,} classes by {n_features:,} features"
    model_size = n_classes * n_features
    check_memory(N_MODEL_COPIES * model_size, description, "fewer classes or features", min_values=model_size)
