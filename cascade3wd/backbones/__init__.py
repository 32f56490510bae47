"""The backbones, behind one interface: a frozen trunk, a trained top and a head."""

from cascade3wd.backbones.family import Backbone, family_name, input_size
from cascade3wd.backbones.layers import DEVICES, Block, Mode, with_fast_products
from cascade3wd.backbones.network import (
    Outputs,
    Spec,
    Top,
    Trunk,
    Variables,
    Weights,
    multiply_adds,
    outline,
    random_weights,
)
from cascade3wd.backbones.sources import Source, resolve, starting_weights
from cascade3wd.backbones.text import text_tower

__all__ = [
    "DEVICES",
    "Backbone",
    "Block",
    "Mode",
    "Outputs",
    "Source",
    "Spec",
    "Top",
    "Trunk",
    "Variables",
    "Weights",
    "family_name",
    "input_size",
    "multiply_adds",
    "outline",
    "random_weights",
    "resolve",
    "starting_weights",
    "text_tower",
    "with_fast_products",
]
