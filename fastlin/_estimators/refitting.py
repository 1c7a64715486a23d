"""What happens to a model's `preprocessor_` when it is assigned, and when the model is fitted again."""

import copy
import functools
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from fastlin._data.adapters.frames import get_column_names, is_frame
from fastlin._data.csr import CSRArrays
from fastlin._data.sources import is_dask, is_out_of_core
from fastlin._parallel.executor import SERIAL_EXECUTOR, Executor
from fastlin._prediction.input_pipeline import Preprocessor
from fastlin._utils.base_estimator import BaseEstimator

if TYPE_CHECKING:
    from fastlin._estimators.base import BaseLinearClassifier


class TrainingInput(NamedTuple):
    """The `X` for a fit. `keeps_preprocessor` is False if its columns are known not to be the preprocessor's output."""

    X: Any
    keeps_preprocessor: bool


def copy_preprocessor(preprocessor: Preprocessor | None) -> Preprocessor | None:
    """Return a copy that is unaffected if `preprocessor` is refitted or modified.

    A parameter such as a tokeniser is shared, because it may be large or may not support copying.
    """
    if not isinstance(preprocessor, BaseEstimator):
        return preprocessor  # None, or the immutable `SvmlightColumns`
    duplicate = copy.copy(preprocessor)
    attributes = vars(duplicate)
    for name, value in list(attributes.items()):
        if name.startswith("_") or name.endswith("_"):
            attributes[name] = copy.deepcopy(value)
        elif isinstance(value, list | set | dict | np.ndarray):
            attributes[name] = copy.copy(value)
    return duplicate


def prepare_training_input(model: "BaseLinearClassifier", X: Any) -> TrainingInput:
    """Apply the preprocessor of `model`, if it has one and `X` is raw input for it."""
    preprocessor: Preprocessor | None = vars(model).get("preprocessor_")
    # A matrix from an svmlight file defines its own columns, and must not be cut to those of the previous file.
    if preprocessor is None or (hasattr(X, "tocsr") and hasattr(X, "fastlin_columns")):
        return TrainingInput(X, keeps_preprocessor=preprocessor is not None)
    if is_dask(X) and _is_raw_collection(preprocessor, X):
        return TrainingInput(_transform_collection(preprocessor, X), keeps_preprocessor=True)
    if is_out_of_core(X):
        return TrainingInput(X, keeps_preprocessor=get_column_names(X) is None)

    has_input_columns = preprocessor.has_input_columns(X)
    features = _transform_raw(preprocessor, model._create_executor(), X) if has_input_columns else None
    if features is not None:
        return TrainingInput(features, keeps_preprocessor=True)
    column_names = get_column_names(X) if is_frame(X) else None
    if column_names is None:
        return TrainingInput(X, keeps_preprocessor=has_input_columns)
    return TrainingInput(X, keeps_preprocessor=_are_output_names(preprocessor, column_names.tolist()))


def restore_preprocessor(
    model: "BaseLinearClassifier", previous_attributes: dict[str, Any], training_input: TrainingInput
) -> None:
    """Give a refitted `model` its previous preprocessor, unless the features changed or the fit set another."""
    attributes = vars(model)
    if not training_input.keeps_preprocessor or "preprocessor_" in attributes:
        return
    preprocessor = previous_attributes["preprocessor_"]
    if not _is_fitted(preprocessor) or preprocessor.n_output_features != model.n_features_in_:
        return
    retained_names = ["preprocessor_", "label_column_"]
    if np.array_equal(previous_attributes.get("classes_", ()), model.classes_):
        retained_names.append("label_spellings_")
    attributes.update({name: previous_attributes[name] for name in retained_names if name in previous_attributes})


def _transform_raw(preprocessor: Preprocessor, executor: Executor, X: Any) -> Any:
    """Return the features of `X` as an array or a SciPy matrix, or None if it is not raw input."""
    features = preprocessor.transform_raw(X, executor)
    return features.tocsr() if isinstance(features, CSRArrays) else features


def _is_raw_collection(preprocessor: Preprocessor, X: Any) -> bool:
    """Return whether the Dask collection `X` is a column of texts, or a table that `preprocessor` reads."""
    if X.ndim == 1:
        return not preprocessor.is_identity
    if not is_frame(X):
        return False
    empty_frame = X._meta
    if not preprocessor.has_input_columns(empty_frame):
        return False
    return preprocessor.transform_raw(empty_frame, SERIAL_EXECUTOR) is not None


def _transform_collection(preprocessor: Preprocessor, X: Any) -> Any:
    """Return a lazy Dask array of the features of `X`, with the same partitions."""
    from fastlin._data.partitioned.dask_collections import predict_partitions

    transform = functools.partial(_transform_partition, preprocessor)
    return predict_partitions(X, transform, np.empty((0, preprocessor.n_output_features)))


def _transform_partition(preprocessor: Preprocessor, X: Any) -> Any:
    features = _transform_raw(preprocessor, SERIAL_EXECUTOR, X)
    return X if features is None else features  # the fit validates it


def _is_fitted(preprocessor: Preprocessor) -> bool:
    return not isinstance(preprocessor, BaseEstimator) or preprocessor.__sklearn_is_fitted__()


def _are_output_names(preprocessor: Preprocessor, column_names: list[str]) -> bool:
    if len(column_names) != preprocessor.n_output_features:
        return False
    return preprocessor.get_feature_names_at(np.arange(len(column_names))) == column_names
