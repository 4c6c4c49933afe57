import numpy as np
import pytest

import kerasx


def numbers_in(axes):
    return [text.get_text() for text in axes.texts]


@pytest.mark.parametrize(
    ("normalize", "expected"),
    [
        (None, ["3,000", "1,000", "0", "0"]),
        ("true", ["0.750", "0.250", "0.000", "0.000"]),
        ("pred", ["1.000", "1.000", "0.000", "0.000"]),
        ("all", ["0.750", "0.250", "0.000", "0.000"]),
    ],
)
def test_confusion_cells(normalize, expected):
    figure = kerasx.plot_confusion_matrix([[3000, 1000], [0, 0]], normalize=normalize)
    assert numbers_in(figure.axes[0]) == expected


def test_a_metric_is_drawn_with_truth_in_rows():
    metric = kerasx.ConfusionMatrix()
    metric.update_state([1, 1, 1, 0], [0.9, 0.2, 0.3, 0.1])
    axes = kerasx.plot_confusion_matrix(metric).axes[0]
    assert axes.get_ylabel() == "Truth"
    cells = {text.get_position()[::-1]: text.get_text() for text in axes.texts}
    assert cells == {(0, 0): "1", (0, 1): "0", (1, 0): "2", (1, 1): "1"}


def test_multilabel_tables_get_a_panel_each():
    tables = [[[1, 3], [0, 4]], [[1, 0], [0, 1]]]
    figure = kerasx.plot_confusion_matrix(tables, class_names=["a", "b"], normalize="all")
    assert [axes.get_title() for axes in figure.axes[:2]] == ["a", "b"]
    assert numbers_in(figure.axes[0]) == ["0.125", "0.375", "0.000", "0.500"]


def test_a_large_matrix_drops_text_that_would_overlap():
    axes = kerasx.plot_confusion_matrix(np.eye(300)).axes[0]
    assert not axes.texts
    assert [label.get_text() for label in axes.get_yticklabels()][:2] == ["0", "5"]


@pytest.mark.parametrize(
    ("matrix", "options", "message"),
    [
        ([[1, 2, 3]], {}, r"shape \(1, 3\)"),
        (3, {}, r"shape \(\)"),
        ([[1, -2], [3, 4]], {}, "holds -2"),
        ([[np.nan]], {}, "holds nan"),
        ([[1]], {"normalize": True}, "normalize must be one of"),
    ],
)
def test_confusion_mistakes_are_named(matrix, options, message):
    with pytest.raises(ValueError, match=f"^plot_confusion_matrix: .*{message}"):
        kerasx.plot_confusion_matrix(matrix, **options)
