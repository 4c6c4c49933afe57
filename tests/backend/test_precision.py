"""Losses and metrics keep float32's digits where matrix products round their factors."""

import contextlib

import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES
from kernel_support import agree
from support import BACKEND, array

import kerasx
from kerasx.backend import backend, ops, switch
from kerasx.testing.common import tensor

ONLY_TORCH = pytest.mark.skipif(BACKEND != "torch", reason="it is about torch's settings")
WITH_PRODUCTS = ["TripletLoss", "SupervisedContrastiveLoss", "KappaLoss"]
# An extractor is a model, and computes as precisely as the user's other models.
SCORERS = [name for name in EXAMPLES if name != "PerceptualLoss"]


def scorer(name):
    """The example's object as a function of the prediction: a loss's gradient too."""
    options, (y_true, y_pred) = EXAMPLES[name]
    subject = getattr(kerasx, name)(**options)
    if isinstance(subject, keras.Metric):
        return lambda x: keras.tree.flatten(subject(y_true, x)), tensor(y_pred)
    return lambda x: backend.value_and_gradient(lambda x: subject(y_true, x), x), tensor(y_pred)


@contextlib.contextmanager
def torch_with_rounded_products():
    """Allows bfloat16 products, and rounds as a processor that has them would."""
    import torch
    from torch.utils._python_dispatch import TorchDispatchMode

    class Rounding(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            name = function.overloadpacket.__name__
            if name in ("mm", "bmm", "addmm", "mv", "dot") or name.startswith("convolution"):
                arguments = [
                    x.bfloat16().float() if getattr(x, "dtype", None) == torch.float32 else x
                    for x in arguments
                ]
            return function(*arguments, **(options or {}))

    before = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("medium")
    try:
        with Rounding():
            yield
    finally:
        torch.set_float32_matmul_precision(before)


def under_autocast():
    import torch

    return torch.autocast(tensor(0.0).device.type, torch.float16)


@ONLY_TORCH
@pytest.mark.parametrize("name", SCORERS)
def test_torch_s_settings_change_no_value_or_gradient(name):
    def results():
        function, x = scorer(name)
        return [np.nan_to_num(array(x), nan=-1) for x in function(x)]

    expected = results()
    for setting in torch_with_rounded_products, under_autocast:
        with setting():
            for pair in zip(results(), expected, strict=True):
                agree(*pair)


def roundable_products(function, x):
    """The float32 products in a compiled program that do not ask for the highest precision."""
    if BACKEND == "jax":
        import jax

        with jax.default_matmul_precision("default"):
            lines = jax.jit(function).lower(x).as_text().splitlines()
        products = [x for x in lines if "dot_general" in x or "stablehlo.convolution" in x]
        return [x for x in products if "HIGHEST" not in x]
    import tensorflow as tf

    graph = tf.function(function, jit_compile=True).get_concrete_function(x).graph
    products = [
        x for x in graph.get_operations() if any(y in x.type for y in ("MatMul", "Einsum", "Conv"))
    ]
    return [x.name for x in products if x.outputs[0].dtype == tf.float32]


@pytest.mark.each_backend
@pytest.mark.skipif(BACKEND == "torch", reason="it is about the programs that XLA gets")
@pytest.mark.parametrize(
    "name",
    [
        pytest.param(name, marks=[] if name in WITH_PRODUCTS else pytest.mark.full_matrix)
        for name in SCORERS
        if issubclass(getattr(kerasx, name), keras.Loss)
    ],
)
def test_a_gpu_gets_no_product_that_it_may_round(name):
    assert roundable_products(lambda x: x @ x, tensor(np.eye(2)))
    with switch.forced("gpu"):
        assert not roundable_products(*scorer(name))


@pytest.mark.each_backend
@pytest.mark.parametrize("path", ["cpu", "gpu"])
def test_an_exact_product_and_its_gradient_equal_numpy_s(path):
    left, right, slope = np.random.default_rng(0).normal(size=(3, 2, 5, 5)).astype("float32")

    def total(x):
        return ops.sum(ops.exact_matmul(x, tensor(right)) * tensor(slope))

    rounding = torch_with_rounded_products if BACKEND == "torch" else contextlib.nullcontext
    with switch.forced(path), rounding():
        agree(ops.exact_matmul(tensor(left), tensor(right)), left.astype(float) @ right, 1e-6)
        gradient = backend.value_and_gradient(total, tensor(left))[1]
    agree(gradient, slope.astype(float) @ right.swapaxes(1, 2), 1e-6)


@ONLY_TORCH
@pytest.mark.slow
def test_an_exact_product_stays_in_torch_s_graph():
    import torch

    x = np.random.default_rng(0).normal(size=(5, 5)).astype("float32")
    square = torch.compile(lambda x: ops.exact_matmul(x, x), fullgraph=True)
    for setting in contextlib.nullcontext, under_autocast:
        with setting():
            agree(square(tensor(x)), x.astype(float) @ x, 1e-6)
