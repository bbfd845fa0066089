import struct
import zlib
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from nstorm import InputError
from nstorm.data.images import decode
from nstorm.data.images.decode import decode_image, read_intensity_profile
from nstorm.data.images.intensity import IntensityScale

TEN_BIT_SCALE = IntensityScale((0.0, 1020.0), (0.0, 255.0))


def write_16_bit_png(path, values):
    """Pillow cannot write 16-bit colour."""
    height, width, channel_count = values.shape
    colour_type = {2: 4, 3: 2, 4: 6}[channel_count]
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", width, height, 16, colour_type, 0, 0, 0),
        b"IDAT" + zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values)),
        b"IEND",
    ]
    content = b"".join(
        struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
        for chunk in chunks
    )
    Path(path).write_bytes(b"\x89PNG\r\n\x1a\n" + content)


def write_16_bit_tiff(path, values, *, compressed):
    height, width, channel_count = values.shape
    strip = values.astype("<u2").tobytes()
    strip = zlib.compress(strip) if compressed else strip
    tags = {256: width, 257: height, 258: 16, 259: 8 if compressed else 1, 262: 2, 273: 8}
    tags |= {277: channel_count, 278: height, 279: len(strip)}
    entries = b"".join(struct.pack("<HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    header = b"II*\0" + struct.pack("<I", 8 + len(strip))
    Path(path).write_bytes(header + strip + struct.pack("<H", len(tags)) + entries + bytes(4))


@pytest.mark.parametrize(
    ("name", "image", "expected_colour"),
    [
        ("grey.png", Image.new("L", (5, 9), 100), (100, 100, 100)),
        ("16bit.png", Image.fromarray(np.full((5, 9), 257 * 100, np.uint16)), (100, 100, 100)),
        ("16bit.tif", Image.fromarray(np.full((5, 9), 257 * 100, np.uint16)), (100, 100, 100)),
        ("transparent.png", Image.new("RGBA", (5, 9), (9, 9, 9, 0)), (255, 255, 255)),
        ("cmyk.jpg", Image.new("CMYK", (50, 90), (255, 0, 0, 0)), (0, 255, 255)),
        ("palette.gif", Image.new("RGB", (5, 9), (255, 0, 0)), (255, 0, 0)),
    ],
)
def test_colour_modes_convert_to_rgb(name, image, expected_colour):
    image.save(name)
    assert np.abs(decode_image(Path(name), (4, 4)) - np.array(expected_colour)).max() <= 1


@pytest.mark.parametrize(("dtype", "white"), [(np.uint8, 255), (np.uint16, 65535)])
def test_exif_orientation_is_applied(dtype, white):
    upright = np.zeros((8, 4), dtype)
    upright[:4] = white
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(upright)).save("rotated.png", exif=exif)
    assert (decode_image(Path("rotated.png"), (8, 4))[..., 0] == 255 * (upright > 0)).all()


@pytest.mark.parametrize("encoding", ["rgb", "rgba", "grey_alpha", "tiff", "compressed_tiff"])
def test_16_bit_colour_keeps_low_bytes(encoding):
    expected = np.random.default_rng(0).integers(0, 256, (5, 6, 3))
    opaque = np.full((5, 6, 1), 65535)
    if encoding == "grey_alpha":
        expected[..., 1:] = expected[..., :1]
        write_16_bit_png("image", np.dstack([4 * expected[..., :1], opaque]))
    elif encoding == "rgba":
        write_16_bit_png("image", np.dstack([4 * expected, opaque]))
    elif encoding == "rgb":
        write_16_bit_png("image", 4 * expected)
    else:
        write_16_bit_tiff("image", 4 * expected, compressed=encoding == "compressed_tiff")
    assert read_intensity_profile(Path("image")).quantiles[-1] == 4 * expected.max()
    with Path("image").open("rb") as stream:
        assert (decode_image(stream, (5, 6), TEN_BIT_SCALE) == expected).all()


@pytest.mark.filterwarnings("error")
def test_200_megapixel_jpeg_is_read():
    Image.new("L", (16320, 12240), 90).save("large.jpg")
    assert (decode_image(Path("large.jpg"), (4, 4)) == 90).all()


def test_image_over_pixel_limit_names_the_limit(monkeypatch):
    monkeypatch.setattr(decode, "MAX_PIXELS", 99)
    Image.new("L", (10, 10)).save("large.png")
    with pytest.raises(InputError, match="limit of 99 pixels"):
        decode_image(Path("large.png"), (4, 4))
