"""Conversion of Python and NumPy values to JSON and back. Arrays are stored outside the JSON, which indexes them."""

import datetime
import decimal
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fastlin._data.adapters.sparse import validate_csr
from fastlin._persistence.container import SUPPORTED_DTYPES
from fastlin._utils.arrays import Array
from fastlin._utils.pickling import pickle_as


class TextCodec(NamedTuple):
    """The functions that convert the values of one type to a string and back."""

    format: Callable[[Any], str]
    parse: Callable[[str], Any]


TEXT_CODECS: dict[type, TextCodec] = {
    float: TextCodec(repr, float),  # for NaN and the infinities, which JSON lacks
    bytes: TextCodec(bytes.hex, bytes.fromhex),
    decimal.Decimal: TextCodec(str, decimal.Decimal),
    datetime.date: TextCodec(datetime.date.isoformat, datetime.date.fromisoformat),
    datetime.datetime: TextCodec(datetime.datetime.isoformat, datetime.datetime.fromisoformat),
}
TEXT_CODECS_BY_TAG = {value_type.__name__: codec for value_type, codec in TEXT_CODECS.items()}
COLLECTION_TYPES: dict[str, Any] = {"tuple": tuple, "set": set, "frozenset": frozenset}
MT19937_STATE_SIZE = 624


class UnsupportedValueError(TypeError):
    """A value that the format cannot represent. `attribute` is the innermost public attribute that contains it."""

    def __init__(self, description: str) -> None:
        super().__init__(description)
        self.description = description
        self.attribute: str | None = None


@pickle_as("Omitted")
@dataclass(frozen=True)
class Omitted:
    """The placeholder for a constructor argument that is code, such as a splitter. Only another fit would need it."""

    type_name: str

    def __repr__(self) -> str:
        return f"<{self.type_name}, which a model file cannot hold>"


class Encoder:
    """Converts values to JSON, and collects their arrays in `arrays`.

    `encode_record(encoder, value)` is called for a value of any other type. It may raise `UnsupportedValueError`.
    """

    def __init__(self, encode_record: Callable[["Encoder", Any], Any]) -> None:
        self.arrays: list[Array] = []
        self._encode_record = encode_record
        # Each entry holds a reference to the original array, so that no other array can reuse its address.
        self._encoded_arrays: dict[tuple[Any, ...], tuple[int, Array]] = {}

    def encode(self, value: Any) -> Any:
        """Return the JSON form of `value`: the value itself, a list, or a dict `{tag: payload}`."""
        value_type = type(value)
        if value is None or value_type in (bool, int, str) or (value_type is float and math.isfinite(value)):
            return value
        if value_type in TEXT_CODECS:
            return {value_type.__name__: TEXT_CODECS[value_type].format(value)}
        if value_type is list:
            has_only_strings = set(map(type, value)) == {str}
            return value if has_only_strings else [self.encode(item) for item in value]
        if value_type in COLLECTION_TYPES.values():
            items = list(value) if value_type is tuple else sorted(value, key=repr)
            return {value_type.__name__: self.encode(items)}
        if value_type is range:
            return {"range": [value.start, value.stop, value.step]}
        if isinstance(value, np.ndarray | np.generic):
            return self._encode_array(np.asarray(value), "array" if isinstance(value, np.ndarray) else "scalar")
        if getattr(value, "format", None) == "csr":
            shape = [int(size) for size in value.shape]
            return {"csr": [shape, self.encode(value.data), self.encode(value.indices), self.encode(value.indptr)]}
        if isinstance(value, Mapping):
            return {"dict": [self.encode(list(value)), self.encode(list(value.values()))]}
        if value_type is Omitted:
            return {"omitted": value.type_name}
        is_scalar_type = value_type is type and issubclass(value, np.number | np.bool_ | int | float)
        if is_scalar_type or isinstance(value, np.dtype):
            return {"type": np.dtype(value).str}
        rng_state = _get_rng_state(value)
        if rng_state is not None:
            return {"generator": self.encode(rng_state)}
        return self._encode_record(self, value)

    def _encode_array(self, array: Array, tag: str) -> Any:
        if array.dtype.kind in "OT" and array.ndim == 1:
            return {"objects" if array.dtype.kind == "O" else "strings": self.encode(array.tolist())}
        dtype = array.dtype.newbyteorder("<")
        if not SUPPORTED_DTYPES.fullmatch(dtype.str):
            raise UnsupportedValueError(f"an array of {array.dtype} with shape {array.shape}")
        # An array that several attributes share is stored once.
        key = array.ctypes.data, array.shape, array.strides, array.dtype.str
        if key not in self._encoded_arrays:
            self._encoded_arrays[key] = len(self.arrays), array
            self.arrays.append(array.astype(dtype, copy=False))
        index, _ = self._encoded_arrays[key]
        return {tag: index}


