"""`save` and `load`: a complete model in one file that contains no code."""

import copy
import functools
import os
from typing import Any, BinaryIO

import numpy as np

import fastlin
from fastlin._data.adapters import frames
from fastlin._estimators.base import BaseLinearClassifier
from fastlin._parallel.executor import Executor
from fastlin._persistence import container
from fastlin._persistence.v1 import RECORD_TYPES, find_record_name
from fastlin._persistence.validation import check_model
from fastlin._persistence.values import Decoder, Encoder, Omitted, UnsupportedValueError
from fastlin._utils.base_estimator import BaseEstimator, check_is_fitted
from fastlin.exceptions import ModelFileError
from fastlin.io.atomic import Path, write_atomically
from fastlin.tables import TableEncoder
from fastlin.text import CountVectorizer, HashingVectorizer
from fastlin.text.analysis import Vectorizer

# The exceptions that decoding and validating an arbitrary header can raise.
DECODING_ERRORS = (ValueError, TypeError, KeyError, IndexError, AttributeError, ArithmeticError, RecursionError)
# The attributes that users may assign as lists or scalars, and their numbers of dimensions.
ASSIGNABLE_ARRAY_NDIMS = {"coef_": 2, "intercept_": 1, "classes_": 1, "feature_names_in_": 1}


def save(model: BaseLinearClassifier, path: Path | BinaryIO, *, preprocessor: Any = None) -> None:
    """Write a fitted model to a file, from which `load` restores it bit for bit.

    The write is atomic: if it fails, or the process is killed, an existing file at `path` is unchanged.

    Parameters
    ----------
    model : fitted fastlin classifier
    path : path or binary file
    preprocessor : fitted vectoriser, fitted TableEncoder, or None
        The transformer that produced the model's features. The loaded model then accepts raw texts or tables.
    """
    if find_record_name(type(model)) is None or not isinstance(model, BaseLinearClassifier):
        raise TypeError(f"save(model, path) takes one of fastlin's own classifiers, not a {type(model).__name__}.")
    check_is_fitted(model)
    model = _copy_with_arrays(model)
    if preprocessor is not None:
        if not isinstance(preprocessor, CountVectorizer | HashingVectorizer | TableEncoder):
            raise TypeError(
                f"preprocessor must be one of fastlin's vectorisers or a TableEncoder, not {preprocessor!r:.80}."
            )
        check_is_fitted(preprocessor)
        model.preprocessor_ = preprocessor
    encoder = Encoder(_encode_record)
    try:
        header = {"written_by": f"fastlin {fastlin.__version__}", "model": encoder.encode(model)}
        check_model(model)
    except UnsupportedValueError as error:
        suffix = "" if error.attribute is None else f" in {error.attribute}"
        raise ValueError(f"A model file holds only data, but this model has {error.description}{suffix}.") from None
    except (ValueError, TypeError) as error:
        raise ValueError(f"The model's attributes are invalid or inconsistent: {error}.") from None
    with write_atomically(path) as file:
        container.write(file, header, encoder.arrays)


def load(path: Path, *, mmap: bool = False) -> Any:
    """Read a model that `save` wrote. The whole file is validated, and nothing in it is executed.

    Parameters
    ----------
    path : path
    mmap : bool
        Memory-map the arrays instead of copying them, so that the processes that load the file share their memory. The
        mapping is copy-on-write: the model can be modified, and the file is unaffected. Replace a mapped file only with
        `save` or by renaming, because overwriting it in place can crash the process.

    Returns
    -------
    fitted fastlin classifier

    Raises
    ------
    ModelFileError
        If the file is corrupt, is not a fastlin model, or needs a newer release.
    """
    with open(path, "rb") as file:
        file_name = os.fsdecode(path)
        header, arrays = container.read(file, Executor.from_n_jobs(None), mapped=mmap)
    try:
        model = Decoder(arrays, functools.partial(_decode_record, file_name)).decode(header["model"])
        if not isinstance(model, BaseLinearClassifier):
            raise ValueError("it contains no classifier")
        check_model(model)
    except ModelFileError:
        raise
    except DECODING_ERRORS as error:
        raise container.make_corrupt_error(file_name, f"it does not describe a model ({error!s:.200})") from None
    return model


def import_record_class(record_name: str) -> type:
    """Import and return the class that a pickle names `record_name`. The import registers it with `pickle_as`."""
    return Omitted if record_name == "Omitted" else RECORD_TYPES[record_name].cls


def _copy_with_arrays(model: BaseLinearClassifier) -> BaseLinearClassifier:
    """Return a shallow copy of `model` in which lists and scalars that the user assigned are arrays."""
    model = copy.copy(model)
    attributes = vars(model)
    for name, ndim in ASSIGNABLE_ARRAY_NDIMS.items():
        if name in attributes:
            value = attributes[name]
            attributes[name] = value.tocsr() if hasattr(value, "tocsr") else np.array(value, copy=None, ndmin=ndim)
    return model


def _encode_record(encoder: Encoder, record: Any) -> Any:
    record_name = find_record_name(type(record))
    if record_name is None:
        raise UnsupportedValueError(f"{record!r:.80}")
    record_type = RECORD_TYPES[record_name]
    record_type.check_attributes_registered(record)
    state: dict[str, Any] = {}
    encoded: dict[str, Any] = {"kind": record_name, "state": state}
    if isinstance(record, BaseEstimator):
        is_required = isinstance(record, Vectorizer)  # Prediction uses a vectoriser's arguments.
        encoded["arguments"] = {
            name: _encode_argument(encoder, value, is_required=is_required)
            for name, value in record_type.get_arguments(record).items()
        }
    for name, value in record_type.get_state(record).items():
        try:
            state[name] = encoder.encode(value)
        except UnsupportedValueError as error:
            if error.attribute is None and not name.startswith("_"):
                error.attribute = name
            raise
    return {"record": encoded}


def _encode_argument(encoder: Encoder, value: Any, *, is_required: bool) -> Any:
    """Encode a constructor argument. Unless it is required, an unsupported value is replaced by a placeholder."""
    value = frames.convert_to_numpy(value)
    try:
        return encoder.encode(value)
    except TypeError:
        if is_required:
            raise
        return encoder.encode(Omitted(getattr(value, "__qualname__", type(value).__name__)))


def _decode_record(file_name: str, decoder: Decoder, encoded: Any) -> Any:
    record_type = RECORD_TYPES.get(encoded["kind"])
    if record_type is None:
        raise _make_unknown_name_error(file_name, encoded["kind"])
    cls = record_type.cls
    arguments = encoded.get("arguments", {})
    unknown_names = sorted(set(encoded["state"]) - set(record_type.fields))
    if issubclass(cls, BaseEstimator):
        unknown_names += sorted(set(arguments) - set(cls().get_params(deep=False)))
    if unknown_names:
        raise _make_unknown_name_error(file_name, unknown_names[0])

    state = {record_type.fields[name].attribute: decoder.decode(value) for name, value in encoded["state"].items()}
    if issubclass(cls, tuple):
        return cls(**state)
    record: Any
    if issubclass(cls, BaseEstimator):
        record = cls(**{name: decoder.decode(value) for name, value in arguments.items()})
    else:
        record = object.__new__(cls)
    vars(record).update(state)
    if encoded["kind"] == "Stream":
        record.set_classes(record.classes)  # rebuilds the transient mapping from labels to codes
    return record


def _make_unknown_name_error(file_name: str, name: str) -> ModelFileError:
    return ModelFileError(f"{file_name!r} contains {name!r:.80}, which only a newer fastlin supports. Upgrade fastlin.")
