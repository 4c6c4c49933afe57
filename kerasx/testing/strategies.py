"""Hypothesis strategies for the input of losses, metrics and layers. All draw NumPy arrays."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers

try:
    from hypothesis import strategies as st
    from hypothesis.extra.numpy import arrays
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(
        "kerasx.testing needs Hypothesis. Install the extra kerasx[testing].", name=error.name
    ) from error

LABEL_FORMS = (
    "ids",
    "ids_with_axis",
    "one_hot",
    "soft",
    "binary",
    "binary_with_axis",
    "no_channel",
    "multilabel",
)
_POSITION_SHAPES = ((), (5,), (3, 4), (2, 3, 2))
_ID_DTYPES = ("int32", "int64", "uint8", "float32")


class LabelPair(NamedTuple):
    """Labels and predictions, such that `kerasx.DiceLoss(**options)(y_true, y_pred)` is valid.

    Args:
        y_true: The labels, in the form that was drawn.
        y_pred: Probabilities or logits, with the channels last, first or absent.
        options: The `from_logits`, `multilabel` and `channel_axis` that describe the pair.
        form: One of `LABEL_FORMS`.
        memberships: `y_true` as float64 of `(samples, ..., channels)`, for a reference to work on.
        probabilities: `y_pred` as probabilities, likewise.

    Examples:
        >>> from hypothesis import find
        >>> pair = find(kerasx.testing.label_pairs(forms=["one_hot"]), lambda _: True)
        >>> bool((pair.y_true == pair.memberships).all())
        True
    """

    y_true: NDArray[Any]
    y_pred: NDArray[np.float32]
    options: dict[str, Any]
    form: str
    memberships: NDArray[np.float64]
    probabilities: NDArray[np.float64]


def _size(size: int | st.SearchStrategy[int]) -> st.SearchStrategy[int]:
    return st.just(size) if isinstance(size, int) else size


def _dense(dtype: Any, shape: Sequence[int], elements: Any) -> st.SearchStrategy[Any]:
    # With a fill value, most of a small array would be equal.
    fill = st.nothing() if np.prod(shape) <= 256 else elements
    return arrays(dtype, tuple(shape), elements=elements, fill=fill)


@st.composite
def label_pairs(
    draw: st.DrawFn,
    *,
    forms: Sequence[str] = LABEL_FORMS,
    samples: int | st.SearchStrategy[int] = 3,
    classes: int | st.SearchStrategy[int] = 3,
    position_shapes: Sequence[tuple[int, ...]] = _POSITION_SHAPES,
) -> LabelPair:
    """Draws labels and predictions in any form: logits or probabilities, channels last or first.

    Args:
        forms: Some of `LABEL_FORMS`.
        samples: The batch size, or a strategy for it.
        classes: The number of channels of a form that is not binary, or a strategy for it.
        position_shapes: The shapes between the batch and the channels. They are few by default,
            because JAX and XLA compile anew for each.

    Returns:
        A strategy of `LabelPair`.

    Examples:
        >>> from hypothesis import find
        >>> pairs = kerasx.testing.label_pairs(forms=["ids"], position_shapes=[(5,)])
        >>> find(pairs, lambda _: True).y_true.shape
        (3, 5)
    """
    forms = parsers.parse(
        "label_pairs", "forms", forms, parsers.sequence(parsers.one_of(*LABEL_FORMS))
    )
    form = draw(st.sampled_from(forms))
    yes_no = form in ("binary", "binary_with_axis", "no_channel", "multilabel")
    channels = 1 if yes_no and form != "multilabel" else draw(_size(classes))
    positions = (draw(_size(samples)), *draw(st.sampled_from(position_shapes)))
    shape = (*positions, channels)

    # On a grid, so that ties occur and near-ties, which rounding would decide, do not.
    logits = draw(_dense(np.int64, shape, st.integers(-24, 24))) / 4
    odds = np.exp(logits)
    probabilities = odds / (1 + odds if yes_no else odds.sum(-1, keepdims=True))
    ids = draw(_dense(np.int64, positions, st.integers(0, channels - 1)))
    if yes_no:
        memberships = draw(_dense(np.int64, shape, st.integers(0, 1))).astype(float)
    elif form == "soft":
        shares = draw(_dense(np.int64, shape, st.integers(0, 3))) + np.eye(channels)[ids]
        memberships = shares / shares.sum(-1, keepdims=True)
    else:
        memberships = np.eye(channels)[ids]

    y_true = {"ids": ids, "ids_with_axis": ids[..., None]}.get(form, memberships)
    y_true = y_true[..., 0] if form in ("binary", "no_channel") else y_true
    y_true = y_true.astype("float32" if form == "soft" else draw(st.sampled_from(_ID_DTYPES)))
    options: dict[str, Any] = {"from_logits": draw(st.booleans())}
    y_pred = (logits if options["from_logits"] else probabilities).astype(np.float32)
    if form == "multilabel":
        options["multilabel"] = True
    if form == "no_channel":
        options["channel_axis"], y_pred = None, y_pred[..., 0]
    elif draw(st.booleans()):
        options["channel_axis"], y_pred = 1, np.moveaxis(y_pred, -1, 1)
        y_true = np.moveaxis(y_true, -1, 1) if y_true.ndim == y_pred.ndim else y_true
    return LabelPair(y_true, y_pred, options, form, memberships, probabilities)


@st.composite
def images(
    draw: st.DrawFn, shape: Sequence[int] = (2, 16, 16, 3), *, max_val: float = 1.0
) -> NDArray[np.float32]:
    """Draws channels-last images: flat, smooth or noisy, dark or bright.

    Args:
        shape: `(samples, ..., channels)`.
        max_val: The values lie from 0 to this.

    Returns:
        A strategy of float32 arrays of that shape.

    Examples:
        >>> from hypothesis import find
        >>> find(kerasx.testing.images((1, 4, 4, 3)), lambda _: True).shape
        (1, 4, 4, 3)
    """
    random = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    pattern = random.standard_normal(tuple(shape))
    if draw(st.booleans()):
        for axis in range(1, len(shape) - 1):
            pattern = pattern.cumsum(axis) / np.sqrt(shape[axis])
    brightness = draw(st.integers(0, 8)) / 8
    contrast = draw(st.sampled_from([0.25, 1.0, 0.01, 0.0]))
    return (np.clip(brightness + contrast * pattern, 0, 1) * max_val).astype(np.float32)


@st.composite
def masks(draw: st.DrawFn, shape: Sequence[int] = (2, 8, 8)) -> NDArray[np.bool_]:
    """Draws masks that are unions of boxes: from empty to full, and single pixels too.

    Args:
        shape: `(samples, ...)`.

    Returns:
        A strategy of boolean arrays of that shape.

    Examples:
        >>> from hypothesis import find
        >>> int(find(kerasx.testing.masks(), np.any).sum())
        1
    """
    mask = np.zeros(tuple(shape), bool)
    for sample in mask:
        for _ in range(draw(st.integers(0, 3))):
            starts = [draw(st.integers(0, size - 1)) for size in sample.shape]
            stops = [draw(st.integers(a + 1, n)) for a, n in zip(starts, sample.shape, strict=True)]
            sample[tuple(map(slice, starts, stops))] = True
    return mask


class PaddedSequences(NamedTuple):
    """A batch of sequences with padding.

    Args:
        token_ids: `(samples, length)`, with the pad id wherever `mask` is false.
        states: `(samples, length, features)`.
        mask: `(samples, length)`, true at real tokens.

    Examples:
        >>> from hypothesis import find
        >>> batch = find(kerasx.testing.padded_sequences(min_length=2), lambda _: True)
        >>> bool(((batch.token_ids != 0) == batch.mask).all())
        True
    """

    token_ids: NDArray[np.int32]
    states: NDArray[np.float32]
    mask: NDArray[np.bool_]


@st.composite
def padded_sequences(
    draw: st.DrawFn,
    shape: tuple[int, int, int] = (3, 6, 4),
    *,
    pad_token_id: int = 0,
    sides: Sequence[str] = ("right", "left", "both"),
    min_length: int = 0,
) -> PaddedSequences:
    """Draws token ids and states, with each row padded on a side of its own.

    Args:
        shape: That of the states, `(samples, length, features)`.
        pad_token_id: The id of padding. Real tokens have higher ones.
        sides: Some of `"right"`, `"left"` and `"both"`.
        min_length: The least number of real tokens in a row.

    Returns:
        A strategy of `PaddedSequences`.

    Examples:
        >>> from hypothesis import find
        >>> find(kerasx.testing.padded_sequences((2, 5, 4)), lambda _: True).mask.shape
        (2, 5)
    """
    known = parsers.sequence(parsers.one_of("right", "left", "both"))
    sides = parsers.parse("padded_sequences", "sides", sides, known)
    mask = np.zeros(shape[:2], bool)
    for row in mask:
        length = draw(st.integers(min_length, len(row)))
        spare = len(row) - length
        side = draw(st.sampled_from(sides))
        start = draw(st.integers(0, spare)) if side == "both" else spare * (side == "left")
        row[start : start + length] = True
    tokens = pad_token_id + draw(_dense(np.int32, mask.shape, st.integers(1, 9)))
    states = draw(_dense(np.int32, shape, st.integers(-32, 32))) / 16
    token_ids = np.where(mask, tokens, pad_token_id).astype(np.int32)
    return PaddedSequences(token_ids, states.astype(np.float32), mask)
