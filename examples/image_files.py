"""Reads one PNG or TIFF file as an image or as a mask."""

from pathlib import Path

import numpy as np
import tifffile
from PIL import Image
from scans import DataError

SUFFIXES = (".png", ".tif", ".tiff")


def read_image(path: Path) -> np.ndarray:
    """Returns float32 `(H, W, channels)`; 8-bit and 16-bit files both come out in [0, 1]."""
    pixels = _read(path, palette_as_ids=False)
    short_integers = pixels.dtype.kind in "iu" and pixels.itemsize <= 2
    return pixels.astype("float32") / (np.iinfo(pixels.dtype).max if short_integers else 1)


def read_mask(path: Path) -> np.ndarray:
    """Returns the `(H, W)` whole numbers that the file stores: grey levels or palette indices."""
    pixels = _read(path, palette_as_ids=True)
    if (pixels != pixels[..., :1]).any():
        raise DataError(f"{path} is a colour mask; save it with a palette, or as grey class ids")
    values = pixels[..., 0]
    if values.dtype.kind == "f" and (values % 1).any():
        raise DataError(f"{path} holds fractions; resize masks by nearest neighbour")
    return values.astype("uint8") if values.dtype == bool else values


def _read(path: Path, *, palette_as_ids: bool) -> np.ndarray:
    try:
        pixels = None if path.suffix.lower() == ".png" else _read_with_tifffile(path)
        if pixels is None:
            pixels = _read_with_pillow(path, palette_as_ids=palette_as_ids)
    except DataError:
        raise
    except Exception as error:  # Each decoder has its own exceptions for a damaged file.
        raise DataError(f"cannot read {path}: {error}") from error
    if not np.isfinite(pixels).all():
        raise DataError(f"{path} holds NaN or infinite values")
    return np.atleast_3d(pixels)


def _read_with_tifffile(path: Path) -> np.ndarray | None:
    """Keeps the depth and channels that Pillow would lose; None if the file needs Pillow."""
    with tifffile.TiffFile(path) as file:
        if not file.series:
            raise DataError(f"cannot read {path}: it holds no image")
        series, page = file.series[0], file.pages.first
        planes = [size for axis, size in zip(series.axes, series.shape, strict=True) if axis != "S"]
        if len(file.series) > 1 or (np.prod(planes[:-2]) > 1 and series.axes != "CYX"):
            raise DataError(f"{path} is a stack of images; save each slice as its own file")
        # tifffile leaves palettes unapplied, and needs another package for LZW and JPEG.
        if (
            page.photometric == tifffile.PHOTOMETRIC.PALETTE
            or page.compression not in tifffile.TIFF.DECOMPRESSORS
        ):
            return None
        pixels = np.moveaxis(series.asarray(), [series.axes.index(axis) for axis in "YX"], [0, 1])
        pixels = pixels.reshape(*pixels.shape[:2], -1)
        # Writers mark any extra band as alpha, so only a constant one is safe to drop.
        if page.extrasamples and (pixels[..., -1] == pixels[0, 0, -1]).all():
            return pixels[..., :-1]
        return pixels


def _read_with_pillow(path: Path, *, palette_as_ids: bool) -> np.ndarray:
    with Image.open(path) as file:
        if file.mode == "P" and not palette_as_ids:
            return np.asarray(file.convert("RGBA"))[..., :3]
        pixels = np.asarray(file)
        return pixels[..., :-1] if file.mode in ("LA", "RGBA") else pixels
