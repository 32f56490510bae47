"""What a report is made of, besides tables and charts."""

import base64
import io
from typing import NamedTuple

from PIL import Image

from cascade3wd_core.data.dataset import Dataset
from cascade3wd_core.report.charts import Chart
from cascade3wd_core.tables import Table

THUMBNAIL_SIDE = 128


class Thumbnail(NamedTuple):
    uri: str
    caption: str
    path: str


class Gallery(NamedTuple):
    title: str
    photos: list[Thumbnail]


class Section(NamedTuple):
    title: str
    text: str
    parts: list[Table | Chart | Gallery]


def data_uri(media_type: str, content: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def thumbnail(dataset: Dataset, row: int, caption: str) -> Thumbnail:
    """The image as the model saw it."""
    return picture(Image.fromarray(dataset.pixels.arrays[0][row]), caption, dataset.names[row])


def picture(image: Image.Image, caption: str, path: str) -> Thumbnail:
    image, jpeg = image.copy(), io.BytesIO()
    image.thumbnail((THUMBNAIL_SIDE, THUMBNAIL_SIDE))
    image.save(jpeg, "JPEG", quality=85)
    return Thumbnail(data_uri("image/jpeg", jpeg.getvalue()), caption, path)
