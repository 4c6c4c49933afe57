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


@pytest.mark.skipif(BACKEND != "jax", reason="it is about JAX's callbacks")
def test_without_a_cpu_the_error_names_jax_s_setting(monkeypatch):
    import jax

    def without_cpu(*arguments, backend=None):
        if backend == "cpu":
            raise RuntimeError("Unknown backend cpu. Available backends are ['cuda']")
        return local_devices(*arguments, backend=backend)

    local_devices = jax.local_devices
    monkeypatch.setattr(jax, "local_devices", without_cpu)
    batch = np.ones((2, 2, 2, 3), "float32")
    model = keras.Sequential([keras.Input(batch.shape[1:]), keras.layers.Identity()])
    model.compile(loss="mse", metrics=[kerasx.PanopticQuality(channel_axis=None)])
    with pytest.raises(RuntimeError, match=r"Set JAX_PLATFORMS=.*,cpu"):
        model.evaluate(batch, batch, verbose=0)
    # An eager call needs no callback.
    model.compile(loss="mse", metrics=[kerasx.PanopticQuality(channel_axis=None)], run_eagerly=True)
    assert model.evaluate(batch, batch, verbose=0) == [0, 1]
