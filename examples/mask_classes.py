"""Decides, for a whole folder of masks, which values are classes and which mean "unlabelled"."""

from pathlib import Path

import numpy as np
from image_files import Stored, as_mask
from scans import VOID, DataError

# More values than this come from smoothed edges or swapped folders, far more often than classes.
MAX_CLASSES = 64
# A value that has no more pixels than this in any mask is a slip, and no class.
STRAY_PIXELS = 4


def mask_values(files: dict[Path, Stored]) -> dict[Path, np.ndarray]:
    """Each mask's values. If palettes order the same colours differently, the colours decide."""
    masks = {path: as_mask(stored, path) for path, stored in files.items()}
    used = {
        path: {int(index): tuple(files[path].palette[index]) for index in np.unique(mask)}
        for path, mask in masks.items()
        if files[path].palette is not None
    }
    first = next(iter(used), None)
    pairs = {pair for colours in used.values() for pair in colours.items()}
    if len(pairs) == len(dict(pairs)) and all(
        _agrees(colours, files[first].palette) for colours in used.values()
    ):
        return masks
    # The first file's palette gives each colour its value.
    values: dict[tuple, int] = {}
    for index, colour in [*used[first].items(), *enumerate(map(tuple, files[first].palette))]:
        values.setdefault(colour, index)
    for path in masks:
        colours = list(used.get(path, {}).values())
        if not colours or len(set(colours)) < len(colours) or not values.keys() >= set(colours):
            raise DataError(
                f"the masks' palettes differ, and the colours of {path} do not match those of "
                f"{first}; save all masks with one palette, or as grey class ids"
            )
        table = np.zeros(256, "uint8")
        table[list(used[path])] = [values[colour] for colour in colours]
        masks[path] = table[masks[path]]
    return masks


def _agrees(colours: dict[int, tuple], palette: np.ndarray) -> bool:
    """Whether no colour stands at another index of `palette` instead."""
    listed = list(map(tuple, palette))
    return all(listed[index] == colour or colour not in listed for index, colour in colours.items())


def class_values(masks: dict[Path, np.ndarray], void: int | None) -> list[int]:
    """One file's {0, 255} could be an object or void, so the whole folder decides, or `void`."""
    by_file, found = {}, set()
    for path, mask in masks.items():
        # No class is negative, but -1 is a common mark for void.
        by_file[path] = {int(value) for value in np.unique(mask) if value >= 0} - {void}
        found |= by_file[path]
        if len(found - {VOID}) > MAX_CLASSES:
            raise DataError(
                f"{path} brings the masks to {len(found)} different values, over the limit of "
                f"{MAX_CLASSES} classes; are its edges smoothed, or the two folders swapped?"
            )
    classes = sorted(found)
    if void is None:
        _refuse_odd_masks(masks, by_file)
    # 0/255, 0/128/255 and so on are classes spread over the grey scale to make them visible.
    spread = np.allclose(classes, np.linspace(0, 255, len(classes)), atol=1.5)
    if void is None and VOID in found and not spread:
        _refuse_mixed_scales(by_file)
        classes.remove(VOID)
    if len(classes) < 2:
        raise DataError(
            f"the masks hold only the values {sorted(found)}; training needs two classes"
        )
    return classes


def _refuse_odd_masks(masks: dict[Path, np.ndarray], by_file: dict[Path, set[int]]) -> None:
    """Raises for a 0/1 mask among black-and-white ones, and for a few stray pixels in those."""
    for white in (VOID, 65535):
        whites = [path for path, values in by_file.items() if white in values]
        if not whites:
            continue
        area = max(np.count_nonzero(masks[path] == white) for path in whites)
        others = set().union(*by_file.values()) - {0, white}
        is_apart = others == {1} and not any(1 in by_file[path] for path in whites)
        for value in sorted(others):
            sizes = {path: np.count_nonzero(mask == value) for path, mask in masks.items()}
            path = max(sizes, key=sizes.get)
            if is_apart or (sizes[path] <= STRAY_PIXELS and area > 10 * STRAY_PIXELS):
                raise DataError(
                    f"{path} holds {value}, but the masks are otherwise 0 and {white}; mend that "
                    f"file, or pass --void {white} if {white} marks unlabelled pixels"
                )


def _refuse_mixed_scales(by_file: dict[Path, set[int]]) -> None:
    """Raises if 255 is as likely to be a class, with a few odd values beside it, as to be void."""
    kinds = [values | {0} for values in by_file.values() if values - {0}]
    usual = max((x for x in kinds if VOID in x), key=kinds.count)
    is_spread = np.allclose(sorted(usual), np.linspace(0, 255, len(usual)), atol=1.5)
    if not (is_spread and 2 * sum(x <= usual for x in kinds) >= len(kinds)):
        usual = set().union(*kinds) - {VOID - 1}
    for path, values in by_file.items():
        if odd := values - usual:
            raise DataError(
                f"{path} holds {min(odd)}, but the masks otherwise hold {sorted(usual)}; mend that "
                "file, or pass --void 255 if 255 marks unlabelled pixels"
            )
