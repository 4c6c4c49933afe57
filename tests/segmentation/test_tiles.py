import tracemalloc

import keras
import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from keras import layers
from support import BACKEND, array, close

import kerasx
from kerasx.testing.common import count_compilations

QUIET = {"verbose": False}


def uneven(tiles):
    """Channels first. It depends on the place in the tile, so that blending matters."""
    return np.concatenate([np.cumsum(tiles, -1), np.cumsum(tiles**2, 2)], 1)


def as_model(function):
    return lambda tiles: function(keras.ops.convert_to_numpy(tiles))


@given(
    sides=st.lists(st.tuples(st.integers(1, 14), st.integers(3, 8)), min_size=2, max_size=3),
    overlap=st.sampled_from([0, 0.25, 0.5]),
    blend=st.sampled_from(["gaussian", "constant"]),
    last=st.booleans(),
)
def test_it_equals_monai(sides, overlap, blend, last):
    import torch
    from monai.inferers import sliding_window_inference

    size, tile = zip(*sides, strict=True)
    x = np.random.default_rng(0).random((2, 1, *size), "float32")
    expected = sliding_window_inference(
        torch.tensor(x), tile, 3, lambda t: torch.tensor(uneven(t.numpy())), overlap, blend
    ).numpy()
    axis = -1 if last else 1
    model = as_model(lambda t: np.moveaxis(uneven(np.moveaxis(t, axis, 1)), 1, axis))
    options = {"overlap": overlap, "blend": blend, "channel_axis": axis}
    found = kerasx.predict_tiled(model, np.moveaxis(x, 1, axis), tile, **options, **QUIET)
    close(np.moveaxis(found, axis, 1), expected, rtol=1e-4)


