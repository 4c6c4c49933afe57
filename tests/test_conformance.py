"""Every public loss, metric and layer keeps the promises, and has an example to prove it on."""

import inspect
import re

import keras
import numpy as np
import pytest
from examples_by_class import (
    EXAMPLES,
    LAYER_EXAMPLES,
    NEED_HOST,
    NEED_STATIC_SIZES,
    WRAPPERS,
    weights_shape,
)
from support import BACKEND, close

import kerasx
from kerasx import testing
from kerasx.core.convert import dtype_of
from kerasx.testing.common import assert_same

PER_IMAGE_FUNCTIONS = {"SSIM", "MultiScaleSSIM", "PSNR", "AreaError"}
# The other backends have no unknown sizes or ragged tensors, and compile no eager call.
ONLY_ON = {"unknown_sizes": "tensorflow", "ragged": "tensorflow", "repeated_call": "jax"}
KINDS = {
    keras.losses.Loss: (testing.check_loss, testing.LOSS_CHECKS),
    keras.metrics.Metric: (testing.check_metric, testing.METRIC_CHECKS),
    keras.layers.Layer: (testing.check_layer, testing.LAYER_CHECKS),
}
PUBLIC = {name: getattr(kerasx, name) for name in kerasx.__all__}
# Models are trained, saved and loaded in tests/training.
CLASSES = {
    name: kind
    for name, value in PUBLIC.items()
    for kind in KINDS
    if inspect.isclass(value) and issubclass(value, kind) and not issubclass(value, keras.Model)
}


def test_the_public_list_is_complete_and_every_class_has_an_example():
    visible = {n for n, v in vars(kerasx).items() if n[0] != "_" and not inspect.ismodule(v)}
    assert visible == set(PUBLIC)
    assert {*EXAMPLES, *LAYER_EXAMPLES} == set(CLASSES)


def jit_marks(name):
    """With checks on, the base classes keep losses and metrics out of torch's graph, so one of
    each kind shows what torch.compile does with all. Tracing Keras's step takes seconds."""
    traced = name in LAYER_EXAMPLES or name in ("DiceLoss", "WeightedSumLoss", "HausdorffDistance")
    return [pytest.mark.slow] + [pytest.mark.outside_torch_graph] * (not traced)


@pytest.mark.parametrize(
    ("name", "check"),
    [
        pytest.param(name, check, marks=jit_marks(name) if check == "jit" else [])
        for name in CLASSES
        for check in KINDS[CLASSES[name]][1]
        if check != "unknown_sizes" or name not in NEED_STATIC_SIZES
        if ONLY_ON.get(check, BACKEND) == BACKEND
        if (check, BACKEND) != ("jit", "tensorflow") or name not in NEED_HOST
    ],
)
@pytest.mark.filterwarnings("ignore:.*padding")  # some checks pass no mask
@pytest.mark.filterwarnings("ignore:.*share a bin")
def test_promise(name, check):
    if name in LAYER_EXAMPLES:
        options, inputs, mask = LAYER_EXAMPLES[name]
        testing.check_layer(PUBLIC[name](**options), *inputs, mask=mask, only=check)
        return
    options, batch = EXAMPLES[name]
    KINDS[CLASSES[name]][0](PUBLIC[name](**options), *batch, only=check)


@pytest.mark.parametrize("name", CLASSES)
@pytest.mark.any_backend
def test_registered_name(name):
    assert keras.saving.get_registered_object(f"kerasx>{name}") is PUBLIC[name]


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - WRAPPERS))
def test_function(name):
    options, batch = EXAMPLES[name]
    if name in ("AUROC", "AveragePrecision"):
        # Their functions are exact, which the classes are only if no two scores share a bin.
        options = {**options, "num_bins": 2**21}
    instance = PUBLIC[name](**options)
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    snake_case = (
        snake_case.replace("multi_scale", "ms")
        .replace("spot_offset_loss", "spot_rmse")
        .replace("io_u", "iou")
    )
    function = PUBLIC[instance.name]
    assert function.__name__ == instance.name == snake_case == PUBLIC[name](**options).name
    assert inspect.getdoc(PUBLIC[name]) in function.__doc__
    parameters = {"y_true", "y_pred", "sample_weight", *instance.get_config()}
    assert set(inspect.signature(function).parameters) == parameters
    if options.get("per_sample") and options.get("average", "") is None:
        return  # the function gives the table of samples, which test_per_sample covers
    expected = instance(*batch)
    expected = keras.ops.stack(list(expected.values())) if isinstance(expected, dict) else expected
    actual = function(*batch, **options)
    close(
        keras.ops.mean(actual) if name in PER_IMAGE_FUNCTIONS else actual,
        keras.ops.convert_to_numpy(expected),
    )


@pytest.mark.skipif(BACKEND == "jax", reason="JAX has no float64 unless it is switched on")
@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - WRAPPERS))
@pytest.mark.filterwarnings("ignore:.*share a bin")
def test_float64_gives_what_float32_does(name):
    options, (y_true, y_pred) = EXAMPLES[name]
    batch = y_true, y_pred, np.random.default_rng(0).integers(0, 2, weights_shape(name))
    narrow, wide = (PUBLIC[name](**options, dtype=x)(*batch) for x in ("float32", "float64"))
    assert_same(wide, narrow, "float64")
    expected = "float64" if BACKEND == "tensorflow" else "float32"
    assert {dtype_of(x) for x in keras.tree.flatten(wide)} == {expected}
