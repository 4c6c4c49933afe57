"""Draws how the estimate of a chain's autocorrelation time settles."""

import os
from typing import TYPE_CHECKING, Any

import numpy as np

from kerasx.base import parsers
from kerasx.checks import Checks
from kerasx.plots.figures import MOST_CURVES, add_legend, finish, new_figure
from kerasx.scientific.autocorrelation import integrated_times, read_chains

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_DRAWS = 20


def plot_autocorrelation_time(
    chain: Any,
    *,
    chain_axis: int | None = None,
    burn_in: float = 0.0,
    window_factor: float = 5.0,
    min_length_factor: float = 50.0,
    num_points: int = 20,
    parameter_names: Any = None,
    path: str | os.PathLike[str] | None = None,
) -> "Figure":
    """Draws `autocorrelation_time` of the first N draws after burn-in against N, per parameter.

    An estimate can be trusted once its curve is level and below the dashed line.

    Args:
        chain: `(draws, ...)`, as for `autocorrelation_time`.
        chain_axis: The axis of the chains, if there are several.
        burn_in: The share of the draws to drop from the start.
        window_factor: As for `autocorrelation_time`.
        min_length_factor: The dashed line is N over this. 0 leaves it out.
        num_points: How many values of N, evenly spaced on a log scale. The last is all draws.
        parameter_names: One per parameter, in the order of a flattened draw.
        path: Where to save the figure too. The extension picks the format.

    Returns:
        A Matplotlib figure. It is not registered with pyplot, so it needs no closing.

    Examples:
        >>> chain = np.random.default_rng(0).normal(size=1000)
        >>> kerasx.plot_autocorrelation_time(chain).axes[0].get_ylabel()
        'Autocorrelation time'
    """
    owner = "plot_autocorrelation_time"
    checks = Checks(owner)
    factor = parsers.parse(owner, "window_factor", window_factor, parsers.positive)
    least = parsers.parse(owner, "min_length_factor", min_length_factor, parsers.non_negative)
    points = parsers.parse(owner, "num_points", num_points, parsers.integer(2))
    chains = read_chains(chain, chain_axis, burn_in, checks)
    names = _read_names(parameter_names, chains.shape[2:], checks)
    figure = new_figure(5.5, 4, checks)

    draws = chains.shape[1]
    lengths = np.unique(np.geomspace(min(_FEWEST_DRAWS, draws), draws, points).round().astype(int))
    times = np.stack([integrated_times(chains[:, :length], factor).ravel() for length in lengths])
    # A log scale has no place for a stuck chain's infinity, or for an estimate of 0 or less.
    times[np.isinf(times) | (times <= 0)] = np.nan
    axes = figure.subplots()
    lines = axes.plot(lengths, times, marker="o", markersize=4)
    shown = times[~np.isnan(times)] if not np.isnan(times).all() else np.ones(1)
    axes.set(ylim=(shown.min() / 2, shown.max() * 2), xlim=(lengths[0] / 1.2, draws * 1.2))
    axes.set(xscale="log", yscale="log", xlabel="Draws per chain", ylabel="Autocorrelation time")
    if least:
        label = f"draws / {least:g}"
        limit = axes.plot(lengths, lengths / least, "--", color="grey", linewidth=1, label=label)
        axes.legend(handles=limit, loc="lower right", frameon=False)
    if (len(names) > 1 or parameter_names is not None) and len(names) <= MOST_CURVES:
        add_legend(figure, [(n, line.get_color()) for n, line in zip(names, lines, strict=True)])
    return finish(figure, path)


def _read_names(parameter_names: Any, shape: tuple[int, ...], checks: Checks) -> list[str]:
    indices = [", ".join(map(str, index)) for index in np.ndindex(shape)]
    if parameter_names is None:
        return indices
    parser = parsers.sequence(parsers.text)
    names = parsers.parse(checks.owner, "parameter_names", parameter_names, parser)
    if len(names) != len(indices):
        raise checks.error(
            f"parameter_names has {len(names)} names, but there are {len(indices)} parameters. "
            "If one axis holds several chains, pass chain_axis."
        )
    return list(names)
