import numpy as np
import pytest
from support import close

import kerasx

CHAINS = np.random.default_rng(0).normal(size=(3, 2500, 2)).cumsum(axis=1)


def test_each_point_is_the_estimate_from_the_first_draws(tmp_path):
    names, path = ["_mass", r"$\c$"], tmp_path / "time.png"
    options = {"chain_axis": 0, "window_factor": 3}
    figure = kerasx.plot_autocorrelation_time(
        CHAINS, burn_in=0.2, num_points=3, parameter_names=names, path=path, **options
    )
    *curves, limit = figure.axes[0].lines
    lengths = [20, 200, 2000]
    expected = [
        kerasx.autocorrelation_time(CHAINS[:, 500 : 500 + n], min_length_factor=0, **options)
        for n in lengths
    ]
    close([curve.get_xdata() for curve in curves], [lengths] * 2)
    close([curve.get_ydata() for curve in curves], np.transpose(expected))
    close(limit.get_xydata(), [[20, 0.4], [200, 4], [2000, 40]])
    assert [text.get_text() for text in figure.legends[0].get_texts()] == names
    assert path.read_bytes().startswith(b"\x89PNG")


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_chain_that_never_moves_has_no_points(tmp_path):
    figure = kerasx.plot_autocorrelation_time([1] * 5, min_length_factor=0, path=tmp_path / "a.svg")
    (curve,) = figure.axes[0].lines
    assert np.isnan(curve.get_ydata()).all()


@pytest.mark.parametrize(
    ("options", "words"),
    [({"parameter_names": ["a"]}, "1 names, but there are 2"), ({"num_points": 1}, "num_points")],
)
def test_errors(options, words):
    with pytest.raises(ValueError, match=f"plot_autocorrelation_time: .*{words}"):
        kerasx.plot_autocorrelation_time(CHAINS, chain_axis=0, **options)
