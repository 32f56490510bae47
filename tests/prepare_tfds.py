"""Prepares the TFDS data set `shop_photos` from a folder of classes, without any network."""

import sys
from pathlib import Path

import tensorflow_datasets as tfds


class ShopPhotos(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")

    def _info(self):
        label = tfds.features.ClassLabel(
            names=sorted((p.name for p in Path(sys.argv[1]).iterdir()), reverse=True)
        )
        features = tfds.features.FeaturesDict({"image": tfds.features.Image(), "label": label})
        return tfds.core.DatasetInfo(
            builder=self, features=features, supervised_keys=("image", "label")
        )

    def _split_generators(self, _):
        return {"train": self._generate_examples()}

    def _generate_examples(self):
        for index, path in enumerate(sorted(Path(sys.argv[1]).glob("*/*.png"))):
            yield index, {"image": path, "label": path.parent.name}


if __name__ == "__main__":
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    ShopPhotos(file_format="array_record").download_and_prepare(
        download_config=tfds.download.DownloadConfig(try_download_gcs=False)
    )
