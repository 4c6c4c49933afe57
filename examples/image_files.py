"""Reads one PNG or TIFF file as an image or as a mask."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import tifffile
from PIL import ExifTags, Image, ImageOps
from scans import DataError

SUFFIXES = (".png", ".tif", ".tiff")


class Stored(NamedTuple):
    """A file's `(H, W, channels)` numbers, and what they stand for."""

    pixels: np.ndarray
    palette: np.ndarray | None = None  # (indices, 3), if the pixels are indices into it
    white_is_zero: bool = False
    opaque: np.ndarray | None = None  # (H, W, 1) booleans, if the file has an alpha channel

    @property
    def has_range(self) -> bool:
        """Whether the file's type says which value is white."""
        return self.pixels.dtype.kind in "biu" and self.pixels.itemsize <= 2


def as_image(stored: Stored) -> np.ndarray:
    """Returns float32 `(H, W, channels)`; 8-bit and 16-bit files both come out in [0, 1]."""
    pixels = stored.pixels if stored.palette is None else stored.palette[stored.pixels[..., 0]]
    is_scaled = stored.has_range and pixels.dtype != bool
    image = pixels.astype("float32") / (np.iinfo(pixels.dtype).max if is_scaled else 1)
    return 1 - image if stored.white_is_zero else image


def as_mask(stored: Stored, path: Path) -> np.ndarray:
    """Returns the `(H, W)` whole numbers that the file stores: grey levels or palette indices."""
    if stored.white_is_zero:
        raise DataError(
            f"{path} is a white-is-zero TIFF, so it looks like the opposite of the ids that it "
            "stores; save it as black-is-zero, or as PNG"
        )
    pixels = stored.pixels
    if stored.opaque is not None and not stored.opaque.all():
        pixels = pixels * stored.opaque
        if stored.opaque.any() and not pixels.any():
            raise DataError(f"{path} is black on transparent, and both mean 0; paint it in white")
    if (pixels != pixels[..., :1]).any():
        raise DataError(f"{path} is a colour mask; save it with a palette, or as grey class ids")
    values = pixels[..., 0]
    if values.dtype.kind == "f" and (values % 1).any():
        raise DataError(f"{path} holds fractions; resize masks by nearest neighbour")
    return values.astype("uint8") if values.dtype == bool else values


def read_image(path: Path) -> np.ndarray:
    return as_image(read_stored(path))


def read_mask(path: Path) -> np.ndarray:
    return as_mask(read_stored(path), path)


def read_stored(path: Path) -> Stored:
    try:
        stored = _read_with_pillow(path) if path.suffix.lower() == ".png" else _read_tiff(path)
    except DataError:
        raise
    except Exception as error:  # Each decoder has its own exceptions for a damaged file.
        raise DataError(f"cannot read {path}: {error}") from error
    if not np.isfinite(stored.pixels).all():
        raise DataError(f"{path} holds NaN or infinite values")
    if stored.white_is_zero and not stored.has_range:
        raise DataError(f"{path} is a white-is-zero TIFF without a range; save it as black-is-zero")
    return stored._replace(pixels=np.atleast_3d(stored.pixels))


def _read_tiff(path: Path) -> Stored:
    """tifffile keeps the depth and channels that Pillow would lose."""
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise DataError(f"cannot read {path}: it holds no image")
        series, page = file.series[0], file.pages.first
        planes = [size for axis, size in zip(series.axes, series.shape, strict=True) if axis != "S"]
        if len(file.series) > 1 or (np.prod(planes[:-2]) > 1 and series.axes != "CYX"):
            raise DataError(f"{path} is a stack of images; save each slice as its own file")
        # tifffile itself marks every array of booleans as white-is-zero, and means nothing by it.
        is_own_booleans = series.dtype == bool and page.software.startswith("tifffile")
        white_is_zero = page.photometric == tifffile.PHOTOMETRIC.MINISWHITE and not is_own_booleans
        # tifffile leaves palettes unapplied, and needs another package for LZW and JPEG.
        if (
            page.photometric == tifffile.PHOTOMETRIC.PALETTE
            or page.compression not in tifffile.TIFF.DECOMPRESSORS
        ):
            stored = _read_with_pillow(path)
            # Pillow has inverted such files of up to 8 bits already.
            is_inverted = white_is_zero and stored.pixels.itemsize == 1
            pixels = ~stored.pixels if is_inverted else stored.pixels
            return stored._replace(pixels=pixels, white_is_zero=white_is_zero)
        pixels = np.moveaxis(series.asarray(), [series.axes.index(axis) for axis in "YX"], [0, 1])
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        # Writers mark any extra band as alpha, so only a constant one is safe to drop.
        if page.extrasamples and (pixels[..., -1] == pixels[0, 0, -1]).all():
            pixels = pixels[..., :-1]
        orientation = page.tags.valueof("Orientation", 1)
        return Stored(_upright(pixels, orientation), white_is_zero=white_is_zero)


def _upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Pillow turns a map of the pixels' places, since it cannot hold every depth and channel."""
    height, width, channels = pixels.shape
    places = Image.fromarray(np.arange(height * width, dtype="int32").reshape(height, width))
    places.getexif()[ExifTags.Base.Orientation] = int(orientation)
    return pixels.reshape(-1, channels)[np.asarray(ImageOps.exif_transpose(places))]


def _read_with_pillow(path: Path) -> Stored:
    # Given a path, Pillow maps a raw TIFF into memory with the sides that it has once turned.
    with path.open("rb") as stream, Image.open(stream) as file:
        pixels = np.asarray(ImageOps.exif_transpose(file))
        if file.mode == "P":
            colours = np.array(file.getpalette("RGB"), "uint8").reshape(-1, 3)
            return Stored(pixels, np.pad(colours, [(0, 256 - len(colours)), (0, 0)]))
        if file.mode in ("LA", "RGBA"):
            alpha = pixels[..., -1:]
            return Stored(pixels[..., :-1], opaque=alpha > alpha.max() // 2)
        return Stored(pixels)
