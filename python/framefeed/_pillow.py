"""Pillow images as sources. Imported on first use, so that Pillow stays optional."""

import struct
from contextlib import suppress

import numpy as np
from PIL import ExifTags, Image

from framefeed._signals import is_from_signal_handler
from framefeed.errors import MediaError, OutOfMemoryError

_STRAIGHT_ALPHA_MODES = {"La": "LA", "RGBa": "RGBA"}


class StoredPixels:
    """A source for the stored pixels of `image`, ignoring its EXIF orientation."""

    def __init__(self, image: Image.Image) -> None:
        self.image, self.size, self.getbands = image, image.size, image.getbands


def get_pixels(image: Image.Image | StoredPixels) -> tuple[object, int]:
    """Returns the pixels of `image` and the EXIF orientation to apply to them.

    The pixels are a channels-last uint8 array, or Pillow's own memory as
    (Arrow capsule, height, width, channels), with four bytes per pixel.
    """
    try:
        if isinstance(image, StoredPixels):
            image.image.load()
            return _export_pixels(image.image), 1
        image.load()
        return _export_pixels(image), _read_orientation(image)
    except Exception as error:  # Pillow's plug-ins raise many classes, also for a closed file.
        if is_from_signal_handler(error):
            raise
        if isinstance(error, MemoryError):
            raise OutOfMemoryError("Pillow ran out of memory") from error
        raise MediaError(f"Pillow cannot read the image: {error!r}") from error


def _export_pixels(image: Image.Image) -> object:
    color_key = image.info.get("transparency")
    if image.mode.startswith("I;16"):
        samples = np.asarray(image)
        alpha = [] if color_key is None else [np.where(samples == color_key, 0, 255)]
        return np.dstack([samples >> 8, *alpha]).astype(np.uint8)
    if image.mode in _STRAIGHT_ALPHA_MODES:
        image = image.convert(_STRAIGHT_ALPHA_MODES[image.mode])
    elif image.mode not in ("L", "LA", "RGB", "RGBA") or color_key is not None:
        image = image.convert("RGBA" if image.has_transparency_data else "RGB")
    # Pillow exports only unpadded memory that it owns, and rejects an image in several blocks.
    is_unpadded = Image.core.get_alignment() == 1  # type: ignore[attr-defined]
    is_exportable = is_unpadded and not image.readonly and min(image.size) > 0
    if is_exportable and image.mode in ("RGB", "RGBA") and hasattr(image, "__arrow_c_array__"):
        with suppress(ValueError):
            return image.__arrow_c_array__()[1], image.height, image.width, len(image.mode)
    return np.asarray(image)


def _read_orientation(image: Image.Image) -> int:
    if "exif" in image.info:
        # As in a file, unreadable EXIF is ignored.
        with suppress(SyntaxError, ValueError, struct.error):
            value = image.getexif().get(ExifTags.Base.Orientation)
            if isinstance(value, int) and 1 <= value <= 8:
                return value
    return 1
