"""Two small stages: MobileNetV3 takes easy photos, DINOv2 doubtful ones, a person the rest."""

from ml_collections import ConfigDict

from cascade3wd.presets import cascade_paper


def get_config() -> ConfigDict:
    config = cascade_paper.get_config()
    config.precision = "mixed"
    config.base.backbone = "mobilenet_v3"
    config.base.weights = "hub"
    config.base.trained_blocks = 3
    config.base.size = (0, 0)
    config.base.zoom = 1.6
    config.base.max_side = 196

    config.experts.shared = True
    config.experts.share = 0.4
    config.experts.network.backbone = "dinov2_small"
    config.experts.network.weights = "hub"
    config.experts.network.trained_blocks = 1
    config.experts.network.size = (0, 0)
    config.experts.network.zoom = 1.6
    config.experts.network.max_side = 154

    for training in (config.base.train, config.experts.train):
        training.epochs = 0
        training.batch_size = 0
        training.label_smoothing = 0.1
    config.base.train.learning_rate = 1.5e-3
    config.experts.train.learning_rate = 1e-3
    config.experts.train.backbone_rate = 0.15

    config.groups.count = 0
    config.groups.soft = True
    config.gate.policy = "cascade"
    config.review.max_error = 0.05
    return config
