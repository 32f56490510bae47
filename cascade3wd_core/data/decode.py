"""The one path from a photo to pixels: what a viewer shows, with transparency on white."""

import contextlib
import io
import math
import os
import re
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, PngImagePlugin, UnidentifiedImageError

from cascade3wd_core.data import colour, jpeg, prefetch
from cascade3wd_core.errors import UserError
from cascade3wd_core.store import buckets, files

MAX_PIXELS = 250_000_000
HUGE_PIXELS = 64_000_000  # Larger images are read one at a time, and reduced as they are.
REDUCED_PIXELS = 16_000_000
STRIP_PIXELS = 1_000_000
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "TIFF", "GIF", "PPM", "JPEG2000")
OUT_OF_MEMORY = "too large for the memory that is free"  # The one reason that may pass.

_TURNS = {  # By EXIF orientation.
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_huge_image_lock = threading.Lock()

pillow_heif.register_heif_opener(thumbnails=False)
# Pillow's guard sits below a 200-megapixel phone photo; `_open` applies ours.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", f".*limit of {MAX_PIXELS} ", Image.DecompressionBombWarning)
# An editor's history of a PNG can run to many times Pillow's limit of one megabyte.
PngImagePlugin.MAX_TEXT_CHUNK = PngImagePlugin.MAX_TEXT_MEMORY = 128 << 20
# These name no file, and concern tags that we have no use for.
warnings.filterwarnings("ignore", "Metadata Warning|.*corrupt EXIF", module="PIL")

Size = tuple[int, int]  # Height and width.
Photo = str | os.PathLike[str] | bytes | np.ndarray | Image.Image


class Shown(NamedTuple):
    image: Image.Image  # Upright, in RGB.
    area: int  # Of the file's image, which may be larger.


def shown(photo: Photo, side: int | None) -> Shown:
    """The photo as a viewer shows it.

    A JPEG may come at a fraction of its size, but no less than `side` either way. An image that
    is still above `HUGE_PIXELS` is reduced to about `REDUCED_PIXELS`, whatever `side` is.
    """
    image = _open(photo := fetched(photo))
    area, is_file = _area(image), not isinstance(photo, np.ndarray | Image.Image)
    if side and is_file:
        # A JPEG decodes several times faster at 1/2 to 1/8 of its size. The square request holds
        # whichever way the photo is rotated.
        image.draft(None, (side, side))
    try:
        with _room_for(image, close=is_file):
            return Shown(_as_shown(image), area)
    except OSError:
        if image.format == "JPEG" and isinstance(photo, str | os.PathLike | bytes):
            content = photo if isinstance(photo, bytes) else Path(photo).read_bytes()
            if whole := jpeg.completed(content, len(image.getbands()), _full_digest):
                return shown(whole, side)
        raise


def fetched(photo: Photo) -> Photo:
    """The content of a photo in a bucket. Any other stays as it is."""
    return buckets.read(photo) if buckets.holds(photo) else photo


def draft_side(sizes: Sequence[Size]) -> int:
    """The side that `shown` must keep for these sizes to lose no visible detail."""
    return 2 * max(map(max, sizes))


def resized(image: Image.Image, size: Size) -> np.ndarray:
    height, width = size
    return np.asarray(image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3.0))


def decode(photo: Photo, sizes: Sequence[Size]) -> list[np.ndarray]:
    """The photo as uint8 RGB, at each size."""
    image = shown(photo, draft_side(sizes)).image
    return [resized(image, size) for size in sizes]


def attempt(photo: Photo, sizes: Sequence[Size]) -> list[np.ndarray] | str:
    """The decoded photo, or why it cannot be read."""
    return guarded(decode, photo, sizes)


def batch(photos: Iterable[Photo], size: Size) -> np.ndarray:
    """The photos as one array. One that cannot be read is an error."""

    def read(photo: Photo) -> np.ndarray:
        if isinstance(pixels := attempt(photo, [size]), str):
            name = "an array" if isinstance(photo, np.ndarray | bytes) else photo
            raise UserError(f"Cannot read {name}: {pixels}.")
        return pixels[0]

    return np.array([*prefetch.threaded(read, photos)], np.uint8).reshape(-1, *size, 3)


