"""Prepares three TFDS data sets from a folder of classes, without any network."""

import sys
from pathlib import Path

import tensorflow_datasets as tfds

PHOTOS, NAMES = [], []


class Photos(tfds.core.GeneratorBasedBuilder, skip_registration=True):
    VERSION = tfds.core.Version("1.0.0")
    keys = ("image", "label")

    def _info(self):
        features = tfds.features.FeaturesDict(self.features())
        return tfds.core.DatasetInfo(builder=self, features=features, supervised_keys=self.keys)

    def features(self):
        return {"image": tfds.features.Image(), "label": tfds.features.ClassLabel(names=NAMES)}

    def _split_generators(self, _):
        return {"train": self._generate_examples(PHOTOS)}

    def _generate_examples(self, paths, **changed):
        for index, path in enumerate(paths):
            yield index, self.example(path) | changed

    def example(self, path):
        return {"image": path, "label": path.parent.name}


class ShopPhotos(Photos):
    pass


class Imagenet2012(Photos):
    """As the real one, it has file names, and keeps its test labels secret."""

    def features(self):
        return super().features() | {"file_name": tfds.features.Text()}

    def example(self, path):
        return super().example(path) | {"file_name": path.name}

    def _split_generators(self, _):
        return {
            "train": self._generate_examples(PHOTOS[::2] + PHOTOS[1::8] + PHOTOS[5::8]),
            "validation": self._generate_examples(PHOTOS[3::8]),
            "test": self._generate_examples(PHOTOS[7::8], label=-1),
        }


class Unsupervised(Photos):
    keys = None

    def features(self):
        kind, size = (tfds.features.ClassLabel(names=n) for n in (NAMES, ["small", "large"]))
        about = {"kind": kind, "size": size, "sku": tfds.features.Text()}
        return {"photo": tfds.features.Image(), "about": about}

    def example(self, path):
        about = {"kind": path.parent.name, "size": int(path.stem) % 2, "sku": path.stem}
        return {"photo": path, "about": about}


if __name__ == "__main__":
    PHOTOS += sorted(Path(sys.argv[1]).glob("*/*.png"))
    NAMES += sorted({path.parent.name for path in PHOTOS}, reverse=True)
    tfds.core.utils.gcs_utils._is_gcs_disabled = True
    for builder in (ShopPhotos, Imagenet2012, Unsupervised):
        builder(file_format="array_record").download_and_prepare(
            download_config=tfds.download.DownloadConfig(try_download_gcs=False)
        )
