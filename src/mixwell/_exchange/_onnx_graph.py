"""A builder of ONNX graphs that compute in float64."""

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from .._typing import Array

try:
    from onnx import TensorProto, helper, numpy_helper
except ModuleNotFoundError as error:
    raise ModuleNotFoundError("mixwell.to_onnx needs onnx: install mixwell with its extra [onnx].") from error

type Tensor = str  # the name of a value in the graph

INPUT: Tensor = "input"  # X as float64
_OPSET_VERSIONS = {"": 18, "ai.onnx.ml": 4}
_MAX_FLOAT32_OFFSET = 1e3  # in standard deviations; rounding X to float32 then moves it by at most 6e-5 of one


class Graph:
    """Every matrix in the graph has a row for each row of X."""

    def __init__(self, counter: Iterator[int] | None = None) -> None:
        self.needs_float64_input = False
        self._counter = counter or itertools.count()  # a subgraph shares it, because names must be unique in a model
        self._nodes: list[Any] = []
        self._constants: list[Any] = []
        self._outputs: list[tuple[str, Tensor, list[int]]] = []
        self._invalid_counts: dict[str, Tensor] = {}

    def _create_name(self, prefix: str) -> Tensor:
        return f"{prefix}_{next(self._counter)}"

    def _add_constant(self, value: Any) -> Tensor:
        array, name = np.asarray(value), self._create_name("constant")
        self._constants.append(numpy_helper.from_array(array.astype(float) if array.dtype.kind == "f" else array, name))
        return name

    def apply(self, operator: str, *operands: Any, **attributes: Any) -> Tensor:
        """Add a node. An operand that is not a `Tensor` becomes a constant, in float64 if it is floating-point."""
        inputs = [operand if isinstance(operand, str) else self._add_constant(operand) for operand in operands]
        output = self._create_name(operator)
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def reduce_columns(self, operator: str, matrix: Tensor) -> Tensor:
        """Return a matrix of one column. `operator` is the name of a reduction without its prefix "Reduce"."""
        return self.apply(f"Reduce{operator}", matrix, [1])

    def select_columns(self, matrix: Tensor, indices: Any) -> Tensor:
        return self.apply("Gather", matrix, np.asarray(indices, np.int64), axis=1)

    def cast_to_float(self, mask: Tensor) -> Tensor:
        return self.apply("Cast", mask, to=TensorProto.DOUBLE)

    def round_to_input_dtype(self, value: float) -> Tensor:
        return self.cast_to_float(self.apply("CastLike", value, "X"))

    def map_values(self, values: Tensor, indices: dict[float, int], default: int) -> Tensor:
        """Return `indices[value]` for each entry of `values`, or `default` if it is not a key."""
        tables = {"keys": np.array([*indices], float), "values": [*indices.values()], "default": [default]}
        attributes = {f"{name}_tensor": numpy_helper.from_array(np.asarray(table)) for name, table in tables.items()}
        return self.apply("LabelEncoder", values, domain="ai.onnx.ml", **attributes)

    def map_components(self, create_column: Callable[..., Tensor], *stacks: Array) -> Tensor:
        """Return the matrix whose column c is `create_column(subgraph, stacks[0][c], ...)`.

        The graph loops over c, so the memory of its temporary values does not grow with the component count.
        """
        body, names = Graph(self._counter), [self._create_name("parameter") for _ in stacks]
        column = body.apply("Squeeze", create_column(body, *names), [1])
        inputs = [_describe(name, np.float64, stack.shape[1:]) for name, stack in zip(names, stacks, strict=True)]
        outputs = [_describe(column, np.float64, [None])]
        subgraph = helper.make_graph(body._nodes, self._create_name("component"), inputs, outputs, body._constants)
        return self.apply("Transpose", self.apply("Scan", *stacks, body=subgraph, num_scan_inputs=len(stacks)))

    def record_scale(self, locations: Any, inverse_deviations: Any, dtype: np.dtype[Any]) -> None:
        """Record whether float32 can resolve data around `locations`. The fit had `dtype`."""
        if dtype != np.float32:
            offset = np.abs(locations * inverse_deviations).max(initial=0)
            is_in_range = 1e-30 < (np.abs(inverse_deviations).max(initial=0) or 1) < 1e30
            self.needs_float64_input |= bool(offset > _MAX_FLOAT32_OFFSET or not is_in_range)

    def reject_rows(self, is_invalid: Tensor, message: str) -> None:
        """Make inference fail with `message` if the boolean matrix `is_invalid` has a true entry."""
        previous, counts = self._invalid_counts.get(message), self.reduce_columns("Sum", self.cast_to_float(is_invalid))
        self._invalid_counts[message] = counts if previous is None else self.apply("Add", previous, counts)

    def add_output(self, name: str, values: Tensor, row_shape: list[int]) -> None:
        self._outputs.append((name, values, row_shape))

    def create_model(self, scores: Tensor, labels: Array, n_features: int, dtype: np.dtype[Any]) -> Any:
        """The first output is the entry of `labels` at each row's largest score, or at the first of equal ones."""
        # ONNX has no assertion, but an index out of bounds is an error, and runtimes report the name of its node.
        zeros: Any = 0  # each check depends on the one before, so they run in order
        for message, counts in self._invalid_counts.items():
            counts = self.apply("Add", self.apply("Cast", counts, to=TensorProto.INT64), zeros)
            zeros = self.apply("Gather", [0], counts, name=message)
        indices = self.apply("Add", self.apply("ArgMax", scores, axis=1), zeros)
        label = self.apply("Gather", labels, self.apply("Squeeze", indices, [1]))
        nodes = [helper.make_node("Cast", ["X"], [INPUT], to=TensorProto.DOUBLE), *self._nodes]
        nodes.append(helper.make_node("Identity", [label], ["label"]))
        outputs = [_describe("label", labels.dtype, ["n_samples"])]
        for name, values, row_shape in self._outputs:
            nodes.append(helper.make_node("Cast", [values], [name], to=helper.np_dtype_to_tensor_dtype(dtype)))
            outputs.append(_describe(name, dtype, ["n_samples", *row_shape]))
        inputs, domains = [_describe("X", dtype, ["n_samples", n_features])], {node.domain for node in nodes}
        return helper.make_model_gen_version(
            helper.make_graph(nodes, "mixwell", inputs, outputs, self._constants),
            opset_imports=[helper.make_opsetid(domain, _OPSET_VERSIONS[domain]) for domain in sorted(domains)],
            producer_name="mixwell",
        )


def _describe(name: str, dtype: Any, shape: Any) -> Any:
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(dtype)), shape)
