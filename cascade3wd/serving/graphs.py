"""Turns JAX functions into ONNX graphs, and joins those."""

import contextlib
import itertools
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np
import onnx
import onnxruntime
from onnx import compose, helper, numpy_helper

from cascade3wd.backbones import ops
from cascade3wd_core.errors import UserError

OPSET, IR_VERSION = 21, 10  # ONNX Runtime 1.20 reads these.
RUNTIMES_OWN = "com.microsoft"  # The operations that only it has. Only int8 uses one.
IMAGES = "images"

Value = str | np.ndarray | np.generic  # A tensor's name, or a constant.


def batch_of(*shape: int, dtype: Any = np.float32) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct((IMAGES, *shape), dtype)


def converted(
    function: Callable[..., Any], inputs: Sequence[jax.ShapeDtypeStruct], what: str
) -> onnx.GraphProto:
    """Its inputs are called 0, 1 and so on. `what` names the function to a user."""
    names = [*map(str, range(len(inputs)))]
    with _quietly(), ops.built_for("onnx"):
        from jax2onnx import to_onnx

        try:
            model: Any = to_onnx(
                function, inputs, opset=OPSET, input_names=names, normalization_mode="prefer_native"
            )
            del model.graph.value_info[:]  # It notes some shapes as they were before a transpose.
            onnx.shape_inference.infer_shapes(_without_weights(model), check_type=True)
        except Exception as error:
            cause = str(error).strip().partition("\n")[0]
            raise UserError(
                f"Cannot convert {what} to ONNX: {cause}\nIt must be written in JAX operations "
                "that jax2onnx knows. An export to a folder has no such limit."
            ) from None
    return model.graph


def _without_weights(model: onnx.ModelProto) -> onnx.ModelProto:
    graph = model.graph
    weights = [
        helper.make_tensor_value_info(t.name, t.data_type, t.dims) for t in graph.initializer
    ]
    return as_model(helper.make_graph(graph.node, "", [*graph.input, *weights], graph.output))


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """The converter reports at length on what it has no need of."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def as_model(graph: onnx.GraphProto) -> onnx.ModelProto:
    opsets = [helper.make_opsetid("", OPSET), helper.make_opsetid(RUNTIMES_OWN, 1)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="cascade3wd"
    )


def session(model: bytes) -> onnxruntime.InferenceSession:
    try:
        return onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    except Exception as error:  # Its errors share no other class.
        raise UserError(f"ONNX Runtime refuses the converted model: {error}") from None


class Builder:
    """Collects the nodes of one graph. A branch of an `If` has its own, with the same `numbers`."""

    def __init__(self, numbers: Iterator[int] | None = None) -> None:
        self.numbers = numbers or itertools.count()
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        name = f"constant_{next(self.numbers)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def op(self, kind: str, *inputs: Value, to_name: str = "", **attributes: Any) -> str:
        output = to_name or f"{kind}_{next(self.numbers)}"
        self.nodes.append(helper.make_node(kind, [*map(self.name, inputs)], [output], **attributes))
        return output

    def call(self, graph: onnx.GraphProto, *inputs: str) -> list[str]:
        """The outputs of a `converted` function."""
        prefix = f"part_{next(self.numbers)}/"
        graph = compose.add_prefix_graph(graph, prefix)
        for number, value in enumerate(inputs):
            self.op("Identity", value, to_name=f"{prefix}{number}")
        self.nodes += graph.node
        self.constants += graph.initializer
        return [output.name for output in graph.output]

    def only_if(
        self, condition: str, branch: Callable[["Builder"], list[str]], otherwise: list[str]
    ) -> list[str]:
        """The float tensors that `branch` makes, which runs only if the condition holds."""

        def graph(build: Callable[[Builder], list[str]]) -> onnx.GraphProto:
            inner = Builder(self.numbers)
            outputs = [inner.op("Identity", name) for name in build(inner)]
            typed = [
                helper.make_tensor_value_info(n, onnx.TensorProto.FLOAT, None) for n in outputs
            ]
            return inner.graph([], typed)

        outputs = [f"If_{next(self.numbers)}" for _ in otherwise]
        branches = {"then_branch": graph(branch), "else_branch": graph(lambda _: otherwise)}
        self.nodes.append(helper.make_node("If", [condition], outputs, **branches))
        return outputs

    def graph(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> onnx.GraphProto:
        name = f"graph_{next(self.numbers)}"
        return helper.make_graph(self.nodes, name, inputs, outputs, self.constants)
