"""Every setting of the cascade, with its meaning, its range and the paper's value as default."""

import contextlib
import math
from collections.abc import Iterator, Mapping
from typing import Any

from ml_collections import ConfigDict

from cascade3wd_core.errors import UserError
from cascade3wd_core.settings import (
    SEED,
    Declared,
    Reasons,
    Rule,
    Schema,
    Setting,
    above,
    at_least,
    between,
    each,
    flatten,
    one_of,
    shared,
    under,
)

BASE, EXPERTS = "base", "experts"
ANCHORS = 5000  # A kernel head of this size takes seconds to solve.

_SIZE = Rule(
    lambda size: size == (0, 0) or (len(size) == 2 and all(8 <= side <= 2048 for side in size)),
    "a height and a width from 8 to 2048, or 0,0",
)
_NETWORK = {
    "backbone": Setting("googlenet", "A built-in or registered name, or a Hugging Face name."),
    "weights": Setting("", "A file, a folder, a Hugging Face name, `hub` or `random`."),
    "width": Setting(1.0, "For GoogLeNet: a factor on its channels.", between(0.05, 4)),
    "small_stem": Setting(False, "For GoogLeNet: a stem for small photos."),
    "auxiliary_heads": Setting(True, "For GoogLeNet: train its two side heads too."),
    "trained_blocks": Setting(
        -1,
        "Counted from the top. 0 trains the head alone; -1 all, with augmentation.",
        at_least(-1),
    ),
    "size": Setting((224, 224), "The input. 0,0 follows the photos and the checkpoint.", _SIZE),
    "zoom": Setting(1.0, "With size 0,0: how much to enlarge the photos.", between(0.01, 100)),
    "max_side": Setting(224, "With size 0,0: the side of the largest area.", between(8, 2048)),
    "anchors": Setting(
        0,
        "Training photos that a kernel head compares with. It notices strangers, and answers "
        "where nothing is trained. 0 has no such head.",
        between(0, 20_000),
    ),
    "names": Setting(False, "For SigLIP's kernel head: know rare classes by their names too."),
}
_DESCENT = {
    "optimiser": Setting("adamw", "Or a registered one."),
    "epochs": Setting(20, "0 follows the number of photos.", at_least(0)),
    "batch_size": Setting(128, "Over all devices. 0 follows the number of photos.", at_least(0)),
    "learning_rate": Setting(1e-3, "The head's, at its peak.", above(0)),
    "backbone_rate": Setting(1.0, "The backbone's, as a share of the head's.", at_least(0)),
    "warmup": Setting(0.15, "Share of the steps, before a cosine decay.", between(0, 0.9)),
    "weight_decay": Setting(0.05, "Passed to the optimiser.", at_least(0)),
    "label_smoothing": Setting(0.0, "Share of a target that is spread out.", between(0, 0.9)),
    "dropout": Setting(0.2, "Before the head.", between(0, 0.9)),
    "loss": Setting("cross_entropy", "Or a registered one."),
}
_AUGMENTATION = {
    "flip": Setting(True, "Mirror half of the photos."),
    "shift": Setting(0.07, "The largest shift, as a share of the side.", between(0, 0.5)),
    "erase": Setting(0.0, "Share of the photos that get a patch blanked out.", between(0, 1)),
    "augmentation": Setting("", "A registered one, which follows those three."),
}
_TRAINING = {
    "fewest_photos": Setting(
        0,
        "With fewer training photos, nothing is trained and the kernel head answers.",
        at_least(0),
    ),
    **_DESCENT,
    **_AUGMENTATION,
}
_SHARE = Setting(
    1.0, "Of a large training set to learn from, doubtful photos first.", between(0, 1)
)
_STAGES = Rule(
    lambda names: (
        names[:1] == (BASE,) and len(set(names)) == len(names) and all(map(_is_stage_name, names))
    ),
    "distinct names that start with base, such as base,experts,strong",
)
_FIXED = shared("cascade3wd", max_error=1.0) | {
    "precision": Setting(
        "auto",
        "`auto` is bfloat16, but float32 on a CPU. `mixed` also lets frozen trunks multiply in "
        "bfloat16 on a CPU that has it.",
        one_of("auto", "mixed", "float32", "bfloat16"),
    ),
    "stages": Setting((BASE, EXPERTS), "In order. A new name adds a stage's settings.", _STAGES),
    **under(BASE, _NETWORK),
    **under("base.train", _TRAINING),
    "groups.count": Setting(5, "K, the groups of confusable classes. 0 picks it.", at_least(0)),
    "groups.soft": Setting(False, "Fill the confusion matrix with probabilities, not counts."),
    "experts.shared": Setting(
        False, "One network for all groups, not a copy of the base for each."
    ),
    "experts.share": _SHARE,
    **under("experts.network", _NETWORK),
    **under("experts.train", _TRAINING, epochs=5, learning_rate=2e-4),
    "gate.policy": Setting("crl", "The row of the comparison that `predict` follows."),
    "gate.threshold": Setting(0.1, "Th-pos, at which the CRL table is fitted.", between(0, 1)),
    "gate.budget": Setting(
        0.3,
        "The most to defer. Without a tolerance, its square may reach a third stage, and so on.",
        between(0, 1),
    ),
    "gate.tolerance": Setting(
        0.0,
        "The most accuracy to give up for speed, as a share of the photos: the run then picks its "
        "stages and their shares, within the budget. 0 spends the whole budget.",
        between(0, 1),
    ),
    "trials.count": Setting(30, "Trials to average over.", between(1, 10_000)),
    "trials.seed": Setting(0, "Of the trials' draws.", SEED),
    "trials.thresholds": Setting((0.1, 0.2, 0.3, 0.4), "Table 4's Th-pos.", each(between(0, 1))),
}


