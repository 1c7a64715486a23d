"""A builder of ONNX graphs."""

from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from fastlin._utils.imports import import_optional

IR_VERSION = 8
OPSET_VERSION = 17


class GraphBuilder:
    """The nodes and constants of a graph. A tensor is referred to by its name."""

    def __init__(self) -> None:
        self._onnx = import_optional("onnx", "onnx")
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._inputs: list[Any] = []
        self._outputs: list[Any] = []

    def add_input(self, name: str, dtype: DTypeLike, shape: list[str | int]) -> None:
        """Declare an input of the graph. A string in `shape` names a dimension of variable length."""
        self._inputs.append(self._onnx.helper.make_tensor_value_info(name, self._get_tensor_type(dtype), shape))

    def add_output(self, name: str, tensor: str, dtype: DTypeLike, shape: list[str | int]) -> None:
        """Make `tensor` an output of the graph, under `name`."""
        self._nodes.append(self._onnx.helper.make_node("Identity", [tensor], [name]))
        self._outputs.append(self._onnx.helper.make_tensor_value_info(name, self._get_tensor_type(dtype), shape))

    def apply(self, operator: str, *inputs: Any, **attributes: Any) -> str:
        """Add a node, and return its output tensor. An input that is not a string is stored as a constant."""
        input_names = [value if isinstance(value, str) else self._add_constant(value) for value in inputs]
        output_name = f"{operator}_{len(self._nodes)}"
        self._nodes.append(self._onnx.helper.make_node(operator, input_names, [output_name], **attributes))
        return output_name

    def cast(self, tensor: str, dtype: DTypeLike) -> str:
        """Add a node that converts `tensor` to `dtype`, and return its output."""
        return self.apply("Cast", tensor, to=self._get_tensor_type(dtype))

    def build_model(self, graph_name: str, producer_version: str) -> Any:
        """Return the graph as an `onnx.ModelProto`."""
        helper = self._onnx.helper
        return helper.make_model(
            helper.make_graph(self._nodes, graph_name, self._inputs, self._outputs, self._constants),
            opset_imports=[helper.make_opsetid("", OPSET_VERSION)],
            ir_version=IR_VERSION,
            producer_name="fastlin",
            producer_version=producer_version,
        )

    def _get_tensor_type(self, dtype: DTypeLike) -> int:
        return int(self._onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype)))

    def _add_constant(self, value: Any) -> str:
        name = f"constant_{len(self._constants)}"
        self._constants.append(self._onnx.numpy_helper.from_array(np.asarray(value), name))
        return name