class Decoder:
    """The inverse of `Encoder`. `decode_record(decoder, payload)` is called for the tag "record"."""

    def __init__(self, arrays: list[Array], decode_record: Callable[["Decoder", Any], Any]) -> None:
        self._arrays = arrays
        self._decode_record = decode_record

    def decode(self, encoded: Any) -> Any:
        """Return the value whose JSON form is `encoded`."""
        if type(encoded) is list:
            is_flat = set(map(type, encoded)).isdisjoint({list, dict})
            return encoded if is_flat else [self.decode(item) for item in encoded]
        if type(encoded) is not dict:
            return encoded
        ((tag, payload),) = encoded.items()
        if tag in TEXT_CODECS_BY_TAG:
            return TEXT_CODECS_BY_TAG[tag].parse(payload)
        if tag in COLLECTION_TYPES:
            return COLLECTION_TYPES[tag](self.decode(payload))
        return self._decode_tagged(tag, payload)

    def _decode_tagged(self, tag: str, payload: Any) -> Any:
        match tag, payload:
            case "array", int(index):
                return self._arrays[index]
            case "scalar", int(index):
                return self._arrays[index].reshape(1)[0]
            case "objects", list(items):
                return np.fromiter(self.decode(items), object, len(items))
            case "strings", list(items):
                return np.array(items, np.dtypes.StringDType()).reshape(len(items))
            case "dict", [list(keys), list(values)]:
                return dict(zip(self.decode(keys), self.decode(values), strict=True))
            case "range", [int(start), int(stop), int(step)]:
                return range(start, stop, step)
            case "csr", [[int(n_rows), int(n_columns)], *arrays]:
                return _build_csr((n_rows, n_columns), *self.decode(arrays))
            case "omitted", str(type_name):
                return Omitted(type_name)
            case "type", str(dtype) if SUPPORTED_DTYPES.fullmatch(dtype):
                return np.dtype(dtype).type
            case "generator", dict(state):
                return _build_rng(self.decode(state))
            case "record", _:
                return self._decode_record(self, payload)
        raise ValueError(f"a value has the tag {tag!r:.40}")


def _build_csr(shape: tuple[int, int], data: Array, indices: Array, indptr: Array) -> Any:
    from scipy.sparse import csr_array

    has_index_dtypes = {indices.dtype.str, indptr.dtype.str} <= {"<i4", "<i8"}
    if indptr.shape != (shape[0] + 1,) or not has_index_dtypes:
        raise ValueError(f"a sparse matrix of {shape[0]} rows has invalid indices or indptr")
    matrix = csr_array(shape)
    matrix.data = data
    matrix.indices = indices
    matrix.indptr = indptr
    return validate_csr(matrix, "a stored matrix")


def _get_rng_state(value: Any) -> Mapping[str, Any] | None:
    """Return the state of a `RandomState` or `Generator` that uses its default bit generator, and otherwise None."""
    state: Mapping[str, Any]
    if type(value) is np.random.RandomState:
        state = value.get_state(legacy=False)
        return state if state["bit_generator"] == "MT19937" else None
    if type(value) is np.random.Generator:
        state = value.bit_generator.state
        return state if state["bit_generator"] == "PCG64" else None
    return None


def _build_rng(state: Any) -> "np.random.Generator | np.random.RandomState":
    if state["bit_generator"] == "PCG64":
        generator = np.random.default_rng(0)
        generator.bit_generator.state = state
        return generator
    if not 0 <= state["state"]["pos"] <= MT19937_STATE_SIZE:  # NumPy does not check this index.
        raise ValueError("a random generator's position is outside its state")
    random_state = np.random.RandomState(0)
    random_state.set_state(state)
    return random_state