def guarded[Result](function: Callable[..., Result], *arguments: Any) -> Result | str:
    """What a function that reads one photo returns, or why it failed."""
    try:
        return function(*arguments)
    except buckets.Unreachable:
        raise
    except UnidentifiedImageError:
        return "empty, or not an image"
    except Image.DecompressionBombError:
        return f"above the limit of {MAX_PIXELS // 10**6} megapixels"
    except MemoryError:
        return OUT_OF_MEMORY
    except Exception as error:  # Decoders raise errors of every type on a damaged file.
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        starved = re.search("out of memory|cannot allocate|bad_alloc", reason, re.IGNORECASE)
        return OUT_OF_MEMORY if starved else reason


def shown_size(photo: Photo) -> Size | None:
    """A photo's upright size from its header, or None if it is not a readable image."""

    def measure() -> Size:
        image = _open(fetched(photo))
        # A PNG's EXIF may lie behind its pixels, so Pillow loads them.
        with _room_for(image, close=image is not photo):
            turned = _orientation(image) in (5, 6, 7, 8)
        sideways = turned and image.format != "TIFF"  # Pillow gives a TIFF's size upright already.
        return (image.width, image.height) if sideways else (image.height, image.width)

    return None if isinstance(size := guarded(measure), str) else size


def is_one_image(array: np.ndarray) -> bool:
    """Tells [height, width] and [height, width, channels] from a batch of either."""
    return array.ndim == 2 or (array.ndim == 3 and array.shape[-1] <= 4)


def _open(photo: Photo) -> Image.Image:
    if isinstance(photo, Image.Image):
        return photo
    if isinstance(photo, np.ndarray):
        if photo.dtype != np.uint8 or not is_one_image(photo) or not photo.size:
            raise ValueError(
                "an array must be uint8 of shape [height, width] or [height, width, channels], "
                f"not {photo.dtype} of shape {list(photo.shape)}"
            )
        return Image.fromarray(photo[..., 0] if photo.shape[2:] == (1,) else photo)

    def file() -> io.BytesIO | Path:
        return io.BytesIO(photo) if isinstance(photo, bytes) else Path(photo)

    try:
        image = Image.open(file(), "r", FORMATS)
    except UnidentifiedImageError as refusal:
        try:
            image = jpeg.WithoutResolution(file())
        except SyntaxError:
            raise refusal from None
    if _area(image) > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


def _area(image: Image.Image) -> int:
    return image.width * image.height


def _full_digest(photo: Photo) -> str:
    return files.fingerprint(shown(photo, None).image.tobytes())


@contextlib.contextmanager
def _room_for(image: Image.Image, *, close: bool) -> Iterator[None]:
    """Makes a huge image wait its turn, and frees it before the next one's."""
    with contextlib.ExitStack() as stack:
        if _area(image) > HUGE_PIXELS:
            stack.enter_context(_huge_image_lock)
            if close:
                stack.callback(image.close)
        yield


def _orientation(image: Image.Image) -> Any:
    try:
        return image.getexif().get(ExifTags.Base.Orientation)
    except MemoryError:
        raise
    except Exception:  # Viewers ignore EXIF that they cannot parse.
        return None


def _as_shown(image: Image.Image) -> Image.Image:
    image.load()  # This turns a TIFF upright, and drops its orientation.
    turn = _TURNS.get(_orientation(image))
    if _area(image) > HUGE_PIXELS:
        image = _reduced_to_srgb(image)
    else:
        image = colour.to_srgb(image, colour.white_level(image, [image]))
    if turn is not None:
        # Pillow's `exif_transpose` also writes every tag back, and fails on a mistyped one.
        image = image.transpose(turn)
        image.info.clear()  # Or it would be turned again, if read again.
    return image


def _reduced_to_srgb(image: Image.Image) -> Image.Image:
    """Works strip by strip, since each conversion of the whole would take as much memory again."""
    factor = math.ceil(math.sqrt(_area(image) / REDUCED_PIXELS))
    rows = factor * math.ceil(STRIP_PIXELS / image.width / factor)
    tops = range(0, image.height, rows)

    def strip(top: int) -> Image.Image:
        return image.crop((0, top, image.width, min(top + rows, image.height)))

    white = colour.white_level(image, map(strip, tops))
    result = Image.new("RGB", (math.ceil(image.width / factor), math.ceil(image.height / factor)))
    for top in tops:
        result.paste(colour.to_srgb(strip(top), white).reduce(factor), (0, top // factor))
    return result
