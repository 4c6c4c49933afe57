"""Each check fails for an object that breaks its promise, and passes for a sound one."""

import keras
import numpy as np
import pytest
from keras import ops

import kerasx
from kerasx import testing
from kerasx.base.tensors import dtype_of

random = np.random.default_rng(0)
STATES, MASK = random.normal(size=(3, 5, 4)), np.arange(5) < np.array([[5], [3], [2]])
register = keras.saving.register_keras_serializable("tests")


def is_compiled():
    if keras.config.backend() == "torch":
        import torch

        return torch.compiler.is_compiling()
    return any(word in type(ops.ones(()) + 1).__name__ for word in ("Symbolic", "DynamicJaxpr"))


def distort(fault, x):
    """Faults that losses, metrics and layers can all have."""
    if fault == "jit" and is_compiled():
        return ops.flip(x, -1)
    if fault == "unknown_sizes":
        return ops.reshape(x, [int(size) for size in x.shape])
    if fault == "mixed_precision":
        return ops.cast(x * 1e6, "float32") / 1e6 if "16" in dtype_of(x) else x
    if fault == "gradient":
        return 0.5 * (x + ops.stop_gradient(x))
    return x


@register
class FaultyLoss(keras.losses.Loss):
    def __init__(self, fault=None, gamma=2.0, **options):
        super().__init__(**options)
        self.fault, self.gamma = fault, gamma

    def get_config(self):
        forgets = self.fault in ("config", "file")
        return {"fault": self.fault, **({} if forgets else {"gamma": self.gamma})}

    def __call__(self, y_true, y_pred, sample_weight=None):
        if ops.is_tensor(y_pred):
            y_pred = distort(self.fault, y_pred)
        if self.fault == "label_forms" and np.ndim(y_true) == 4:
            y_pred = np.flip(y_pred, -1)
        value = kerasx.focal_loss(y_true, y_pred, sample_weight, gamma=self.gamma)
        return value + 0 * ops.sum(y_pred) if self.fault == "ignored_content" else value


@register
class FaultyMetric(keras.metrics.Metric):
    def __init__(self, fault=None, average="macro", **options):
        super().__init__(**options)
        self.fault, self.average = fault, average
        self.inner = kerasx.DiceScore(average=average)
        self.extra = self.add_variable((), "zeros")

    def get_config(self):
        forgets = self.fault in ("config", "file")
        return {
            "name": self.name,
            "fault": self.fault,
            **({} if forgets else {"average": self.average}),
        }

    def update_state(self, y_true, y_pred, sample_weight=None):
        if ops.is_tensor(y_pred):
            y_pred = distort(self.fault, y_pred)
        if self.fault == "label_forms" and np.ndim(y_true) == 4:
            y_pred = np.flip(y_pred, -1)
        self.inner.update_state(y_true, y_pred, sample_weight)
        if self.fault == "batch_splits":
            self.extra.assign_add(1.0)
        if self.fault == "merging":
            self.extra.assign(ops.maximum(self.extra, ops.max(y_pred)))
        if self.fault == "ignored_content":
            self.extra.assign_add(0 * ops.sum(y_pred))

    def result(self):
        return self.inner.result() + self.extra + (1.0 if self.fault == "reset" else 0.0)


@register
class FaultyLayer(keras.layers.Layer):
    def __init__(self, fault=None, scale=1.0, **options):
        super().__init__(**options)
        self.fault, self.scale, self.supports_masking = fault, scale, True

    def get_config(self):
        forgets = self.fault in ("config", "file")
        return {"fault": self.fault, **({} if forgets else {"scale": self.scale})}

    def compute_output_shape(self, shape):
        return shape

    def call(self, x):
        axis = {"batch_splits": 0, "ignored_content": 1}.get(self.fault, 2)
        x = distort(self.fault, x)
        return self.scale * ops.tanh(x - ops.mean(x, axis, keepdims=True))


INVARIANTS = {
    "wholly_ignored": None,
    "ragged": "tensorflow",
    "data_format": None,
    "repeated_call": "jax",
    "copy": None,
    "empty_batch": None,
    "large_logits": None,
    "minus_infinity": None,
    "remedies": None,
}
SUBJECTS = {
    "loss": (
        testing.LOSS_CHECKS,
        lambda fault, **only: testing.check_loss(FaultyLoss(fault, 1.0), **only),
    ),
    "metric": (
        testing.METRIC_CHECKS,
        lambda fault, **only: testing.check_metric(FaultyMetric(fault, "micro"), **only),
    ),
    "layer": (
        testing.LAYER_CHECKS,
        lambda fault, **only: testing.check_layer(
            FaultyLayer(fault, 3.0), STATES, mask=MASK, **only
        ),
    ),
}