def _is_stage_name(name: str) -> bool:
    taken = {dotted.partition(".")[0] for dotted in _FIXED} - {BASE, EXPERTS}
    return name.isidentifier() and name not in taken and not hasattr(ConfigDict, name)


def _added(config: ConfigDict) -> list[str]:
    """The stages beyond the paper's two: those listed, and those set up but left out."""
    set_up = [
        name for name, part in config.items() if isinstance(part, ConfigDict) and "train" in part
    ]
    names = dict.fromkeys([*config.get("stages", ()), *set_up])
    return [name for name in names if name not in (BASE, EXPERTS) and _is_stage_name(name)]


def _declare(config: ConfigDict) -> Declared:
    declared = dict(_FIXED)
    for name in _added(config):  # By default, a head on a frozen pretrained trunk.
        frozen = {
            "backbone": "dinov2_small",
            "weights": "hub",
            "trained_blocks": 0,
            "anchors": ANCHORS,
        }
        declared |= under(name, _NETWORK | {"share": _SHARE}, **frozen, size=(0, 0), zoom=1.6)
        declared |= under(f"{name}.train", _TRAINING, epochs=0, batch_size=0)
    return declared


def add_stage(config: ConfigDict, name: str, **values: Any) -> ConfigDict:
    """Appends a stage to a config, and returns that stage's settings.

    Args:
        config: A preset's config, which is changed in place.
        name: What the stage is called in settings, tables and the run folder.
        values: Settings of its network, such as `backbone="timm/resnet50.a1_in1k"`.
    """
    config.stages = (*config.stages, name)
    with config.unlocked():
        config[name] = schema.defaults(config)[name]
    config[name].lock().update(values)
    return config[name]


def networks(config: ConfigDict) -> dict[str, str]:
    """Where each stage's network is set. Separate experts have none, being copies of the base."""
    return {
        name: "experts.network" if name == EXPERTS else name
        for name in config.stages
        if name != EXPERTS or config.experts.shared
    }


def network_of(config: ConfigDict, stage: str) -> ConfigDict:
    return config[networks(config).get(stage, BASE)]


def is_solved(config: ConfigDict, stage: str, photos: float = math.inf) -> bool:
    """Whether a stage with so many training photos is a kernel head on a frozen backbone."""
    network, training = network_of(config, stage), config[stage].train
    nothing_to_train = network.trained_blocks == training.epochs == 0
    return network.anchors > 0 and (nothing_to_train or photos < training.fewest_photos)


def _conflicts(config: ConfigDict) -> Iterator[str]:
    if EXPERTS in config.stages[2:] and not config.experts.shared:
        yield "Separate experts must follow the base. Reorder --config.stages, or share them."
    if EXPERTS in config.stages and not config.experts.shared and config.base.anchors:
        yield "Separate experts copy a base without a kernel head. Set --config.base.anchors=0."


def _is_frozen(network: ConfigDict) -> bool:
    """Whether some blocks are left untrained, which may take the backbone's depth to tell."""
    if network.trained_blocks <= 0:
        return network.trained_blocks == 0
    from cascade3wd import backbones  # It imports JAX, for which a refused flag should not wait.

    with contextlib.suppress(UserError):  # Training refuses an unknown backbone itself.
        backbone = backbones.resolve(network.backbone, "random").backbone
        return network.trained_blocks < backbones.Spec(backbone, (0, 0), classes=2).blocks
    return True


def _switched_off(config: ConfigDict) -> Reasons:
    own = networks(config)
    if EXPERTS not in own:
        unread = flatten(config.experts.network, "experts.network.")
        yield unread, "while experts.shared=false, since each expert is a copy of the base"
    for name in {EXPERTS, *_added(config)} - {*config.stages}:
        yield flatten(config[name], f"{name}."), f"while {name} is not among the stages"
    if len(config.stages) == 1:
        gating = ["gate.threshold", "gate.budget", "gate.tolerance", "trials.thresholds"]
        yield gating, "with one stage"
    for place in own.values():
        if config[place].backbone != "googlenet":
            shape = ("width", "small_stem", "auxiliary_heads")
            yield [f"{place}.{name}" for name in shape], "on any backbone but googlenet"
        if any(config[place].size):
            yield [f"{place}.zoom", f"{place}.max_side"], f"unless {place}.size=0,0"
    for stage in config.stages:
        place, training = own.get(stage, BASE), f"{stage}.train"
        if _is_frozen(config[place]):
            frozen = f"under a frozen trunk, so unless {place}.trained_blocks=-1"
            yield under(training, _AUGMENTATION), frozen
        if config[place].trained_blocks == 0:
            yield [f"{training}.backbone_rate"], f"while {place}.trained_blocks=0"
        if not config[place].anchors:
            yield [f"{training}.fewest_photos", f"{place}.names"], f"while {place}.anchors=0"
        if is_solved(config, stage):
            solved = f"while a kernel head answers, so unless {training}.epochs is above 0"
            yield under(training, _DESCENT).keys() - {f"{training}.epochs"}, solved


def _implied(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """What some settings bring with them, whatever the preset had."""
    implied: dict[str, Any] = {}
    for name, value in overrides.items():
        stage, (place, _, setting) = name.partition(".")[0], name.rpartition(".")
        if setting == "backbone" and "/" in str(value):  # A Hugging Face name.
            implied |= {f"{place}.weights": "hub", f"{place}.size": (0, 0)}
        if setting in ("trained_blocks", *_TRAINING):  # Who says how to train wants it done.
            implied[f"{stage}.train.fewest_photos"] = 0
    return implied


schema = Schema(_declare, _conflicts, _switched_off, _implied)