@pytest.mark.parametrize("size", [(20, 12), (4, 16)])
@pytest.mark.each_backend
def test_several_outputs_at_other_scales_and_one_compilation(size, capsys):
    inputs = keras.Input((None, None, 2))
    heads = {"up": layers.UpSampling2D(2), "down": layers.AveragePooling2D(2)}
    model = keras.Model(inputs, {name: layer(inputs) for name, layer in heads.items()})
    x = np.random.default_rng(0).random((3, *size, 2), "float32")
    found = kerasx.predict_tiled(model, x, 8)
    assert "tile" in capsys.readouterr().out
    close(found["up"], x.repeat(2, 1).repeat(2, 2))
    close(found["down"], x.reshape(3, size[0] // 2, 2, -1, 2, 2).mean((2, 4)))
    other = np.ones((1, 30, 9, 2), "float32")
    if BACKEND == "jax":
        assert not count_compilations(lambda: kerasx.predict_tiled(model, other, 8, **QUIET))


def valid_unet(x, **options):
    skip = layers.Conv2D(2, 3, **options)(x)
    deep = layers.Conv2D(2, 3, **options)(layers.MaxPooling2D(2, **options)(skip))
    parts = [layers.Cropping2D(2, **options)(skip), layers.UpSampling2D(2, **options)(deep)]
    joined = layers.Concatenate(1 if options else -1)(parts)
    return [layers.Conv2D(1, 3, **options)(joined), deep]


def same_size_unet(x):
    return layers.Concatenate()([x, layers.UpSampling2D(4)(layers.MaxPooling2D(4)(x))])


def chain(*steps):
    return lambda x: keras.Sequential([kind(*arguments) for kind, *arguments in steps])(x)


NETWORKS = {
    "crop": (chain((layers.Conv2D, 1, 9)), (100, 100), 32),
    "crop to a half": (chain((layers.Conv1D, 1, 17)), (75,), 32),
    "crop of a small image": (chain((layers.Conv1D, 1, 4)), (7,), 16),
    "pooling": (chain((layers.AveragePooling2D, 4)), (50, 47), 20),
    "pooling of a small image": (chain((layers.AveragePooling1D, 2)), (6,), 8),
    "a tile of no whole strides": (chain((layers.AveragePooling1D, 4)), (44,), 18),
    "pooling that rounds up": (chain((layers.AveragePooling1D, 2, 2, "same")), (21,), 8),
    "strides per axis": (chain((layers.Conv3D, 1, 3, (1, 2, 3))), (9, 14, 17), (6, 8, 9)),
    "crop and upsampling": (chain((layers.Conv1D, 1, 5), (layers.UpSampling1D, 2)), (29,), 10),
    "valid U-Net": (valid_unet, (42, 30), 20),
    "same-size U-Net": (same_size_unet, (28, 8), 12),
}


def build(network, size):
    inputs = keras.Input((*size, 1))
    return keras.Model(inputs, network(inputs))


def assert_whole(found, model, x):
    for ours, whole in zip(*map(keras.tree.flatten, (found, model(x))), strict=True):
        assert ours.shape == tuple(whole.shape)
        close(ours, array(whole), atol=1e-5)


@pytest.mark.parametrize("form", ["any size", "fixed size", "function"])
@pytest.mark.parametrize("name", NETWORKS)
def test_it_equals_the_model_on_the_whole_image(name, form):
    network, size, tile = NETWORKS[name]
    x = np.random.default_rng(0).random((2, *size, 1), "float32")
    whole = build(network, [None] * len(size))
    model, options = whole, {}
    if form == "fixed size":
        model = build(network, np.broadcast_to(tile, len(size)).tolist())
        model.set_weights(whole.get_weights())
    elif form == "function":
        model, options = whole.__call__, {"stride": 4} if name == "same-size U-Net" else {}
    assert_whole(kerasx.predict_tiled(model, x, tile, **options, **QUIET), whole, x)


@given(
    kernel=st.integers(1, 5),
    stride=st.integers(1, 4),
    zoom=st.integers(1, 3),
    tile=st.integers(8, 14),
    length=st.integers(5, 40),
    overlap=st.sampled_from([0, 0.3, 0.5]),
)
def test_any_window_stride_and_zoom(kernel, stride, zoom, tile, length, overlap):
    def function(x):
        windows = np.lib.stride_tricks.sliding_window_view(x, kernel, 2)
        return windows[:, :, ::stride].sum(-1).repeat(zoom, 2)

    x = np.random.default_rng(0).random((1, 2, length), "float32")
    # A function that keeps a tile's size is not run on other sizes.
    assume(function(np.zeros((1, 1, tile))).shape[2] != tile)
    options = {"overlap": overlap, "channel_axis": 1, **QUIET}
    assert_whole(kerasx.predict_tiled(as_model(function), x, tile, **options), function, x)


def test_a_valid_unet_with_channels_first():
    inputs = keras.Input((1, None, None))
    model = keras.Model(inputs, valid_unet(inputs, data_format="channels_first"))
    x = np.random.default_rng(0).random((1, 1, 34, 26), "float32")
    assert_whole(kerasx.predict_tiled(model, x, 20, channel_axis=1, **QUIET), model, x)


@pytest.mark.parametrize("side", [None, 12])
def test_a_size_that_a_unet_refuses_is_padded_and_keeps_every_pixel(side):
    x = np.random.default_rng(0).random((1, 29, 7, 1), "float32")
    expected = build(same_size_unet, (32, 8))(np.pad(x, [(0, 0), (0, 3), (0, 1), (0, 0)]))
    found = kerasx.predict_tiled(build(same_size_unet, (side, side)), x, 12, **QUIET)
    close(found, array(expected)[:, :29, :7])


def only_for(side, model):
    def function(tiles):
        assert tiles.shape[1] == side
        return model(tiles)

    return function


@pytest.mark.parametrize(
    ("network", "options"),
    [
        (chain((layers.Conv1D, 1, 9)), {"crop": 8}),
        (chain((layers.MaxPooling1D, 2)), {"crop": 0}),
        (chain((layers.Conv1D, 1, 3, 2)), {"crop": 1, "stride": 2}),
    ],
)
def test_an_option_tells_a_crop_from_a_stride_where_sizes_cannot(network, options):
    model, x = build(network, [None]), np.random.default_rng(0).random((1, 46, 1), "float32")
    with pytest.raises(ValueError, match=r"crop from a stride. Pass crop=0"):
        kerasx.predict_tiled(only_for(16, model), x, 16, **QUIET)
    assert_whole(kerasx.predict_tiled(only_for(16, model), x, 16, **options, **QUIET), model, x)


def test_upsampling_at_one_size_needs_no_option():
    model, x = layers.UpSampling1D(2), np.arange(21.0).reshape(1, -1, 1)
    close(kerasx.predict_tiled(only_for(8, model), x, 8, **QUIET), x.repeat(2, 1))


@pytest.mark.parametrize(
    ("wrong", "right", "words"),
    [((4, 12), (8, 12), "Pad x"), ((40, 8), (40, 12), "larger tile_shape")],
)
def test_sizes_that_leave_no_pixel_or_gaps_are_named(wrong, right, words):
    steps = (layers.MaxPooling1D, 4), (layers.UpSampling1D, 4), (layers.Conv1D, 1, 7)
    model, x = build(chain(*steps), [None]), np.random.default_rng(0).random((1, 40, 1), "float32")
    with pytest.raises(ValueError, match=words):
        kerasx.predict_tiled(model, x[:, : wrong[0]], wrong[1], **QUIET)
    x = x[:, : right[0]]
    assert_whole(kerasx.predict_tiled(model, x, right[1], **QUIET), model, x)


def test_flips_average_every_combination():
    x = np.random.default_rng(0).random((1, 1, 4, 5), "float32")
    mirrored = [np.flip(uneven(np.flip(x, axes)), axes) for axes in ((), 2, 3, (2, 3))]
    options = {"flip_axes": (2, -1), "channel_axis": 1, **QUIET}
    close(kerasx.predict_tiled(as_model(uneven), x, (4, 5), **options), np.mean(mirrored, 0))


def test_it_needs_little_memory_beyond_the_result():
    x = np.zeros((1, 600, 600, 1), "uint8")
    tracemalloc.start()
    result = kerasx.predict_tiled(as_model(lambda t: t.repeat(4, -1)), x, 64, **QUIET)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * result.nbytes


@pytest.mark.parametrize(
    ("shape", "options", "words"),
    [
        ((8, 8), {}, r"image\[None\]"),
        ((8, 8, 1), {}, "tile_shape has 2 values"),
        ((1, 8, 8, 1), {"overlap": 1}, "overlap must be"),
        ((1, 8, 8, 1), {"crop": 4}, "less than the tile's 4"),
        ((1, 8, 8, 1), {"flip_axes": [0]}, r"spatial axes of x are \(1, 2\)"),
    ],
)
def test_mistakes_are_named(shape, options, words):
    with pytest.raises(ValueError, match=words):
        kerasx.predict_tiled(lambda x: x, np.zeros(shape), (4, 4), **options)


@pytest.mark.parametrize(("kernel", "stride"), [(3, 2), (5, 2), (3, 1)])
def test_an_output_beyond_its_share_is_refused_and_the_remedies_are_exact(kernel, stride):
    x = np.random.default_rng(0).random((1, 13, 11, 1), "float32")
    steps = [keras.Input((None, None, 1)), layers.Conv2DTranspose(1, kernel, strides=stride)]
    model, excess = keras.Sequential(steps), kernel - stride
    with pytest.raises(ValueError, match=f"Crop {excess} off each end"):
        kerasx.predict_tiled(model, x, 8, **QUIET)
    close(kerasx.predict_tiled(model, x, (13, 11), **QUIET), array(model(x)), atol=1e-5)
    cropped = keras.Sequential([*steps, layers.Cropping2D(excess)])
    close(kerasx.predict_tiled(cropped, x, 8, **QUIET), array(cropped(x)), atol=1e-5)
