import keras
import numpy as np
import pytest
from support import BACKEND

import kerasx

pytestmark = pytest.mark.each_backend


@pytest.mark.skipif(BACKEND != "tensorflow", reason="the other compilers reach the host")
@pytest.mark.parametrize(
    "metric", [kerasx.PanopticQuality(channel_axis=None), kerasx.SpotF1Score(cell_size=4)]
)
def test_under_xla_the_error_names_the_remedy(metric):
    batch = np.ones((2, 2, 2, 3), "float32")
    model = keras.Sequential([keras.Input(batch.shape[1:]), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[metric], jit_compile=True)
    with pytest.raises(ValueError, match=f"{type(metric).__name__}: .*jit_compile=False"):
        model.evaluate(batch, batch, verbose=0)
    model.compile(loss="mse", metrics=[metric], jit_compile=False)
    assert model.evaluate(batch, batch, verbose=0) == [0, 1]
