"""Every public loss, metric and layer keeps the promises, and has an example to prove it on."""

import inspect
import re

import keras
import numpy as np
import pytest
from examples_by_class import (
    EXAMPLES,
    LAYER_EXAMPLES,
    NEED_STATIC_SIZES,
    ONE_OF_EACH_KIN,
    WRAPPERS,
    weights_shape,
)
from support import BACKEND, array, close

import kerasx
from kerasx import testing
from kerasx.base.tensors import dtype_of
from kerasx.testing.common import assert_same

# The other backends have no unknown sizes or ragged tensors, and compile no eager call.
ONLY_ON = {"unknown_sizes": "tensorflow", "ragged": "tensorflow", "repeated_call": "jax"}
# These vary the input's form or size, which the same code handles on every backend.
SAME_ON_ALL = {"batch_splits", "merging", "wholly_ignored", "data_format", "label_forms", "copy"}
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
# JAX and TensorFlow take these in turn. A layer is of a kin of its own.
TURN = {name: at % 2 for at, name in enumerate([*ONE_OF_EACH_KIN, *LAYER_EXAMPLES])}


def marks_of(name, check):
    """test_families.py holds each formula and its gradient to a reference on every backend."""
    is_repeated = check in SAME_ON_ALL or (check == "gradient" and name in EXAMPLES)
    is_repeated |= check in ("empty_batch", "large_logits", "minus_infinity", "remedies")
    if is_repeated or name not in TURN:
        return [pytest.mark.full_matrix]
    if ONLY_ON.get(check) == "tensorflow":
        return []
    return [pytest.mark.full_matrix(("jax", "tensorflow")[TURN[name]])]


def test_the_public_list_is_complete_and_every_class_has_an_example():
    visible = {n for n, v in vars(kerasx).items() if n[0] != "_" and not inspect.ismodule(v)}
    assert visible == set(PUBLIC)
    assert {*EXAMPLES, *LAYER_EXAMPLES} == set(CLASSES)


@pytest.mark.parametrize(
    ("name", "check"),
    [
        pytest.param(name, check, marks=marks_of(name, check))
        for name in CLASSES
        for check in KINDS[CLASSES[name]][1]
        # test_families.py makes these two for many classes at once.
        if check not in ("jit", "file")
        if check != "unknown_sizes" or name not in NEED_STATIC_SIZES
        if ONLY_ON.get(check, BACKEND) == BACKEND
    ],
)
@pytest.mark.each_backend
def test_promise(name, check):
    if name in LAYER_EXAMPLES:
        options, inputs, mask = LAYER_EXAMPLES[name]
        left_out = testing.check_layer(PUBLIC[name](**options), *inputs, mask=mask, only=check)
    else:
        options, batch = EXAMPLES[name]
        left_out = KINDS[CLASSES[name]][0](PUBLIC[name](**options), *batch, only=check)
    if left_out:
        pytest.skip(f"not applicable: {left_out[check]}")


@pytest.mark.parametrize("name", CLASSES)
def test_registered_name(name):
    assert keras.saving.get_registered_object(f"kerasx>{name}") is PUBLIC[name]


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - WRAPPERS))
def test_function(name):
    options, batch = EXAMPLES[name]
    instance = PUBLIC[name](**options)
    of_state = {"num_bins", "max_rows"} if hasattr(instance, "max_rows") else set()
    options = {key: x for key, x in options.items() if key not in of_state}
    snake_case = re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()
    snake_case = (
        snake_case.replace("multi_scale", "ms")
        .replace("spot_offset_loss", "spot_rmse")
        .replace("io_u", "iou")
    )
    function = PUBLIC[instance.name]
    assert function.__name__ == instance.name == snake_case == PUBLIC[name](**options).name
    assert inspect.getdoc(PUBLIC[name]).partition("Args:")[0] in function.__doc__
    assert not any(f"    {x}:" in function.__doc__ for x in of_state)
    parameters = {"y_true", "y_pred", "sample_weight", *instance.get_config()} - of_state
    parameters |= {"gallery"} if name.startswith("Retrieval") else set()
    assert set(inspect.signature(function).parameters) == parameters
    assert all(f"    {x}:" in function.__doc__ for x in parameters & {*instance.get_config()})
    expected = instance(*batch)
    expected = keras.ops.stack(list(expected.values())) if isinstance(expected, dict) else expected
    actual = function(*batch, **options)
    # Some functions give a row per sample, in which NaN is no score.
    actual, expected = array(actual), array(expected)
    close(np.nanmean(actual, 0) if actual.ndim > expected.ndim else actual, expected)


@pytest.mark.parametrize("name", sorted(set(EXAMPLES) - WRAPPERS))
def test_float64_is_honoured_or_refused(name):
    options, (y_true, y_pred) = EXAMPLES[name]
    batch = y_true, y_pred, np.random.default_rng(0).integers(0, 2, weights_shape(name))
    narrow = PUBLIC[name](**options)
    loaded = PUBLIC[name].from_config({**narrow.get_config(), "dtype": "float64"})
    assert_same(wide := loaded(*batch), narrow(*batch), "float64")
    if BACKEND == "tensorflow":
        assert {dtype_of(x) for x in keras.tree.flatten(wide)} == {"float64"}
    else:
        with pytest.raises(
            ValueError, match=f"dtype must be .* rounds float64 to that on {BACKEND}"
        ):
            PUBLIC[name](**options, dtype="float64")
