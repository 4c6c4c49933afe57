import keras
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from references import clipped_areas
from support import BACKEND, array, close

import kerasx
from kerasx.images.cell_overlaps import Tiling, overlaps
from kerasx.testing.common import call_with_unknown_sizes, tensor

random = np.random.default_rng(0)
SIDES = st.integers(1, 9)


def dense(source, target):
    sources, shares = overlaps(source, target)
    matrix = np.zeros((sources.shape[1], source.rows * source.columns))
    np.add.at(matrix, (np.arange(len(matrix)), sources), shares)
    return matrix


@settings(max_examples=100)
@given(st.integers(2, 9), SIDES, SIDES, SIDES)
def test_overlaps_match_polygon_clipping(rows, columns, height, width):
    hexagons, pixels = Tiling("hexagonal", rows, columns), Tiling("square", height, width)
    expected = clipped_areas(rows, columns, height, width) / (height * width)
    close(dense(pixels, hexagons), expected, atol=1e-9, rtol=0)
    close(dense(hexagons, pixels), expected.T, atol=1e-9, rtol=0)


def enlarged(images, rows, columns):
    return images.repeat(rows // images.shape[1], 1).repeat(columns // images.shape[2], 2)


@pytest.mark.parametrize(
    ("true_size", "pred_size"), [((2, 3), (2, 15)), ((7, 4), (3, 10)), ((30, 30), (2, 1))]
)
def test_square_grids_compare_as_if_both_were_enlarged(true_size, pred_size):
    truth, prediction = random.random((2, *true_size, 2)), random.random((2, *pred_size, 2))
    common = np.lcm(true_size, pred_size)
    errors = enlarged(truth, *common) - enlarged(prediction, *common)
    mse = (errors**2).mean((1, 2, 3))
    for kind, expected in {
        "mae": abs(errors).mean((1, 2, 3)),
        "mse": mse,
        "rmse": mse**0.5,
    }.items():
        close(kerasx.area_error(truth, prediction, kind=kind), expected)
        close(kerasx.area_error_loss(truth, prediction, kind=kind), expected.mean())
    close(
        kerasx.AreaError(kind="psnr", max_val=2)(truth, prediction), np.mean(10 * np.log10(4 / mse))
    )


def test_hexagons_on_either_side_with_weights_and_overhang():
    pixels, hexagons, weights = (
        random.random((1, 4, 9)),
        random.random((1, 8, 3)),
        random.choice([0, 1.5, 2], (1, 8, 3)),
    )
    areas = clipped_areas(8, 3, 4, 9)
    outside = areas.sum(1) == 0
    assert outside.any()
    errors = abs(hexagons.reshape(-1, 1) - pixels.ravel())
    hexagons.ravel()[outside] = np.nan
    options = {"kind": "mae", "channel_axis": None}
    expected = [np.average(errors, weights=areas)]
    close(kerasx.area_error(pixels, hexagons, pred_grid="hexagonal", **options), expected)
    close(kerasx.area_error(hexagons, pixels, true_grid="hexagonal", **options), expected)
    areas = areas * weights.reshape(-1, 1)
    pixels.ravel()[areas.sum(0) == 0] = np.nan
    weighted = kerasx.area_error(pixels, hexagons, weights, pred_grid="hexagonal", **options)
    close(weighted, [np.average(errors, weights=areas)])


def test_resampling_takes_the_mean_over_each_cell():
    pixels, areas = random.random((2, 3, 4, 9)), clipped_areas(8, 3, 4, 9)
    with np.errstate(invalid="ignore"):
        means = pixels.reshape(2, 3, -1) @ areas.T / areas.sum(1)
    options = {"channel_axis": 1, "target_grid": "hexagonal"}
    close(kerasx.area_resample(pixels, (8, 3), **options), np.nan_to_num(means).reshape(2, 3, 8, 3))
    hexagons = kerasx.area_resample(pixels, (8, 3), fill_value=np.nan, **options)
    close(hexagons, means.reshape(2, 3, 8, 3))
    back = kerasx.area_resample(hexagons, (4, 9), source_grid="hexagonal", channel_axis=1)
    close(back, (np.nan_to_num(means) @ areas).reshape(pixels.shape))
    close(array(back).mean(), pixels.mean())


@pytest.mark.parametrize(
    ("true_shape", "options", "words"),
    [
        (
            (1, 4, 4, 1),
            {"true_grid": "hexagonal", "pred_grid": "hexagonal"},
            "both grids are hexagonal",
        ),
        ((1, 1, 4, 1), {"true_grid": "hexagonal"}, "at least two"),
        ((1, 4, 4, 3), {}, "as many samples, axes and channels"),
        ((2, 4, 4, 1), {}, "as many samples"),
        ((1, 4, 4, 1), {"kind": "psnr"}, "kind must be"),
    ],
)
def test_mistakes_are_explained(true_shape, options, words):
    with pytest.raises(ValueError, match=f"AreaErrorLoss: .*{words}"):
        kerasx.area_error_loss(np.zeros(true_shape), np.zeros((1, 4, 4, 1)), **options)


@pytest.mark.skipif(BACKEND != "tensorflow", reason="only TensorFlow traces with unknown sizes")
@pytest.mark.each_backend
def test_sizes_must_be_static_but_not_the_batch():
    import tensorflow as tf

    images = tensor(np.ones((2, 4, 4, 1)))
    with pytest.raises(ValueError, match="static"):
        call_with_unknown_sizes(lambda x: kerasx.area_error(x, x), images)
    signature = [tf.TensorSpec((None, 4, 4, 1))]
    close(
        tf.function(lambda x: kerasx.area_error(x, 3 * x[:, 1:]), input_signature=signature)(
            images
        ),
        [4, 4],
    )


def test_callbacks_know_the_direction_of_each_kind():
    assert [kerasx.AreaError(kind=kind)._direction for kind in ("mae", "psnr")] == ["down", "up"]


def test_resampling_works_inside_a_layer():
    layer = keras.layers.Lambda(lambda x: kerasx.area_resample(x, (1, 2)))
    model = keras.Sequential([keras.Input((2, 4, 1)), layer])
    close(model.predict(np.arange(8.0).reshape(1, 2, 4, 1), verbose=0).ravel(), [2.5, 4.5])


def test_only_psnr_needs_the_range():
    ramp = np.linspace(0, 255, 4).reshape(1, 2, 2, 1)
    close(kerasx.area_error(ramp, ramp + 2), [4])
    with pytest.raises(ValueError, match="max_val=255"):
        kerasx.area_error(ramp, ramp + 2, kind="psnr")


def test_volumes_are_refused():
    with pytest.raises(ValueError, match=r"two sizes|2 spatial axes"):
        kerasx.area_resample(np.zeros((1, 2, 2, 2, 1)), (3, 3))
