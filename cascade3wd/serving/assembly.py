"""Lays a cascade out as one graph. Its networks and gates are converted, and joined here."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import onnx
from onnx import TensorProto, helper

from cascade3wd.heads import Readout
from cascade3wd.policies import Said
from cascade3wd.serving import graphs
from cascade3wd.serving.graphs import IMAGES, Builder, batch_of
from cascade3wd.stages.cascade import Cascade
from cascade3wd.stages.model import Model
from cascade3wd.stages.stage import Stage
from cascade3wd_core.data.decode import Size

DECISIONS = ("accept", "expert", "review")
COLUMNS = 3  # Of a `Readout` that the gates read.

Networks = dict[str, onnx.GraphProto]  # By folder.


def networks(cascade: Cascade) -> Networks:
    """Each network that predicting may run, from its pixels to the first columns of a `Readout`."""

    def read(model: Model, pixels: jax.Array) -> list[jax.Array]:
        readout = model.read(jax.tree.map(jnp.asarray, model.weights), pixels)
        ones = jnp.ones_like(readout.dissent)
        return [ones if column is None else column for column in readout[:COLUMNS]]

    return {
        folder: graphs.converted(
            functools.partial(read, model),
            [batch_of(*model.spec.size, 3, dtype=np.uint8)],
            f"the network {folder}",
        )
        for stage in cascade.running
        for folder in (member.folder for member in stage.members)
        for model in [cascade.models[folder]]
    }


def assembled(cascade: Cascade, networks: Networks) -> onnx.ModelProto:
    """From `pixels` to `label`, `confidence` and `decision`."""
    graph, classes, (base, *later) = Builder(), len(cascade.classes), cascade.running
    policy = f"the policy '{cascade.config.gate.policy}'"

    def network(graph: Builder, folder: str, pixels: str) -> list[str]:
        return graph.call(
            networks[folder], _resized(graph, pixels, cascade.models[folder].spec.size)
        )

    def gate(function: Callable[[Said], Any]) -> list[str]:
        """A function of the verdicts so far."""
        stages = cascade.running[: len(columns) // COLUMNS]
        inputs = [x for s in stages for x in (batch_of(s.heads, classes), batch_of(), batch_of())]
        part = graphs.converted(lambda *a: function(_verdicts(cascade, a)), inputs, policy)
        return graph.call(part, *columns)

    columns = network(graph, base.members[0].folder, "pixels")
    for stage in later:
        judges, *readout = gate(functools.partial(_judges, cascade, stage))
        for number, member in enumerate(stage.members):
            asked = graph.op("Equal", judges, np.int32(number + 1))
            readout = _on_some(
                graph, asked, functools.partial(network, folder=member.folder), readout
            )
        columns += readout

    label, confidence, decision = gate(functools.partial(_outcome, cascade))
    graph.op("Gather", np.array(cascade.classes, object), label, to_name="label")
    graph.op("Identity", confidence, to_name="confidence")
    graph.op("Gather", np.array(DECISIONS, object), decision, to_name="decision")
    typed = helper.make_tensor_value_info
    pixels = typed("pixels", TensorProto.UINT8, [IMAGES, "height", "width", 3])
    text, number = TensorProto.STRING, TensorProto.FLOAT
    kinds = {"label": text, "confidence": number, "decision": text}
    outputs = [typed(name, kind, [IMAGES]) for name, kind in kinds.items()]
    return graphs.as_model(graph.graph([pixels], outputs))


def _resized(graph: Builder, pixels: str, size: Size) -> str:
    """As `decode.resized` does it: these are the terms of Pillow's bicubic filter."""
    terms: Any = {"mode": "cubic", "cubic_coeff_a": -0.5, "antialias": 1, "exclude_outside": 1}
    shape = graph.op("Concat", graph.op("Shape", pixels, end=1), np.array([*size, 3], "i8"), axis=0)
    return graph.op("Resize", pixels, "", "", shape, **terms)


def _on_some(
    graph: Builder, asked: str, network: Callable[..., list[str]], columns: list[str]
) -> list[str]:
    """`columns`, with the network's own in the rows of the images that are asked."""
    rows = graph.op("Transpose", graph.op("NonZero", asked))

    def branch(graph: Builder) -> list[str]:
        said = network(graph, pixels=graph.op("GatherND", "pixels", rows))
        return [
            graph.op("ScatterND", old, rows, new) for old, new in zip(columns, said, strict=True)
        ]

    return graph.only_if(graph.op("Greater", graph.op("Size", rows), np.int64(0)), branch, columns)


def _blank(stage: Stage, first: jax.Array) -> Readout:
    """What stands for a stage's word on the images that it does not see."""
    ones = jnp.ones_like(first)
    return Readout(jnp.stack([ones] * stage.heads, axis=1), ones[:, 0], ones[:, 0])


def _verdicts(cascade: Cascade, columns: Sequence[jax.Array]) -> Said:
    first, verdicts = columns[0][:, 0], []
    starts = dict(
        zip((s.name for s in cascade.running), range(0, len(columns), COLUMNS), strict=False)
    )
    for name, stage in cascade.stages.items():
        readout = _blank(stage, first)
        if name in starts:
            readout = Readout(*columns[starts[name] :][:COLUMNS])
            if not all(cascade.models[member.folder].knows_strangers for member in stage.members):
                readout = readout._replace(familiarity=None)
        verdicts.append(stage.verdict(first, readout))
    return tuple(verdicts)


def _judges(cascade: Cascade, stage: Stage, verdicts: Said) -> list[jax.Array]:
    """Which member sees each image, from 1, or 0 for none; and the stage's blank columns."""
    first, member_of = jnp.asarray(verdicts[0].probabilities), np.zeros(len(cascade.classes), "i4")
    for number, member in enumerate(stage.members):
        member_of[member.classes] = number + 1
    reached = cascade.decisions.route(verdicts).sure_depths() >= [*cascade.stages].index(stage.name)
    judges = jnp.where(reached, jnp.asarray(member_of)[first.argmax(axis=1)], 0)
    return [judges, *_blank(stage, first)[:COLUMNS]]


def _outcome(cascade: Cascade, verdicts: Said) -> list[Any]:
    route = cascade.decisions.route(verdicts)
    probabilities, consulted, strange, _ = cascade.answers(verdicts, route, route.sure_depths())
    confidence, decision = probabilities.max(axis=1), jnp.where(consulted, 1, 0)
    if cascade.review:
        decision = jnp.where(cascade.review.objects(confidence, strange), 2, decision)
    return [probabilities.argmax(axis=1), confidence, decision]
