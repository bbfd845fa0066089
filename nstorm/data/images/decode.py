"""Decode an image file to RGB pixels, identically for training and for prediction."""

import os
import sys
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image, ImageFile, ImageOps, UnidentifiedImageError

from nstorm.data.images.intensity import (
    IntensityProfile,
    IntensityScale,
    compute_profile,
    convert_to_uint8,
)
from nstorm.errors import InputError

FORMATS = ("JPEG", "PNG", "BMP", "GIF", "TIFF", "WEBP", "PPM", "JPEG2000", "AVIF")
"""An allowlist, because Pillow runs an interpreter on some other formats, such as EPS."""
RAW_SUFFIXES = {
    *(".3fr", ".arw", ".cr2", ".cr3", ".dcr", ".dng", ".erf", ".iiq", ".kdc", ".mef", ".mos"),
    *(".nef", ".nrw", ".orf", ".pef", ".raf", ".raw", ".rw2", ".sr2", ".srf", ".srw"),
}
"""Camera raw files. Many are TIFF containers, of which Pillow would decode only the preview."""
MAX_PIXELS = 250_000_000
_CHUNK_SIZE = 32
_SWAPPED_BYTE_ORDERS = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}

# Pillow's default limit is below the 200 megapixels of phone cameras.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS

type ImageSource = Path | BinaryIO


def decode_image(
    source: ImageSource, size: tuple[int, int], scale: IntensityScale | None = None
) -> np.ndarray:
    """Decode the first frame, apply EXIF orientation, composite over white and resize bilinearly.

    Args:
        source: A path, or a seekable binary stream.
        size: The output's height and width.
        scale: The scale for images with over 8 bits a channel. None is the type's nominal range.

    Returns:
        A uint8 array of shape (height, width, 3).

    Raises:
        InputError: If the file is unreadable, unsupported, damaged or over ``MAX_PIXELS``.
    """
    height, width = size
    with open_image(source) as image_file:
        image: Image.Image = image_file
        if _is_deep_grey(image_file) or (scale is not None and _is_deep_colour(image_file)):
            values = _read_deep_values(image_file, source)
            pixels = convert_to_uint8(values, scale)
            if image.mode == "RGBA":
                pixels[..., 3] = values[..., 3] >> 8
            image = Image.fromarray(pixels)
        else:
            image.draft(None, (2 * max(size),) * 2)
            ImageOps.exif_transpose(image, in_place=True)
        if image.has_transparency_data:
            background = Image.new("RGBA", image.size, "white")
            image = Image.alpha_composite(background, image.convert("RGBA"))
        return np.asarray(image.convert("RGB").resize((width, height), Image.Resampling.BILINEAR))


def read_intensity_profile(source: ImageSource) -> IntensityProfile | None:
    """Return an image's profile, or None, after reading only the header, for an 8-bit image.

    Raises:
        InputError: As ``decode_image`` does.
    """
    with open_image(source) as image:
        if not (_is_deep_grey(image) or _is_deep_colour(image)):
            return None
        values = _read_deep_values(image, source)
        return compute_profile(values[..., :3] if values.ndim == 3 else values)


@contextmanager
def open_image(source: ImageSource) -> Iterator[ImageFile.ImageFile]:
    """Read an image's header, and raise any failure here or in the block as ``InputError``."""
    Image.init()
    try:
        if isinstance(source, Path) and source.suffix.lower() in RAW_SUFFIXES:
            raise InputError("camera raw files are not supported; export them as TIFF or JPEG")
        with Image.open(source, formats=[name for name in FORMATS if name in Image.OPEN]) as image:
            if image.width * image.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield image
    except UnidentifiedImageError:
        raise InputError("not an image in a supported format") from None
    except Image.DecompressionBombError:
        raise InputError(f"the image exceeds the limit of {MAX_PIXELS:,} pixels") from None
    except Exception as error:  # Pillow's decoders raise many types for a damaged file.
        raise InputError(str(error) or type(error).__name__) from None


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I") or image.mode == "F"


def _is_deep_colour(image: ImageFile.ImageFile) -> bool:
    """Return whether ``image``, not yet loaded, is a PNG or TIFF with 16-bit colour channels."""
    is_candidate = image.format in ("PNG", "TIFF") and image.mode in ("RGB", "RGBA")
    return is_candidate and ";16" in str(image.tile[0].args)


def _read_deep_values(image: ImageFile.ImageFile, source: ImageSource) -> np.ndarray:
    """Return the upright pixels at full depth, with shape (H, W), (H, W, 3) or (H, W, 4)."""
    if _is_deep_grey(image):
        return _read_upright_pixels(image)
    # Pillow keeps only the high byte of a 16-bit colour sample. Decoding a second time with the
    # opposite byte order yields the low byte.
    if image.tile[0].args == "LA;16B":
        image.tile = [image.tile[0]._replace(args="RGBA")]
        return _read_upright_pixels(image).view(">u2")[..., [0, 0, 0, 1]]
    high_bytes = _read_upright_pixels(image)
    with open_image(source) as swapped_image:
        swapped_image.tile = [_swap_byte_order(tile) for tile in swapped_image.tile]
        return high_bytes.astype(np.uint16) << 8 | _read_upright_pixels(swapped_image)


def _swap_byte_order(tile: ImageFile._Tile) -> ImageFile._Tile:
    raw_mode, *options = tile.args if isinstance(tile.args, tuple) else (tile.args,)
    return tile._replace(args=(raw_mode[:-1] + _SWAPPED_BYTE_ORDERS[raw_mode[-1]], *options))


def _read_upright_pixels(image: Image.Image) -> np.ndarray:
    ImageOps.exif_transpose(image, in_place=True)
    return np.asarray(image)


def map_in_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> Iterator[R]:
    """Yield ``function(item)`` in order, computed in a thread pool with bounded prefetching."""
    worker_count = min(16, os.cpu_count() or 1)
    pending: deque[Future[list[R]]] = deque()
    with ThreadPoolExecutor(worker_count) as pool:
        for start in range(0, len(items), _CHUNK_SIZE):
            pending.append(pool.submit(list, map(function, items[start : start + _CHUNK_SIZE])))
            if len(pending) > 2 * worker_count:
                yield from pending.popleft().result()
        for future in pending:
            yield from future.result()
