import warnings

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import signal
from support import close

import kerasx

pytestmark = pytest.mark.filterwarnings("error:autocorrelation_time")


def ar1(a, shape, seed=0):
    """x[t] = a x[t - 1] + noise, along the last axis."""
    return signal.lfilter([1], [1, -a], np.random.default_rng(seed).normal(size=shape))


def by_definition(chains, window_factor):
    centred = chains - chains.mean(axis=1, keepdims=True)
    total = 1.0
    for lag in range(1, chains.shape[1]):
        total += 2 * np.mean([x[lag:] @ x[:-lag] / (x @ x) for x in centred])
        if lag >= window_factor * total:
            break
    return total


@pytest.mark.parametrize("a", [-0.9, -0.45, -0.1, 0, 0.5, 0.9, 0.97])
def test_ar1(a):
    # Sokal's relative error, sqrt(20 time / draws), is at most 2.6% here.
    time = kerasx.autocorrelation_time(ar1(a, (8, 250_000)), chain_axis=0)
    assert type(time) is float
    assert time == pytest.approx((1 + a) / (1 - a), rel=0.06)


@given(st.floats(0, 0.99), st.integers(1, 4), st.integers(2, 200), st.floats(1, 10), st.integers(0))
def test_equals_the_sum_over_lags_in_any_unit(a, count, draws, window_factor, seed):
    chains = ar1(a, (count, draws), seed)
    options = {"chain_axis": 0, "window_factor": window_factor}
    for scale in (1, 1e-200, -1e200):
        with warnings.catch_warnings(action="ignore"):
            time = kerasx.autocorrelation_time((chains + 100) * scale, **options)
        close(time, by_definition(chains, window_factor), 1e-8, 1e-8)


def test_axes_of_chains_and_parameters():
    chains = np.stack([ar1(a, (3, 2000)) for a in (0.2, 0.8)], -1)
    expected = [by_definition(chains[..., at], 5) for at in range(2)]
    for axis in (0, 1, -1):
        close(kerasx.autocorrelation_time(np.moveaxis(chains, 0, axis), chain_axis=axis), expected)
    alone = [[by_definition(chain[None, :, at], 5) for at in range(2)] for chain in chains]
    close(kerasx.autocorrelation_time(chains.transpose(1, 0, 2)), alone)


def test_lists_tensors_and_booleans():
    chain = ar1(0.5, 1000) > 0
    for form in (chain, chain.tolist(), keras.ops.convert_to_tensor(chain, "bfloat16")):
        close(kerasx.autocorrelation_time(form), by_definition(chain[None] * 1.0, 5))


def test_burn_in_is_not_read():
    chain = ar1(0.5, 2000)
    chain[:500] = np.nan
    close(kerasx.autocorrelation_time(chain, burn_in=0.25), by_definition(chain[None, 500:], 5))


def test_many_short_chains_are_still_too_short():
    chains = ar1(0.95, (100, 500))
    with pytest.warns(UserWarning, match="too short.* 500 draws"):
        kerasx.autocorrelation_time(chains, chain_axis=0)
    kerasx.autocorrelation_time(chains, chain_axis=0, min_length_factor=0)


def test_an_estimate_near_zero_does_not_vouch_for_a_few_draws():
    with pytest.warns(UserWarning, match="too short|not positive") as caught:
        kerasx.autocorrelation_time([1, 2, 3])
    assert "at least 50" in str(caught[0].message)


def test_chains_in_different_modes_are_worth_about_one_draw_each():
    chains = ar1(0.5, (4, 5000))
    close(kerasx.autocorrelation_time(chains, chain_axis=0), by_definition(chains, 5))
    with pytest.warns(UserWarning, match="too short"):
        time = kerasx.autocorrelation_time(chains + np.c_[[0, 0, 20, 20]], chain_axis=0)
    assert 2 < chains.size / time < 5


def test_a_parameter_that_never_moves():
    chain = np.stack([ar1(0.5, 1000), np.full(1000, 0.1)], -1)
    with pytest.warns(UserWarning, match=r"never moves at parameter \[1\]"):
        close(kerasx.autocorrelation_time(chain), [by_definition(chain.T[:1], 5), np.inf])


@pytest.mark.parametrize(
    ("chain", "options", "error", "words"),
    [
        (1.0, {}, ValueError, "at least 2 draws"),
        ([], {}, ValueError, "at least 2 draws"),
        ([[1, 2, 3]], {}, ValueError, "at least 2 draws"),
        ([1, 2, 3], {"chain_axis": 0}, ValueError, "at least 2 draws"),
        ([1, 2, 3], {"burn_in": 0.9}, ValueError, "at least 2 draws"),
        ([1, 2, 3], {"burn_in": 100}, ValueError, "burn_in must be"),
        ([1, 2, 3], {"chain_axis": 1}, ValueError, "chain_axis is 1"),
        ([1, 2, 3], {"window_factor": 0}, ValueError, "window_factor must be"),
        ([1, 2, 3], {"min_length_factor": "50"}, TypeError, "min_length_factor must be"),
        ([1, np.inf, 3], {}, ValueError, "NaN or infinity"),
        ([[1, 2], [3]], {}, TypeError, "same length"),
        ([1j, 2], {}, TypeError, "real numbers"),
    ],
)
def test_errors(chain, options, error, words):
    with pytest.raises(error, match=f"autocorrelation_time: .*{words}"):
        kerasx.autocorrelation_time(chain, **options)
