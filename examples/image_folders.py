"""Pairs a folder of images with a folder of masks, and turns mask values into class ids."""

import re
from pathlib import Path

import numpy as np
from image_files import SUFFIXES, as_image, read_stored
from mask_classes import class_values, mask_values
from scans import VOID, DataError, Scan

# Resampling may overshoot 1, but not this far.
BRIGHTEST = 2


def load_folders(
    image_folder: Path, mask_folder: Path, void: int | None = None
) -> tuple[list[Scan], list[str]]:
    """Returns the scans in name order, and the class names: the values found in the masks."""
    pairs = _pair_files(image_folder, mask_folder)
    images = _read_images([path for path, _ in pairs])
    masks = mask_values({path: read_stored(path) for _, path in pairs})
    values = class_values(masks, void)
    channels = max(image.shape[-1] for image in images.values())

    scans = []
    for image_path, mask_path in pairs:
        image, mask = images[image_path], masks[mask_path]
        if image.shape[:2] != mask.shape:
            raise DataError(f"{image_path} is {_size(image)} but {mask_path} is {_size(mask)}")
        if image.shape[-1] not in (1, channels):
            raise DataError(f"{image_path} has {image.shape[-1]} channels; others have {channels}")
        labels = np.where(np.isin(mask, values), np.searchsorted(values, mask), VOID)
        if (labels != VOID).any():  # A wholly void mask has nothing to teach or to score.
            image = np.broadcast_to(image, (*mask.shape, channels))
            scans.append(Scan(image_path.name, image, labels.astype("uint8")))
    if len(scans) < 2:
        raise DataError("two labelled images are the minimum: one to train on, one to hold out")
    return scans, [str(value) for value in values]


def _pair_files(image_folder: Path, mask_folder: Path) -> list[tuple[Path, Path]]:
    images, masks = _files_by_stem(image_folder), _files_by_stem(mask_folder)
    if image_folder.samefile(mask_folder):
        raise DataError(f"--images and --masks are both {image_folder}; they need a folder each")
    for files, partners, missing in (
        (images, masks, f"no mask of the same name in {mask_folder}"),
        (masks, images, f"no image of the same name in {image_folder}"),
    ):
        if alone := [path for stem, path in files.items() if stem not in partners]:
            others = f" (nor have {len(alone) - 1} more)" if len(alone) > 1 else ""
            raise DataError(f"{alone[0]} has {missing}{others}")
    return [(images[stem], masks[stem]) for stem in sorted(images, key=_natural_order)]


def _files_by_stem(folder: Path) -> dict[str, Path]:
    try:
        paths = sorted(folder.iterdir())
    except OSError as error:
        raise DataError(f"cannot open the folder {folder}: {error.strerror}") from error
    files: dict[str, Path] = {}
    for path in paths:
        if path.name.startswith(".") or path.suffix.lower() not in SUFFIXES or path.is_dir():
            continue
        if path.stem in files:
            raise DataError(f"{files[path.stem]} and {path} have the same name; keep one")
        files[path.stem] = path
    if not files:
        raise DataError(f"{folder} holds no PNG or TIFF files")
    return files


def _natural_order(stem: str) -> list[str | int]:
    """Puts slice2 before slice10, so that the held-out block is made of true neighbours."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", stem)]


def _read_images(paths: list[Path]) -> dict[Path, np.ndarray]:
    files = {path: read_stored(path) for path in paths}
    images = {path: as_image(stored) for path, stored in files.items()}
    scaled = next((path for path, stored in files.items() if stored.has_range), None)
    for path, image in images.items():
        if scaled and np.abs(image).max() > BRIGHTEST:
            raise DataError(
                f"{path} reaches {np.abs(image).max():g}, but files such as {scaled} are scaled to "
                "[0, 1]; save all images in one format, or scale this one to [0, 1]"
            )
    _refuse_mixed_ranges(images, {path: stored.pixels.dtype for path, stored in files.items()})
    return images


def _refuse_mixed_ranges(images: dict[Path, np.ndarray], dtypes: dict[Path, np.dtype]) -> None:
    """Raises for 8-bit values in a 16-bit or float file, beside files that fill their range."""
    peaks = {path: np.abs(image).max() for path, image in images.items()}
    by_type = {dtypes[path]: peaks[path] for path in sorted(peaks, key=peaks.get)}
    brightest = max(peaks, key=peaks.get)
    for path, peak in peaks.items():
        is_unit_float = dtypes[path].kind == "f" and 0.1 < peak <= 1
        if 0 < 100 * (peak if is_unit_float else by_type[dtypes[path]]) < peaks[brightest]:
            raise DataError(
                f"{brightest} is over 100 times as bright as {path}; save all images in one format "
                "and range"
            )


def _size(pixels: np.ndarray) -> str:
    return f"{pixels.shape[1]}x{pixels.shape[0]} pixels"
