import keras
import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from support import array, close, value_and_gradient

import kerasx

KINDS = ["iou", "giou", "diou", "ciou"]


def by_shapely(true, predicted):
    a, b = shapely.box(*true), shapely.box(*predicted)
    union, around = a.union(b).area, a.union(b).envelope
    missed = 1 - a.intersection(b).area / union
    diagonal = np.subtract(around.bounds[2:], around.bounds[:2])
    diou = missed + a.centroid.distance(b.centroid) ** 2 / (diagonal @ diagonal)
    angles = [np.arctan((x[2] - x[0]) / (x[3] - x[1])) for x in (true, predicted)]
    v = 4 / np.pi**2 * (angles[0] - angles[1]) ** 2
    return [missed, missed + 1 - union / around.area, diou, diou + v**2 / (missed + v)]


@given(
    st.integers(0, 10**6), st.sampled_from(["xyxy", "yxyx", "xywh", "center_xywh", "center_yxhw"])
)
def test_every_kind_and_format(seed, box_format):
    corners = np.random.default_rng(seed).random((2, 5, 4))
    corners[..., 2:] += corners[..., :2] + 0.05
    expected = np.transpose([by_shapely(*pair) for pair in zip(*corners, strict=True)])
    pair = [
        array(keras.utils.bounding_boxes.convert_format(x, "xyxy", box_format)) for x in corners
    ]
    for kind, losses in zip(KINDS, expected, strict=True):
        close(kerasx.BoxIoULoss(kind, box_format, reduction=None)(*pair), losses, atol=1e-5)


@pytest.mark.parametrize("kind", KINDS)
def test_inverted_corners_are_safe_in_a_prediction_and_an_error_in_the_truth(kind):
    good, loss = [0.0, 0, 2, 2], kerasx.BoxIoULoss(kind)
    for true, predicted in (
        (good, [2, 2, 0, 0]),
        (good, [1, 1, 1, 1]),
        ([0] * 4, [0] * 4),
        (good, [9, 0, -9, 1]),
    ):
        value, gradient = value_and_gradient(loss, [true], np.array([predicted], float))
        assert 0 <= value <= 3
        assert np.isfinite(gradient).all()
    assert np.isfinite(value_and_gradient(loss, [good], np.array([good]))[1]).all()
    # Inverted and inside the truth, a box still learns to grow.
    assert value_and_gradient(loss, [good], np.array([[1.5, 1.5, 1, 1]]))[1][0, 0] < 0
    with pytest.raises(ValueError, match="inverted corners"):
        loss([[2, 0, 0, 2]], [good])
    close(loss([[good, [2, 0, 0, 2]]], [[good, good]], [[1, 0]]), 0.0)


@pytest.mark.parametrize("box_format", ["xyxy", "xywh"])
@pytest.mark.parametrize(("filler", "weights"), [(0, None), (-1, None), (7, np.eye(1, 10))])
def test_padding_does_not_shrink_the_mean(filler, weights, box_format):
    truth, prediction = np.full((1, 10, 4), filler, float), np.ones((1, 10, 4))
    truth[0, 0], prediction[0, 0] = [0, 0, 2, 2], [0, 0, 2, 1]
    loss = kerasx.BoxIoULoss(box_format=box_format)
    value, gradient = value_and_gradient(loss, truth, prediction, weights)
    close(value, 0.5)
    assert not gradient[0, 1:].any()
