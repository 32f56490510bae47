"""The cascade paper's experiment at the scale of ImageNet, for --data=tfds:imagenet2012."""

from ml_collections import ConfigDict

from cascade3wd.presets import cascade_paper


def get_config() -> ConfigDict:
    config = cascade_paper.get_config()
    # Published weights have seen the photos that the groups and the CRL table are fitted on.
    config.base.weights = "random"
    config.base.train.update(epochs=90, batch_size=1024, learning_rate=2e-3, warmup=0.05)
    config.experts.train.batch_size = 256
    config.groups.count = 135  # As many classes to a group as the paper's 37 in 5.
    return config
