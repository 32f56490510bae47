"""The default: MobileNetV3, then DINOv2, then SigLIP 2, each for what the last left in doubt."""

from ml_collections import ConfigDict

from cascade3wd.presets import cascade_small
from cascade3wd.settings import ANCHORS, add_stage

SIGLIP_2 = "google/siglip2-base-patch16-224@75de2d55ec2d0b4efc50b3e9ad70dba96a7b2fa2"


def get_config() -> ConfigDict:
    config = cascade_small.get_config()
    # On a small set, held-out answers for every training photo are worth more than fine-tuning.
    config.base.anchors = config.base.train.fewest_photos = ANCHORS
    config.experts.network.update(trained_blocks=0, anchors=ANCHORS)
    add_stage(config, "strong", backbone=SIGLIP_2, names=True)
    config.experts.share = config.strong.share = 0.15
    config.gate.update(budget=1.0, tolerance=0.004)
    return config
