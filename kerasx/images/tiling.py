"""Describes how square or hexagonal cells tile an image, and checks that description."""

from typing import Any, NamedTuple

from kerasx.base import parsers
from kerasx.checks import Checks

lattice = parsers.one_of("square", "hexagonal")


class Tiling(NamedTuple):
    lattice: str  # "square" or "hexagonal"
    rows: int
    columns: int


def refuse_two_hexagonal(owner: str, first: str, second: str) -> None:
    if first == second == "hexagonal":
        raise ValueError(
            f"{owner}: both grids are hexagonal, but a hexagonal grid is placed by the square one "
            "that it covers. Convert one with kerasx.area_resample."
        )


def read_tiling(lattice: str, sizes: Any, role: str, checks: Checks) -> Tiling:
    sizes = tuple(sizes)
    if len(sizes) != 2 or None in sizes:
        raise checks.error(
            f"{role} has the spatial sizes {sizes}, but overlaps need two sizes that are static: "
            "known when the model is traced. Fix them in keras.Input and in the dataset."
        )
    if lattice == "hexagonal" and sizes[0] < 2:
        raise checks.error(f"{role} has 1 row, but a hexagonal grid needs at least two.")
    return Tiling(lattice, *sizes)
