"""A loss or metric on `kerasx.extend` gets all that kerasx's own have, with public names alone."""

import inspect

import keras
import numpy as np
import pytest
from hypothesis import given
from keras import ops
from sklearn import metrics
from support import array, close, value_and_gradient

import kerasx
from kerasx import extend, testing

register = keras.saving.register_keras_serializable("outsider")


@register
class FalseOmissionRate(extend.CountMetric):
    def formula(self, counts):
        return counts.fn / (counts.fn + counts.tn)


def at_least_zero(value):
    if value < 0:
        raise ValueError("at least 0")
    return value


@register
class RecallLoss(extend.ClasswiseLoss):
    """One minus the soft recall."""

    smooth: float = extend.option(0.5, doc="Added above and below.", parser=at_least_zero)

    def formula(self, counts):
        return extend.ratio(counts.fn, counts.support + self.smooth)


@register
class LogLoss(extend.PositionLoss):
    def formula(self, truth, probabilities):
        # The division is 0 / 0 where a position does not count.
        return -ops.sum(truth * ops.log(probabilities), -1) / ops.sum(truth, -1)


@register
class SquaredError(extend.LabelOptions, extend.Loss):
    def terms(self, y_true, y_pred, sample_weight, checks):
        labels = extend.read_labels(self, y_true, y_pred, sample_weight, checks)
        errors = (labels.truth - labels.probabilities) ** 2 * labels.weights
        losses = ops.sum(errors, list(range(1, len(errors.shape))))
        has_labels = ops.sign(ops.sum(labels.weights, list(range(1, len(errors.shape)))))
        return [extend.Term(losses, has_labels, labels.sample_weights)]


@register
class MeanProbability(extend.LabelOptions, extend.Metric):
    direction = "up"

    def measure(self, y_true, y_pred, sample_weight, checks):
        labels = extend.read_labels(self, y_true, y_pred, sample_weight, checks)
        truth = labels.truth * labels.total_weights
        return {"hits": ops.sum(truth * labels.probabilities), "weight": ops.sum(truth)}

    def score(self, totals):
        return totals["hits"] / totals["weight"]


PAIRS = testing.label_pairs(position_shapes=[(), (3, 4)])


# The manual's page runs the checks on a count metric and an overlap loss.
@pytest.mark.slow
@pytest.mark.parametrize("cls", [LogLoss, SquaredError, MeanProbability])
def test_it_keeps_the_promises(cls):
    (testing.check_loss if issubclass(cls, keras.Loss) else testing.check_metric)(cls())


@given(PAIRS)
def test_one_formula_is_the_cross_entropy_of_every_label_form(pair):
    truth, p = pair.memberships, np.clip(pair.probabilities, 1e-7, 1)
    losses = -truth * np.log(p)
    if truth.shape[-1] == 1 or pair.form == "multilabel":
        losses -= (1 - truth) * np.log1p(-p)
    close(LogLoss(**pair.options)(pair.y_true, pair.y_pred), losses.sum(-1).mean(), rtol=1e-4)


@given(PAIRS)
def test_the_reader_gives_every_label_form_as_rows(pair):
    expected = ((pair.memberships - pair.probabilities) ** 2).reshape(3, -1).sum(1) * [1, 0, 2]
    loss = SquaredError(reduction=None, **pair.options)
    close(loss(pair.y_true, pair.y_pred, [1, 0, 2]), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "y_true", "y_pred", "expected"),
    [
        ({"class_weights": [1, 3]}, [0, 1], [0.5, 0.25], (np.log(2) + 3 * np.log(4)) / 2),
        ({"class_weights": {2: 5}}, [2, 0], [[0.25, 0.25, 0.5]] * 2, 3.5 * np.log(2)),
        (
            {"class_weights": [2, 7], "multilabel": True, "ignore_class": 9},
            [[0, 9], [1, 1]],
            [[0.5, np.nan], [0.5, 0.5]],
            5.5 * np.log(2),
        ),
    ],
)
def test_a_loss_per_position_takes_class_weights(options, y_true, y_pred, expected):
    value, gradient = value_and_gradient(LogLoss(**options), y_true, np.array(y_pred))
    close(value, expected)
    assert np.isfinite(gradient).all()


def test_a_count_metric_matches_scikit_learn_and_counts_zero_over_zero_as_zero():
    y_true, y_pred = [0, 1, 2, 2, 1, 0], [0, 2, 2, 1, 1, 2]
    tables = metrics.multilabel_confusion_matrix(y_true, y_pred)
    function = extend.as_function(FalseOmissionRate)
    actual = function(y_true, np.eye(3)[y_pred], average=None)
    close(actual, tables[:, 1, 0] / tables[:, :, 0].sum(1))
    # Class 0 is predicted everywhere, so it has no negatives.
    close(function([0, 1], [[1.0, 0.0], [1.0, 0.0]]), (0 + 1 / 2) / 2)


@pytest.mark.parametrize("cls", [FalseOmissionRate, RecallLoss, LogLoss, SquaredError])
def test_errors_carry_the_outsiders_name(cls):
    with pytest.raises(ValueError, match=f"^{cls.__name__}: y_true holds 255"):
        cls()([[255]], [[[0.5, 0.5]]])


