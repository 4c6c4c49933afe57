import tracemalloc

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import BACKEND, close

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
    layers = {"up": keras.layers.UpSampling2D(2), "down": keras.layers.AveragePooling2D(2)}
    model = keras.Model(inputs, {name: layer(inputs) for name, layer in layers.items()})
    x = np.random.default_rng(0).random((3, *size, 2), "float32")
    found = kerasx.predict_tiled(model, x, 8)
    assert "tile" in capsys.readouterr().out
    close(found["up"], x.repeat(2, 1).repeat(2, 2))
    close(found["down"], x.reshape(3, size[0] // 2, 2, -1, 2, 2).mean((2, 4)))
    other = np.ones((1, 30, 9, 2), "float32")
    if BACKEND == "jax":
        assert not count_compilations(lambda: kerasx.predict_tiled(model, other, 8, **QUIET))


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
        ((1, 8, 8, 1), {"flip_axes": [0]}, r"spatial axes of x are \(1, 2\)"),
    ],
)
def test_mistakes_are_named(shape, options, words):
    with pytest.raises(ValueError, match=words):
        kerasx.predict_tiled(lambda x: x, np.zeros(shape), (4, 4), **options)
