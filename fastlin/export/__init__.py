"""Export of models to other runtimes. A model that a format cannot represent exactly raises `ValueError`."""

from fastlin.export.liblinear import from_liblinear, to_liblinear
from fastlin.export.onnx import to_onnx

__all__ = ["from_liblinear", "to_liblinear", "to_onnx"]
