"""Losses and layers under each backend's own transformations, and called again and again."""

import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES
from support import BACKEND, close, value_and_gradient

import kerasx
from kerasx.testing.common import count_compilations, tensor

pytestmark = pytest.mark.each_backend

LOSSES = [name for name in EXAMPLES if issubclass(getattr(kerasx, name), keras.Loss)]
# JAX compiles every step of these, so there they are those with a hand-written gradient.
ON_JAX = ["DiceLoss", "TverskyLoss", "SSIMLoss"]


@pytest.mark.slow
@pytest.mark.parametrize("name", {"torch": LOSSES, "jax": ON_JAX}.get(BACKEND, []))
def test_forward_mode_and_functional_gradients(name):
    options, (y_true, y_pred) = EXAMPLES[name]
    loss, direction = getattr(kerasx, name)(**options), np.cos(y_pred * 50)
    value, gradient = value_and_gradient(loss, y_true, y_pred)
    transforms = pytest.importorskip("torch.func" if BACKEND == "torch" else "jax")
    found = transforms.jvp(lambda x: loss(y_true, x), (tensor(y_pred),), (tensor(direction),))
    close(found[0], value)
    close(found[1], np.sum(gradient * direction), atol=1e-5, rtol=1e-4)
    close(transforms.grad(lambda x: loss(y_true, x))(tensor(y_pred)), gradient, atol=1e-5)


@pytest.mark.skipif(BACKEND != "torch", reason="about torch.func")
def test_under_torch_func_a_check_raises_or_under_vmap_gives_infinity():
    from torch import func

    ids, scores = tensor([[[0, 1]], [[0, 5]]]), tensor(np.full((2, 1, 2, 2), 0.5))
    with pytest.raises(ValueError, match="y_true holds 5"):
        func.grad(lambda x: kerasx.dice_loss(ids[1], x))(scores[1])
    close(func.vmap(kerasx.dice_loss)(ids, scores), [0.5, np.inf], atol=1e-5)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "jax", reason="only JAX compiles an eager call")
def test_the_same_eager_call_compiles_nothing_again():
    layer = kerasx.SelfAttention(1, 2, causal=True, position_bias=kerasx.ALiBiBias(1))
    model = keras.Sequential([keras.Input((4, 4, 1)), keras.layers.Dense(1, "sigmoid")])
    model.compile(loss=kerasx.BoundaryLoss())
    tokens, masks = np.ones((1, 600, 2), "float32"), np.eye(4)[None, ..., None]

    def run():
        kerasx.distance_transform(masks)
        kerasx.preflight(model, masks, masks)
        layer(tokens)
        layer(tokens[:, :1], cache=layer.init_cache(1, 4))

    run()
    assert count_compilations(run) == 0
