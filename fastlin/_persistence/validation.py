"""Validation of a model's fields against the name table and against each other.

Compiled code trusts the shapes of a model's arrays, so a loaded model is not used before it has passed these checks.
"""

from typing import TYPE_CHECKING, Any

import numpy as np

import fastlin
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._persistence.schema import ArraySpec, RecordSpec, RecordType
from fastlin._persistence.v1 import RECORD_TYPES, find_record_name
from fastlin.tables.column_encoding import ColumnEncoding
from fastlin.tables.encoder import TableEncoder
from fastlin.text.analysis import Vectorizer

if TYPE_CHECKING:
    from fastlin._estimators.kernel.fitting import KernelFit

VOCABULARY_PADDING = 8  # bytes after the last term


class _AxisSizes:
    """The size of each named axis of `ArraySpec.shape`, which its first occurrence in a model defines."""

    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}

    def __getitem__(self, axis: str) -> int:
        return self._sizes[axis]

    def check(self, axis: str, size: int, description: str) -> None:
        """Raise `ValueError` if `size` differs from the size of `axis`."""
        if axis == "_":
            return
        expected = int(axis) if axis.isdecimal() else self._sizes.setdefault(axis, size)
        if size != expected:
            raise ValueError(f"{description} has {size} where the rest of the model has {expected}")


def check_model(model: BaseLinearClassifier) -> None:
    """Raise `ValueError` unless each field of `model` matches its specification and all sizes are consistent."""
    sizes = _AxisSizes()
    _check_record(model, sizes)
    fields = _get_fields(model)
    incremental_state = fields.get("_stream")
    kernel_fit = fields.get("_fit")
    preprocessor = fields.get("preprocessor_")
    if incremental_state is None and (fields.get("coef_") is None or fields.get("intercept_") is None):
        raise ValueError("coef_ or intercept_ is missing")

    if incremental_state is not None:
        n_features = incremental_state.n_features
    elif kernel_fit is not None:
        n_features = model.n_features_in_
    else:
        n_features = sizes["w"]
    sizes.check("d", n_features, "the number of features")
    sizes.check("d", fields.get("n_features_in_", n_features), "n_features_in_")
    if kernel_fit is None:
        sizes.check("w", n_features, "the number of features")
    else:
        _check_kernel_fit(kernel_fit, sizes)

    if incremental_state is not None:
        from fastlin._persistence.online_validation import check_incremental_state  # imports the online kernels

        check_incremental_state(incremental_state, n_scores=sizes["s"])
    if preprocessor is not None:
        _check_preprocessor(preprocessor)
        sizes.check("d", preprocessor.n_output_features, "the preprocessor's output")
    # The predictor is built last, because it passes the arrays to compiled code. It validates the threshold.
    sizes.check("s", model.get_predictor().n_scores, "the number of scores that the classes need")


def _get_record_type(record: Any) -> RecordType:
    name = find_record_name(type(record))
    if name is None:
        raise ValueError(f"{record!r:.80} is not a record of the model format")
    return RECORD_TYPES[name]


def _get_fields(record: Any) -> dict[str, Any]:
    """Return the fields of `record` by their names in the file."""
    return _get_record_type(record).get_state(record)


def _check_record(record: Any, sizes: _AxisSizes) -> None:
    record_type = _get_record_type(record)
    values = record_type.get_state(record)
    for name, field in record_type.fields.items():
        value = values.get(name)
        if value is not None or not field.optional:
            _check_field(name, value, field.spec, sizes)


def _check_field(name: str, value: Any, spec: Any, sizes: _AxisSizes) -> None:
    if isinstance(spec, ArraySpec):
        _check_array(name, value, spec, sizes)
        return
    if isinstance(spec, RecordSpec):
        if find_record_name(type(value)) not in spec.names.split():
            raise ValueError(f"{name} cannot be {value!r:.80}")
        _check_record(value, sizes)
        return
    is_valid = value in spec if isinstance(spec, tuple) else isinstance(value, spec)
    if not is_valid:
        raise ValueError(f"{name} cannot be {value!r:.80}")
    if spec is BaseLinearClassifier:
        if isinstance(value, fastlin.KernelClassifier):
            raise ValueError("the estimator of a KernelClassifier is another KernelClassifier")
        check_model(value)


def _check_array(name: str, value: Any, spec: ArraySpec, sizes: _AxisSizes) -> None:
    axes = spec.shape.split()
    is_array = isinstance(value, np.ndarray) or (spec.allow_sparse and hasattr(value, "tocsr"))
    if not is_array or value.ndim != len(axes) or {value.dtype.kind, value.dtype.char}.isdisjoint(spec.dtypes):
        raise ValueError(f"{name} is not a {len(axes)}-dimensional array of a supported dtype")
    for axis, size in zip(axes, value.shape, strict=True):
        sizes.check(axis, size, f"the shape of {name}")


def _check_kernel_fit(kernel_fit: "KernelFit", sizes: _AxisSizes) -> None:
    landmarks = kernel_fit.landmarks
    if landmarks.kernel.name == "precomputed":
        points_spec = ArraySpec("w", "i")  # column indices into the kernel matrix
    else:
        points_spec = ArraySpec("w d", "f", allow_sparse=True)
    _check_array("landmarks", landmarks.points, points_spec, sizes)
    sizes.check("w", landmarks.n_landmarks, "the number of landmarks")
    sizes.check("k", len(kernel_fit.estimator.classes_), "the estimator's classes")


def _check_preprocessor(preprocessor: Any) -> None:
    """Check the values of a preprocessor whose fields `_check_record` has accepted."""
    if isinstance(preprocessor, TableEncoder):
        for encoding in preprocessor.columns_:
            _check_column_encoding(encoding)
    elif isinstance(preprocessor, Vectorizer):
        _check_vectorizer(preprocessor)


def _check_column_encoding(encoding: Any) -> None:
    if type(encoding) is not ColumnEncoding:
        raise ValueError(f"a column's encoding cannot be {encoding!r:.80}")
    _check_record(encoding, _AxisSizes())
    has_valid_span = list(map(type, encoding.span)) in ([], [float, float])
    has_valid_categories = set(map(type, encoding.categories)) <= {str}
    if not (has_valid_span and has_valid_categories):
        raise ValueError(f"the column {encoding.name!r:.80} has an invalid span or invalid categories")
    if encoding.kind == "text":
        if encoding.vectorizer is None:
            raise ValueError(f"the text column {encoding.name!r:.80} has no vectoriser")
        _check_preprocessor(encoding.vectorizer)


def _check_vectorizer(vectorizer: Vectorizer) -> None:
    # With input="filename", a model file could make `predict` open the texts that it receives as paths.
    if vectorizer.input != "content":
        raise ValueError(f"a vectoriser must take texts, but has input={vectorizer.input!r}")
    vocabulary = _get_fields(vectorizer).get("_terms")
    if vocabulary is not None:
        offsets = vocabulary.offsets
        is_sorted = offsets.dtype == np.int64 and (offsets[1:] >= offsets[:-1]).all()
        if not is_sorted or offsets[0] != 0 or offsets[-1] != len(vocabulary.packed) - VOCABULARY_PADDING:
            raise ValueError("a vocabulary's offsets do not match its bytes")
    vectorizer.build_analysis_steps()  # validates the arguments
