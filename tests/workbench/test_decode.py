import io
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from tests.helpers import ROOT
from workbench.data import decode

FORMATS = ROOT.parent / "shared/data/formats"
needs_formats = pytest.mark.skipif(not FORMATS.exists(), reason="../shared/data/formats is absent")
SIZE = (32, 48)
PICTURE = (
    np.uint8([[(200, 30, 30), (30, 200, 30)], [(30, 30, 200), (128, 128, 128)]])
    .repeat(16, 0)
    .repeat(24, 1)
)


def saved(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def pixels(photo, size=SIZE):
    return decode.decode(photo, [size]).pixels[0].astype(int)


@pytest.mark.parametrize(
    ("format", "mode", "options"),
    [
        *[(format, "RGB", {}) for format in ("PNG", "BMP", "TIFF")],
        *[(format, "RGB", {"quality": 95}) for format in ("JPEG", "WEBP", "AVIF", "HEIF")],
        ("JPEG", "RGB", {"progressive": True, "quality": 95}),
        ("JPEG", "CMYK", {"quality": 95}),
        ("TIFF", "CMYK", {}),
        ("PNG", "P", {}),
        ("GIF", "P", {}),
    ],
)
def test_every_format_gives_the_picture(format, mode, options):
    image = Image.fromarray(PICTURE).convert(mode, palette=Image.Palette.ADAPTIVE)
    assert np.abs(pixels(saved(image, format, **options)) - PICTURE).mean() < 4


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "AVIF", "HEIF"])
def test_exif_rotation_is_applied_once(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    content = (
        saved(Image.fromarray(np.rot90(PICTURE)), format, exif=exif.tobytes(), quality=95)
        if format != "TIFF"
        else saved(Image.fromarray(np.rot90(PICTURE)), format, exif=exif)
    )
    assert np.abs(pixels(content) - PICTURE).mean() < 4
    assert decode.shown_size(content) == SIZE


@pytest.mark.parametrize(
    ("format", "mode"),
    [("PNG", "RGBA"), ("PNG", "LA"), ("WEBP", "RGBA"), ("GIF", "RGBA"), ("TIFF", "RGBA")],
)
def test_transparency_is_white(format, mode):
    array = np.zeros((*SIZE, 4), np.uint8)
    array[:, 24:, 3] = 255
    result = pixels(saved(Image.fromarray(array).convert(mode), format, lossless=True))
    assert (result[:, :24] == 255).all() and (result[:, 24:] == 0).all()


@pytest.mark.parametrize("format", ["PNG", "TIFF"])
def test_grey_of_8_and_16_bits_agree(format):
    grey = PICTURE[..., 0]
    for array in (grey, grey.astype(np.uint16) * 257):
        assert (pixels(saved(Image.fromarray(array), format)) == grey[..., None]).all()


def test_a_colour_profile_is_applied():
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = profile.replace(b"rXYZ", b"????").replace(b"gXYZ", b"rXYZ").replace(b"????", b"gXYZ")
    swapped = swapped.replace("sRGB".encode("utf-16-be"), "GRB ".encode("utf-16-be"))
    content = saved(Image.fromarray(PICTURE[..., [1, 0, 2]]), "PNG", icc_profile=swapped)
    assert np.abs(pixels(content) - PICTURE).max() <= 2


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_huge_image_is_refused_from_its_header():
    content = bytearray(saved(Image.new("L", (1, 1)), "PNG"))
    for side in (16_000, 60_000):
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        assert decode.attempt(bytes(content), [SIZE]) == "above the limit of 250 megapixels"


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "BMP", "TIFF", "GIF"])
def test_a_file_cut_anywhere_gives_a_reason(format):
    noise = np.random.default_rng(0).integers(0, 256, (*SIZE, 3), np.uint8)
    content = saved(Image.fromarray(noise), format)
    for length in np.linspace(0, 0.9 * len(content), 25).astype(int):
        reason = decode.attempt(content[:length], [SIZE])
        assert isinstance(reason, str) and reason


def test_an_array_of_floats_is_not_guessed_at():
    assert "must be uint8" in decode.attempt(PICTURE / 255, [SIZE])


@needs_formats
def test_files_from_other_programs_match_their_references():
    pairs = [(p, p.with_suffix(".png")) for p in FORMATS.glob("jpeg/*.jpg")]
    pairs += [
        (p.with_name(p.name.replace(".expected", "")), p)
        for p in FORMATS.glob("png/*.expected.png")
    ]
    pairs += [(p, p.with_name(p.name.split(".")[0] + ".png")) for p in FORMATS.glob("webp/*.webp")]
    pairs += [(p, FORMATS / "exif/Landscape_1.jpg") for p in FORMATS.glob("exif/*.jpg")]
    differences = {}
    for path, reference in pairs:
        size = np.minimum(decode.shown_size(reference), 200).tolist()
        differences[path.name] = np.abs(pixels(path, size) - pixels(reference, size)).mean()
    assert len(differences) > 20
    assert not {name: value for name, value in differences.items() if value > 5}
