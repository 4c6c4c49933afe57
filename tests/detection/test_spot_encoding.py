import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close, tensor

import kerasx


@given(
    st.lists(st.tuples(st.integers(1, 20), st.integers(1, 6)), min_size=2, max_size=3), st.data()
)
def test_decoding_returns_what_was_encoded(axes, data):
    shape, cell = zip(*axes, strict=True)
    point = st.tuples(*[st.floats(0, side, exclude_max=True, width=32) for side in shape])
    points = data.draw(st.lists(point, unique_by=lambda p: tuple(np.floor_divide(p, cell))))
    points.sort(key=lambda p: tuple(np.floor_divide(p, cell)))
    grid = kerasx.encode_spots(points, shape, cell)
    assert grid.shape == (*(-(-side // size) for side, size in axes), len(axes) + 1)
    assert 0 <= grid.min() <= grid.max() <= 1
    close(kerasx.decode_spots(grid, cell), np.reshape(points, (-1, len(axes))))


def test_of_spots_in_one_cell_the_first_stays_with_a_warning():
    with pytest.warns(UserWarning, match="1 of 3 spots share a cell"):
        grid = kerasx.encode_spots([(3, 1), (0, 4), (1, 2)], (4, 7), 4)
    close(grid, [[[1, 0.75, 0.25], [1, 0, 0]]])


def test_decoding_a_batch_of_logits():
    logits = tensor([[[[-0.5, 0, 0], [2, 0, np.log(3)]]], [[[-9, 0, 0], [-9, 0, 0]]]])
    first, second = kerasx.decode_spots(logits, (2, 4), from_logits=True)
    close(first, [[1, 7]])
    assert second.shape == (0, 2)
    close(kerasx.decode_spots(logits[0], 2, from_logits=True, threshold=0.3), [[1, 1], [1, 3.5]])


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("encode_spots", ([(8, 1)], (8, 16), 4), r"\(8.0, 1.0\) lies outside"),
        ("encode_spots", ([(-0.1, 1)], (8, 16), 4), "lies outside"),
        ("encode_spots", ([(1, 1)], (8, 8, 1), 4), "channel axes out of image_shape"),
        ("encode_spots", ([(1, 1)], (8, 8), 0), "cell_size must be"),
        ("encode_spots", ([(1, 1)], (8, 8), (2, 2, 2)), "cell_size has 3 values"),
        ("decode_spots", (np.zeros((4, 4, 2)), 4), "a grid of spots is"),
        ("decode_spots", (np.full((4, 4, 3), -3), 4), "presence of -3.*from_logits=True"),
        ("decode_spots", (np.full((4, 4, 3), np.nan), 4), "grid holds NaN"),
    ],
)
def test_mistakes(name, arguments, message):
    with pytest.raises(ValueError, match=f"{name}: .*{message}"):
        getattr(kerasx, name)(*arguments)


def test_a_point_that_rounding_would_put_past_the_last_cell():
    edge = np.nextafter(7.0, 0)
    assert edge / 1.4 == 5
    assert kerasx.encode_spots([[edge, 0]], (7, 7), 1.4)[4, 0, 0] == 1
