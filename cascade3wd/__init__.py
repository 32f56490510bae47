"""A self-adaptive cascade of ConvNets, built on three-way decisions."""

from cascade3wd.classifier import load

__all__ = ["load"]
