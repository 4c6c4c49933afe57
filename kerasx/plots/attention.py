"""Draws attention scores with their tokens."""

import math
import os
import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.backend import ops
from kerasx.base import parsers
from kerasx.base.tensors import read_array, to_numpy
from kerasx.checks import Checks
from kerasx.plots.figures import PLAIN, Array, finish, label_table, new_figure

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TOKEN_INCHES = 0.22
_MOST_ACROSS = 4
# Control characters, surrogates and unassigned code points, which would break a line or an SVG.
_INVISIBLE = ("Cc", "Cs", "Cn")


def plot_attention(
    scores: Any,
    query_tokens: Any = None,
    key_tokens: Any = None,
    *,
    sample: int = 0,
    heads: int | Sequence[int] | None = None,
    average_heads: bool = False,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws one sample's attention: a panel for each head, with a row for each query.

    All panels share one colour scale, on which NaN and infinity are red. Past 60 tokens only some
    are named.

    Args:
        scores: `(batch, heads, queries, keys)`, as an attention layer returns them, or one
            sample's `(heads, queries, keys)`, or one head's `(queries, keys)`.
        query_tokens: One string or id for each query, or such a list for each sample.
        key_tokens: Likewise. By default the query tokens, if there are as many keys as queries.
        sample: Which sample of the batch to draw.
        heads: Which head or heads to draw; all by default.
        average_heads: Draws the mean of those heads in one panel.
        path: Where to save the figure too. The extension picks the format.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> figure = kerasx.plot_attention(np.eye(2), ["a", "b"])
        >>> figure.axes[0].get_xlabel()
        'Key'
    """
    checks = Checks("plot_attention")
    batch = _read_scores(scores, checks)
    samples, head_count, queries, keys = batch.shape
    sample = parsers.parse(checks.owner, "sample", sample, parsers.integer(-samples, samples - 1))
    some_heads = parsers.optional(
        parsers.one_or_several(parsers.integer(-head_count, head_count - 1))
    )
    given = parsers.as_tuple(parsers.parse(checks.owner, "heads", heads, some_heads))
    chosen = [head % head_count for head in given or range(head_count)]
    tables = batch[sample, chosen].astype(np.float64)
    tables[~np.isfinite(tables)] = np.nan
    if (tables < 0).any():
        raise checks.error(
            f"scores holds {np.nanmin(tables):g}, but attention is never negative. Pass what "
            "return_attention_scores=True returns, or take the softmax of logits."
        )
    titles = [f"Head {head}" if head_count > 1 else "" for head in chosen]
    if parsers.parse(checks.owner, "average_heads", average_heads, parsers.flag) and chosen[1:]:
        tables, titles = tables.mean(axis=0, keepdims=True), [f"Mean of {len(chosen)} heads"]
    if key_tokens is None and keys == queries:
        key_tokens = query_tokens
    rows = _read_tokens(query_tokens, "query_tokens", queries, sample, samples, checks)
    columns = _read_tokens(key_tokens, "key_tokens", keys, sample, samples, checks)

    # A single row or column still needs room for the title and the axis labels.
    width, height = (min(max(count * _TOKEN_INCHES, 1.8), 14) for count in (keys, queries))
    left, below = (0.7 + 0.08 * max(map(len, names)) for names in (rows, columns))
    across = math.ceil(len(tables) / math.ceil(len(tables) / _MOST_ACROSS))
    down = math.ceil(len(tables) / across)
    figure = new_figure(across * (width + left) + 1, down * (height + below + 0.3), checks)
    top = np.nanmax(tables, initial=0) or 1
    for index, (table, title) in enumerate(zip(tables, titles, strict=True)):
        axes = figure.add_subplot(down, across, index + 1, facecolor="red")
        cell_shape = (height / queries) / (width / keys)
        shading = axes.imshow(table, cmap="Blues", vmin=0, vmax=top, aspect=cell_shape)
        label_table(axes, rows, columns, rotation=90)
        axes.set(xlabel="Key", ylabel="Query")
        flag = " (holds NaN or inf)" if np.isnan(table).any() else ""
        axes.set_title(f"{title}{flag}".strip(), **PLAIN)
    figure.colorbar(shading, ax=figure.axes, label="Attention", shrink=0.8)
    return finish(figure, path)


def _read_scores(scores: Any, checks: Checks) -> Array:
    if isinstance(scores, tuple) and any(map(ops.is_tensor, scores)):
        raise TypeError(
            f"{checks.owner}: scores must be one tensor; got a tuple of {len(scores)}. Unpack it: "
            "output, scores = layer(x, return_attention_scores=True)."
        )
    array = read_array(scores, "scores", checks)
    if not 2 <= array.ndim <= 4 or not array.size:
        raise checks.error(
            f"scores has shape {array.shape}, but must be (batch, heads, queries, keys), "
            "(heads, queries, keys) or (queries, keys), and not empty."
        )
    return array[(None,) * (4 - array.ndim)]


def _read_tokens(
    tokens: Any, role: str, count: int, sample: int, samples: int, checks: Checks
) -> list[str]:
    if tokens is None:
        return [str(position) for position in range(count)]
    items = _listed(tokens)
    if items and _listed(items[0]) is not None:
        if len(items) != samples:
            raise checks.error(
                f"{role} has {len(items)} lists of tokens, but scores has {samples} samples. Pass "
                "a list for each sample, or only the tokens of the one to draw."
            )
        items = _listed(items[sample])
    if items is None or not all(isinstance(item, str | bytes | int | np.integer) for item in items):
        raise TypeError(
            f"{checks.owner}: {role} must be a list of strings or ids, or such a list for each "
            f"sample; got a {type(tokens).__name__} that is not. Split a text into its tokens."
        )
    if len(items) != count:
        raise checks.error(
            f"{role} has {len(items)} tokens, but scores has {count} positions for them. Include "
            "special and padding tokens, or slice the scores."
        )
    return [_visible(item) for item in items]


def _listed(value: Any) -> list[Any] | None:
    value = to_numpy(value) if ops.is_tensor(value) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else None


def _visible(token: Any) -> str:
    text = token.decode(errors="backslashreplace") if isinstance(token, bytes) else str(token)
    return "".join(
        ascii(letter)[1:-1] if unicodedata.category(letter) in _INVISIBLE else letter
        for letter in text
    )
