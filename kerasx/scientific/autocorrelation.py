"""The integrated autocorrelation time of Markov chains, on the host in float64."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.tensors import read_array
from kerasx.checks import Checks

Array = NDArray[np.float64]

# So many standard errors below 0, a correlation is no chance.
_SURE_DEVIATIONS = 4
# A chain of fewer times than this says too little about how far its mean may stray.
_LONG_ENOUGH = 50
_FALSE_ALARMS = 1e-6


def autocorrelation_time(
    chain: Any,
    *,
    chain_axis: int | None = None,
    burn_in: float = 0.0,
    window_factor: float = 5.0,
    min_length_factor: float = 50.0,
) -> float | Array:
    """How many draws of a chain are worth one independent draw: `1 + 2 sum(rho(lag))`.

    Each chain's autocorrelation `rho` comes from an FFT. Their mean over the chains is summed up
    to Sokal's window: the first lag that is at least `window_factor` times the sum so far.
    Anticorrelated draws get the window of their autocorrelation with alternating signs. Chains
    that are stuck in different modes get the far longer time that their means show.

    Args:
        chain: (draws,) or (draws, ...parameters), with a further axis if there are several chains.
        chain_axis: The axis of the chains: 0 for (chains, draws, ...), 1 for (draws, chains, ...).
        burn_in: The share of the draws to drop from the start.
        window_factor: A larger one gives less bias and more noise.
        min_length_factor: Warns if each chain is shorter than so many times the estimate, or than
            so many draws. 0 turns that off.

    Returns:
        A float, or a NumPy array of the parameters' shape. It is infinite, with a warning, for a
        parameter that never moves in some chain.

    Examples:
        >>> noise = np.random.default_rng(0).normal(size=50_000)
        >>> round(kerasx.autocorrelation_time(np.repeat(noise, 4)))
        4

    References:
        Sokal, "Monte Carlo methods in statistical mechanics", 1997.
    """
    owner = "autocorrelation_time"
    factor = parsers.parse(owner, "window_factor", window_factor, parsers.positive)
    least = parsers.parse(owner, "min_length_factor", min_length_factor, parsers.non_negative)
    chains = read_chains(chain, chain_axis, burn_in, Checks(owner))
    times, draws = integrated_times(chains, factor), chains.shape[1]
    moves = np.isfinite(times)
    if not moves.all():
        where = f" at parameter {np.argwhere(~moves)[0].tolist()}" if times.ndim else ""
        warnings.warn(
            f"{owner}: a chain never moves{where}, so its time is infinite. Leave out fixed "
            "parameters, and check the sampler's acceptance rate.",
            stacklevel=2,
        )
    # A handful of draws always gives an estimate near 0, which must not count as long enough.
    needed = least * times[moves].max(initial=1.0)
    if draws < needed:
        warnings.warn(
            f"{owner}: the chain is too short, and the estimate is probably too low. It has "
            f"{draws} draws after burn-in; run it for at least {np.ceil(needed):.0f}.",
            stacklevel=2,
        )
    if (times <= 0).any():
        warnings.warn(
            f"{owner}: an estimate is not positive. The draws are too few; run the chain longer.",
            stacklevel=2,
        )
    return times if times.ndim else float(times)


def read_chains(chain: Any, chain_axis: int | None, burn_in: float, checks: Checks) -> Array:
    """(chains, draws, ...parameters), without the burn-in."""
    axis = parsers.parse(
        checks.owner, "chain_axis", chain_axis, parsers.optional(parsers.integer())
    )
    share = parsers.parse(checks.owner, "burn_in", burn_in, parsers.rate)
    remedy = "Cut several chains to the same length."
    array = np.asarray(read_array(chain, "chain", checks, remedy), np.float64)
    if axis is not None and not -array.ndim <= axis < array.ndim:
        raise checks.error(f"chain_axis is {axis}, but chain has shape {array.shape}.")
    chains = array[None] if axis is None else np.moveaxis(array, axis, 0)
    if chains.ndim > 1:
        chains = chains[:, round(share * chains.shape[1]) :]
    if chains.ndim < 2 or chains.shape[1] < 2 or chains.size == 0:
        raise checks.error(
            f"chain must have at least 2 draws after burn-in; got shape {array.shape} with "
            f"chain_axis={axis} and burn_in={share}. Draws lie along the first axis that is not "
            "chain_axis."
        )
    if not np.isfinite(chains).all():
        raise checks.error("chain holds NaN or infinity. Drop those chains, or raise burn_in.")
    return np.asarray(chains)


def integrated_times(chains: Array, window_factor: float) -> Array:
    """The time of each parameter of (chains, draws, ...parameters)."""
    times = np.empty(chains.shape[2:])
    # One at a time, since the transforms take several times the memory of their input.
    for parameter in np.ndindex(times.shape):
        times[parameter] = _integrated_time(chains[:, :, *parameter], window_factor)
    return times


def _integrated_time(chains: Array, window_factor: float) -> float:
    from scipy import fft

    spans = np.ptp(chains, axis=1, keepdims=True)
    if not spans.all():
        return np.inf
    # In units of the span no square overflows or vanishes.
    scaled = (chains - chains[:, :1]) / spans
    draws = chains.shape[1]
    # Zeros up to twice the length keep the end from wrapping round to the start.
    size = fft.next_fast_len(2 * draws, real=True)
    spectrum = fft.rfft(scaled - scaled.mean(axis=1, keepdims=True), size)
    covariances = fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, :draws]
    rho, lags = (covariances / covariances[:, :1]).mean(axis=0), np.arange(draws)
    sums = reach = 2 * np.cumsum(rho) - 1
    if rho[1] < -_SURE_DEVIATIONS / np.sqrt(chains.size):
        # The terms alternate, so the sum is small long before they have died out. With half a
        # weight on the last one, it does not swing.
        sums, reach = sums - rho, 2 * np.cumsum(rho * (-1) ** lags) - 1
    # The sum over all lags is 0 but for rounding, so the last lag always closes the window.
    closes = lags >= window_factor * reach
    closes[-1] = True
    return _with_disagreement(float(sums[closes.argmax()]), chains)


def _with_disagreement(time: float, chains: Array) -> float:
    """If the chains' means differ by far more than `time` explains, the time that they show."""
    from scipy import special

    count, draws = chains.shape
    if count == 1 or draws < _LONG_ENOUGH * max(time, 1):
        return time
    scaled = (chains - chains[0, 0]) / np.ptp(chains)
    shown = float(draws * scaled.mean(axis=1).var(ddof=1) / scaled.var())
    by_chance = special.chdtri(count - 1, _FALSE_ALARMS) / (count - 1) * max(time, 1)
    return shown if shown > by_chance else time