@pytest.mark.parametrize("base", [extend.Loss, extend.Metric])
def test_a_check_of_ones_own_is_enforced(base):
    class Positive(base):
        def terms(self, y_true, y_pred, sample_weight, checks):
            if checks.enabled:
                checks.require(ops.min(y_true) > 0, "y_true holds {}.", ops.min(y_true))
            return [extend.Term(y_pred)]

        def measure(self, *arguments):
            return {"weight": ops.sum(self.terms(*arguments)[0].losses)}

        def score(self, totals):
            return totals["weight"]

    batch = ops.array([-2.0]), ops.array([3.0])
    with pytest.raises(ValueError, match=r"Positive: y_true holds -2\."):
        Positive()(*batch)
    close(Positive(check_values=False)(*batch), 3)


@pytest.mark.parametrize(
    ("base", "members", "words"),
    [
        (extend.PositionLoss, {"formula": lambda _, t, p: t - p}, "one loss per row"),
        (extend.Loss, {"terms": lambda *_: [extend.Term(ops.ones(()))]}, "one loss per sample"),
        (extend.Metric, {"measure": lambda *_: {"sum": ops.ones(())}}, 'scalar sum "weight"'),
        (extend.CountMetric, {}, "must define formula"),
        (extend.CountMetric, {"direction": "lower"}, "direction must be one of"),
        (extend.Loss, {"terms": extend.read_labels}, "derives from LabelOptions"),
    ],
)
def test_a_mistake_in_the_subclass_is_named(base, members, words):
    with pytest.raises(Exception, match=f"Mine.*{words}"):
        type("Mine", (base,), members)()([1], [[0.5, 0.5]])


def test_an_option_is_checked_saved_and_documented():
    with pytest.raises(ValueError, match=r"RecallLoss: smooth must be at least 0; got -1\."):
        RecallLoss(smooth=-1)
    assert RecallLoss.from_config(RecallLoss(smooth=2).get_config()).smooth == 2
    assert "Args:\n    smooth: Added above and below.\n" in inspect.getdoc(RecallLoss)

    class Unparsed(RecallLoss):
        smooth: float = extend.option(3.0)
        table: tuple = extend.option(())

    assert Unparsed(table=np.eye(2)).table == ((1, 0), (0, 1))
    with pytest.raises(ValueError, match="Unparsed: smooth must be at least 0"):
        Unparsed(smooth=-1)


def test_a_namesake_replaces_nothing_and_a_subclass_has_its_own_name(tmp_path):
    ours = {k: x for k, x in keras.saving.get_custom_objects().items() if k.startswith("kerasx>")}
    score = register(type("DiceScore", (FalseOmissionRate,), {}))
    loss = register(type("DiceLoss", (RecallLoss,), {}))
    functions = [extend.as_function(cls) for cls in (loss, score, kerasx.DiceScore)]
    assert functions[2] is kerasx.dice_score
    assert ours.items() <= keras.saving.get_custom_objects().items()
    assert type("TumourIoU", (kerasx.JaccardScore,), {})().name == "tumour_iou"
    assert kerasx.JaccardScore().name == "jaccard_score"

    model = keras.Sequential([keras.Input((2,)), keras.layers.Softmax()])
    model.compile(loss=functions[0], metrics=[score(name="whole"), functions[1]], run_eagerly=True)
    model.optimizer.build([])
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    logs = loaded.evaluate(np.array([[99.0, 0]] * 2), np.array([0, 1]), verbose=0, return_dict=True)
    assert logs == pytest.approx({"loss": (0 + 1 / 1.5) / 2, "whole": 0.25, "dice_score": 0.25})


def test_callbacks_follow_the_direction_and_never_guess_it():
    model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
    model.compile(
        "sgd", RecallLoss(), metrics=[FalseOmissionRate(), MeanProbability()], run_eagerly=True
    )

    def fit(monitor):
        stop = keras.callbacks.EarlyStopping(monitor)
        model.fit(np.eye(2), np.arange(2), callbacks=[stop], verbose=0)
        return stop

    assert array(fit("mean_probability").monitor_op(2, 1))
    with pytest.raises(ValueError, match="mode"):
        fit("false_omission_rate")


@pytest.mark.parametrize("base", [kerasx.extend.CountMetric, kerasx.extend.ClasswiseLoss])
def test_a_formula_that_reduces_the_classes_is_refused(base):
    class Reduced(base):
        def formula(self, counts):
            return keras.ops.mean(counts.tp)

    with pytest.raises(ValueError, match=r"Reduced: formula\(\) must return one value per class"):
        Reduced()([[0, 1]], [np.eye(3)[:2]])


@pytest.mark.parametrize("base", [kerasx.FocalLoss, kerasx.MatthewsLoss, kerasx.CohenKappa])
def test_a_subclass_s_formula_is_used(base):
    class Constant(base):
        def formula(self, *arguments):
            return 0 * super().formula(*arguments) + 7

    close(Constant()([[0, 1, 2]], [np.eye(3)]), 7)


def test_a_plain_value_is_a_new_default_and_an_own_init_is_saved():
    class Micro3D(kerasx.Recall):
        average = "micro"
        steps: tuple = kerasx.extend.option([1, 2])

    assert (Micro3D().average, Micro3D().steps, Micro3D().name) == ("micro", (1, 2), "micro3d")
    with pytest.raises(ValueError, match="average must be one of"):
        Micro3D(average="most")

    class Scaled(kerasx.DiceLoss):
        def __init__(self, scale=1, **options):
            super().__init__(**options)
            self.scale = scale

    assert Scaled.from_config(Scaled(5).get_config()).scale == 5
    with pytest.raises(TypeError, match="'score' is taken"):

        class Clashing(kerasx.Recall):
            score: float = kerasx.extend.option(1.0)
