"""A transformer of two narrow layers."""

import dataclasses

import cascade3wd
from cascade3wd.backbones.siglip import SigLIP


@cascade3wd.register_backbone("tiny_transformer")
@dataclasses.dataclass(frozen=True, kw_only=True)
class TinyTransformer(SigLIP):
    width: int = 64
    depth: int = 2
    heads: int = 2
    hidden: int = 64
    patch: int = 7
    grid: int = 4
    side: int = 28

    @classmethod
    def described_by(cls, config):
        return None
