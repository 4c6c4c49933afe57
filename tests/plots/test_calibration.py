import numpy as np
import pytest
from support import close

import kerasx

BATCH = [1, 1, 0, 0], [0.9, 0.9, 0.9, 0.1]


def test_the_curve_has_a_point_for_each_bin_with_data(tmp_path):
    metric = kerasx.CalibrationError(num_bins=4)
    metric.update_state(*BATCH)
    path = tmp_path / "curve.png"
    figures = (
        kerasx.plot_calibration(metric, path=path),
        kerasx.plot_calibration(*BATCH, num_bins=4),
    )
    for figure in figures:
        curves, shares = figure.axes
        close(curves.lines[1].get_xydata(), [[0.1, 0], [0.9, 2 / 3]])
        close(shares.patches[0].get_data().values, [0.25, 0, 0, 0.75])
        assert curves.get_title() == "Expected calibration error 0.200"
    assert path.read_bytes().startswith(b"\x89PNG")


def test_each_scored_class_has_a_curve_and_a_plain_name(tmp_path):
    options = {"classwise": True, "target_class_ids": [2, 1], "average": None}
    names, path = ["a", "_b", r"$\c$"], tmp_path / "curves.svg"
    figure = kerasx.plot_calibration(
        [2], [[0.1, 0.3, 0.6]], class_names=names, path=path, **options
    )
    assert [text.get_text() for text in figure.legends[0].get_texts()] == names[:0:-1]
    close([line.get_xydata()[0] for line in figure.axes[0].lines[1:]], [[0.6, 1], [0.3, 0]])


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        (lambda: [kerasx.CalibrationError()], ValueError, "seen no data"),
        (lambda: [kerasx.CalibrationError(), [0.5]], ValueError, "nothing else"),
        (lambda: [kerasx.AUROC()], TypeError, "got only a AUROC"),
        (lambda: [[1], [np.nan]], ValueError, "state is NaN"),
    ],
)
def test_mistakes_are_named(arguments, error, words):
    with pytest.raises(error, match=words):
        kerasx.plot_calibration(*arguments())
