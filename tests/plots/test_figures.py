import errno
import os
import runpy
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from PIL import Image

import kerasx
from kerasx.plots import figures

AWKWARD_NAMES = [r"$\nonsense{$", "_hidden", "$5 to $10"]


@pytest.mark.parametrize(
    ("plot", "arguments"),
    [
        (kerasx.plot_segmentation, ([[[4, 5, 6]]], [[[0, 1, 2]]], np.eye(3)[None, None])),
        (kerasx.plot_confusion_matrix, (np.eye(3),)),
        (kerasx.plot_confusion_matrix, (np.ones((3, 2, 2)),)),
    ],
)
def test_class_names_are_plain_text(tmp_path, plot, arguments):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        plot(*arguments, class_names=AWKWARD_NAMES, path=tmp_path / "plot.SVG")
    drawing = (tmp_path / "plot.SVG").read_text(encoding="utf-8")
    assert all(f">{name}</text>" in drawing for name in AWKWARD_NAMES)


def test_saving_writes_only_the_named_file(tmp_path):
    kerasx.plot_confusion_matrix([[1]], path=str(tmp_path / "plot"))
    assert os.listdir(tmp_path) == ["plot"]
    with Image.open(tmp_path / "plot") as picture:
        assert picture.format == "PNG"


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def fill_the_disk(path, content):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    (tmp_path / "plot.png").write_text("old")
    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match=r"No space.*plot\.png"):
        kerasx.plot_confusion_matrix([[1]], path=tmp_path / "plot.png")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"plot.png": "old"}


def test_pyplot_is_not_needed_even_in_a_notebook(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    figure = kerasx.plot_confusion_matrix([[1]])
    assert figure.canvas.manager is None
    assert figure._repr_png_().startswith(b"\x89PNG")


def test_without_matplotlib_the_module_loads_and_the_error_names_the_extra(monkeypatch):
    for name in [name for name in sys.modules if name.partition(".")[0] == "matplotlib"]:
        monkeypatch.setitem(sys.modules, name, None)
    package = Path(kerasx.__file__).parent
    for module in *package.glob("plots/*.py"), *package.glob("*/*_plot.py"), figures.__file__:
        runpy.run_path(str(module))
    with pytest.raises(ImportError, match=r"kerasx\[plots\]"):
        kerasx.plot_confusion_matrix([[1]])