@pytest.mark.parametrize("kind", SUBJECTS)
@pytest.mark.slow
def test_without_a_fault_all_checks_pass(kind):
    SUBJECTS[kind][1](None)


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        (k, fault)
        for k, (faults, _) in SUBJECTS.items()
        for fault in faults
        if fault not in INVARIANTS
    ],
)
@pytest.mark.slow
def test_each_check_catches_its_fault(kind, fault):
    if fault == "unknown_sizes" and keras.config.backend() != "tensorflow":
        pytest.skip("only TensorFlow traces with unknown sizes")
    with pytest.raises(AssertionError, match=f"failed {fault}:"):
        SUBJECTS[kind][1](fault, only=fault)


@register
class CarelessLoss(kerasx.DiceLoss):
    fault: str = kerasx.extend.option("")

    def __deepcopy__(self, memo):
        return type(self)(smooth=100.0 if self.fault == "copy" else self.smooth)

    def terms(self, y_true, y_pred, sample_weight, checks):
        if self.fault == "ragged" and hasattr(y_true, "to_tensor"):
            y_true = y_true.to_tensor()
        if self.fault == "data_format":
            return [kerasx.extend.Term(ops.mean(ops.convert_to_tensor(y_pred)[..., 0], (1, 2)))]
        if self.fault == "empty_batch":
            return [kerasx.extend.Term(ops.ones(1))]
        if self.fault == "large_logits":
            return [kerasx.extend.Term(ops.mean(ops.log(ops.softmax(4 * y_pred)), (1, 2, 3)))]
        if self.fault == "minus_infinity":
            y_pred = y_pred + 0 * y_pred
        if self.fault == "remedies" and np.max(y_true) == 255:
            raise checks.error("y_true holds 255. Pass ignore_class=255.")
        if self.fault == "repeated_call":
            y_pred = ops.fori_loop(0, 1, lambda _, x: x, y_pred)
        terms = super().terms(y_true, y_pred, sample_weight, checks)
        return [x._replace(shares=None) for x in terms] if self.fault == "wholly_ignored" else terms


@pytest.mark.parametrize("fault", INVARIANTS)
@pytest.mark.each_backend
def test_each_invariant_catches_its_fault(fault):
    if INVARIANTS[fault] not in (None, keras.config.backend()):
        pytest.skip(f"only {INVARIANTS[fault]} can have it")
    testing.check_loss(CarelessLoss(), only=fault)
    with pytest.raises(AssertionError, match=f"failed {fault}:"):
        testing.check_loss(CarelessLoss(fault=fault), only=fault)


def test_a_check_that_cannot_apply_says_why():
    only = ["config", "wholly_ignored"]
    assert testing.check_loss(kerasx.DiceLoss(), only=only) == {}
    assert testing.check_loss(FaultyLoss(), only=only) == {
        "wholly_ignored": "it is not built on kerasx's classes"
    }
    assert testing.check_layer(FaultyLayer(), STATES, only="ignored_content") == {
        "ignored_content": "the example has no mask"
    }


def test_an_objects_own_options_do_not_fail_it():
    loss = kerasx.DiceLoss(ignore_class=0, channel_axis=1)
    testing.check_loss(loss, only=["label_forms", "ignored_content"])


@pytest.mark.slow
def test_keras_own_objects_can_be_checked():
    testing.check_layer(keras.layers.Dense(2), STATES, mask=MASK)
    with pytest.raises(AssertionError, match="failed ignored_content:"):
        testing.check_loss(
            keras.losses.MeanSquaredError(), STATES, STATES / 2, only=["config", "ignored_content"]
        )


@pytest.mark.parametrize(
    "choice", [{"only": "jot"}, {"skip": ["jot"]}, {"only": "jit", "skip": "jit"}]
)
def test_a_choice_of_no_known_check_is_refused(choice):
    with pytest.raises(ValueError, match="check_loss: "):
        testing.check_loss(kerasx.DiceLoss(), **choice)
