"""The one switch that forces which implementations run: `KERASX_KERNELS`, or `forced`."""

import contextlib
import os
from collections.abc import Iterator

CHOICES = ("auto", "reference", "cpu", "gpu")
# Whether work gets the forms for a CPU, under the choices that do not ask where it really runs.
CPU_PATHS = {"cpu": True, "gpu": False}


def _checked(name: str) -> str:
    if name not in CHOICES:
        raise ValueError(f"KERASX_KERNELS must be one of {', '.join(CHOICES)}; got {name!r}.")
    return name


choice = _checked(os.environ.get("KERASX_KERNELS", "").strip().lower() or "auto")


@contextlib.contextmanager
def forced(name: str) -> Iterator[None]:
    """Sets the switch for a block. A function that was compiled before keeps its kernels."""
    global choice
    before, choice = choice, _checked(name)
    try:
        yield
    finally:
        choice = before
