"""The paper's experiment from pretrained Inception-v3, sized for two CPU cores."""

from ml_collections import ConfigDict

from cascade3wd.presets import cascade_paper


def get_config() -> ConfigDict:
    config = cascade_paper.get_config()
    config.base.update(backbone="inception_v3", weights="hub", size=(75, 75), trained_blocks=3)
    config.base.train.update(epochs=1, batch_size=64)
    config.experts.train.update(epochs=1, batch_size=64)
    return config
