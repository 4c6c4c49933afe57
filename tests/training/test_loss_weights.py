import keras
import numpy as np
import pytest
from support import BACKEND, close

import kerasx

pytestmark = pytest.mark.each_backend

X, Y = np.ones((4, 1), "float32"), np.zeros((4, 1), "float32")
TRACES = []


@keras.saving.register_keras_serializable("tests")
class Height(keras.losses.Loss):
    """With inputs of 1, its gradient for the model's only weight is 1."""

    def call(self, y_true, y_pred):
        if BACKEND != "torch":
            TRACES.append(self.name)
        return y_pred[:, 0]


def compiled(loss=None, jit_compile=False):
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Sequential([keras.Input((1,)), dense])
    loss = loss or kerasx.WeightedSumLoss([Height(name="fixed"), Height(name="ramp")], [0.5, 9])
    model.compile(keras.optimizers.SGD(1.0), loss, jit_compile=jit_compile)
    return model


def fit(model, schedule, epochs, interval="epoch", **options):
    callback = kerasx.LossWeightScheduler({"ramp": schedule}, interval=interval)
    options["callbacks"] = [callback, *options.get("callbacks", [])]
    return model.fit(X, Y, 2, epochs, verbose=0, **options).history


def traces():
    if BACKEND != "torch":
        return len(TRACES)
    from torch._dynamo.utils import counters

    return counters["stats"]["unique_graphs"]


def height(model):
    return model.get_weights()[0].item()


@pytest.mark.slow
@pytest.mark.parametrize("jit_compile", [False, True])
def test_weights_change_with_no_new_trace(jit_compile):
    model = compiled(jit_compile=jit_compile)
    close(model.evaluate(X, Y, 2, verbose=0), 9.5)  # a step with the weights as constants
    fit(model, float, 1, validation_data=(X, Y))
    before = traces()
    assert before or not jit_compile
    history = fit(model, float, 4, initial_epoch=1, validation_data=(X, Y))
    assert traces() == before or (BACKEND == "jax" and not jit_compile)  # which runs eagerly
    totals = 0.5 + np.arange(4)
    heights = 1 - 2 * totals.cumsum()
    close(height(model), heights[-1])
    close(history["val_loss"], (totals * heights)[1:])
    assert history["ramp_weight"] == [1, 2, 3]
    assert model.loss.weights == (0.5, 3)
    assert {type(weight) for weight in model.loss.weights} == {float}
    close(model.evaluate(X, Y, 2, verbose=0), 3.5 * heights[-1])


def test_a_saved_model_keeps_the_weights_and_resumes_by_step(tmp_path):
    model, path = compiled(jit_compile="auto"), tmp_path / "model.keras"
    ramp = keras.optimizers.schedules.PolynomialDecay(0.0, 8, 8.0)
    fit(model, ramp, 2, "step", callbacks=[keras.callbacks.ModelCheckpoint(path)])
    close(height(model), 1 - sum(0.5 + step for step in range(4)))
    assert len(model.weights) == 1
    loaded = keras.saving.load_model(path)
    assert loaded.loss.weights == (0.5, 3)
    close(loaded.evaluate(X, Y, verbose=0), 3.5 * height(model))
    fit(loaded, ramp, 1, "step")
    close(height(loaded), 1 - sum(0.5 + step for step in range(6)))
    close(kerasx.preflight(loaded, X, Y)["loss"], 5.5 * height(loaded))
    close(loaded.loss(Y, X), 5.5)


def test_a_term_changes_in_every_sum_that_holds_it():
    term, inputs = Height(), keras.Input((1,))
    dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
    model = keras.Model(inputs, [dense(inputs), dense(2 * inputs)])
    nested = kerasx.WeightedSumLoss([kerasx.WeightedSumLoss([term])], [10])
    model.compile("sgd", [kerasx.WeightedSumLoss([term]), nested])
    callback = kerasx.LossWeightScheduler({term: lambda _: 3})
    close(model.fit(X, [Y, Y], callbacks=[callback], verbose=0).history["loss"], [3 + 10 * 3 * 2])


@pytest.mark.parametrize(
    ("loss", "schedules", "error", "words"),
    [
        (None, {"ramp": 0.5}, TypeError, "schedules must be a dict"),
        (None, {}, TypeError, "schedules must be a dict"),
        (None, {"rump": float}, ValueError, r"'rump' is no term.*\['fixed', 'ramp'\]"),
        (None, {"ramp": lambda _: np.nan}, ValueError, "weight of 'ramp' at epoch 0 must be"),
        ("mse", {"ramp": float}, ValueError, "not compiled with a sum"),
        (kerasx.dice_loss + kerasx.DiceLoss(), {"dice_loss": float}, ValueError, "2 terms called"),
        (
            kerasx.dice_loss + kerasx.focal_loss,
            {"dice_loss": float, kerasx.dice_loss: float},
            ValueError,
            "only one",
        ),
    ],
)
def test_mistakes_are_named(loss, schedules, error, words):
    model = compiled(loss)
    with pytest.raises(error, match=f"LossWeightScheduler: .*{words}"):
        model.fit(X, Y, callbacks=[kerasx.LossWeightScheduler(schedules)], verbose=0)
    assert height(model) == 1


@pytest.mark.slow
def test_a_second_model_follows_the_schedule():
    first = compiled(jit_compile="auto")
    second = compiled(first.loss, "auto")
    for weight in 1.0, 4.0:
        fit(first, lambda _, value=weight: value, 1)
        close(second.evaluate(X, Y, verbose=0), 0.5 + weight)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch", reason="torch reads the weights in every step")
def test_a_model_that_was_compiled_before_the_schedule_is_named():
    early = compiled(jit_compile="auto")
    early.evaluate(X, Y, verbose=0)
    with pytest.warns(UserWarning, match="will not follow the schedule"):
        fit(compiled(early.loss, "auto"), float, 1)


@pytest.mark.slow
def test_steps_with_gradient_accumulation():
    model, steps = compiled(), []
    model.compile(keras.optimizers.SGD(1.0, gradient_accumulation_steps=2), model.loss)
    fit(model, lambda step: steps.append(step) or 0.0, 2, "step")
    assert steps == [0, 0, 1, 1]


@pytest.mark.slow
@pytest.mark.skipif(BACKEND == "torch", reason="torch has no XLA")
def test_a_schedule_under_xla():
    model = compiled(jit_compile=True)
    fit(model, lambda epoch: float(epoch), 2)
    close(height(model), 1 - 2 * 0.5 - 2 * 1.5)
