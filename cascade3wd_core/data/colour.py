"""From any of Pillow's modes to 8-bit sRGB on white, pixel by pixel."""

import functools
import io
import itertools
import math
from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageCms

# The value of white, by the brightest value allowed with it: highlights and sharpening overshoot.
_WHITES = {16: 1, 2**9: 2**8 - 1, 2**17: 2**16 - 1, 2**31: 2**31 - 1, math.inf: 2**32 - 1}


def white_level(image: Image.Image, parts: Iterable[Image.Image]) -> int:
    """The value that means white. 32-bit files do not state it, so their `parts` must tell."""
    if image.mode not in ("I", "F") or (image.format, image.mode) == ("PPM", "I"):
        return 2**16 - 1 if image.mode.startswith("I") else 255
    peak = max(values[np.isfinite(values)].max(initial=0).item() for values in map(_values, parts))
    return next(white for limit, white in _WHITES.items() if peak <= limit)


def to_srgb(image: Image.Image, white: int) -> Image.Image:
    profile = image.info.get("icc_profile")
    if image.mode.startswith("I") or image.mode == "F":
        image = _to_eight_bits(image, white)
    alpha = None
    if image.has_transparency_data:
        image = image.convert("RGBA")
        alpha = image.getchannel("A")
    if image.mode not in ("RGB", "CMYK", "L"):
        image = image.convert("RGB")
    if isinstance(profile, bytes) and (transform := _transform(profile, image.mode)):
        image = transform.apply(image)
    if image.mode != "RGB":
        image = image.convert("RGB")
    if alpha:
        image = Image.composite(image, Image.new("RGB", image.size, "white"), alpha)
    return image


def _values(image: Image.Image) -> np.ndarray:
    values = np.asarray(image)
    wrapped = image.mode == "I" and values.min() < -(2**16)  # Pillow has no unsigned 32-bit mode.
    return values.view(np.uint32) if wrapped else values


def _to_eight_bits(image: Image.Image, white: int) -> Image.Image:
    """Scales deep grey down, where Pillow's `convert` would clip it to white."""
    values = _values(image)
    scaled = np.nan_to_num(values * np.float32(255 if white == 1 else 256 / (white + 1)))
    grey = scaled.clip(0, 255).astype(np.uint8)
    if "transparency" in image.info:
        grey[values == image.info["transparency"]] = 255
    return Image.fromarray(grey)


@functools.lru_cache(maxsize=32)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        # Without its one-pixel cache, a transform can be shared between threads.
        srgb, flags = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
        transform = ImageCms.buildTransform(source, srgb, mode, "RGB", flags=flags)
        # A profile that says it is sRGB, and proves it, would add only time and rounding.
        claimed = "sRGB" in ImageCms.getProfileDescription(source)
        return None if claimed and _changes_nothing(transform, mode) else transform
    except OSError, ImageCms.PyCMSError:
        return None  # Viewers ignore a profile that is damaged or made for another mode.


def _changes_nothing(transform: ImageCms.ImageCmsTransform, mode: str) -> bool:
    """Whether it moves a grid of colours by less than one level on average."""
    grid = np.array([[*itertools.product(range(0, 256, 17), repeat=3)]], np.uint8)
    probe = Image.fromarray(grid).convert(mode)
    before, after = (np.asarray(one, int) for one in (probe.convert("RGB"), transform.apply(probe)))
    return bool(np.abs(after - before).mean() < 1)
