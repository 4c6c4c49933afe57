import keras
import numpy as np
import pytest
import torch
from support import array, close

import kerasx

pytestmark = pytest.mark.each_backend

random = np.random.default_rng(0)
X, IDS = random.normal(size=(64, 4, 2)).astype("float32"), random.integers(0, 3, (64, 4))
LOGITS = {"from_logits": True}


def one_output(activation=None, *layers, loss=None, **options):
    dense = keras.layers.Dense(3, activation, kernel_regularizer="l2")
    model = keras.Sequential(
        [keras.Input((4, 2)), keras.layers.BatchNormalization(), dense, *layers]
    )
    model.compile("sgd", loss or kerasx.DiceLoss(**LOGITS), **options)
    return model


def two_outputs(**options):
    inputs = keras.Input((4, 2))
    outputs = {name: keras.layers.Dense(3, name=name)(inputs) for name in ("organs", "vessels")}
    model = keras.Model(inputs, outputs)
    model.compile("sgd", **{"loss": dict.fromkeys(outputs, kerasx.DiceLoss(**LOGITS)), **options})
    return model


def test_it_returns_what_evaluate_does_and_changes_nothing(capsys):
    model = one_output(metrics=["accuracy", kerasx.DiceScore(average=None)])
    results = kerasx.preflight(model, X, IDS, batches=None)
    assert "2/2" in capsys.readouterr().out
    assert results == pytest.approx(model.evaluate(X, IDS, verbose=0, return_dict=True), rel=1e-5)

    variables = [*model.variables, *model.metrics_variables]
    before = [array(variable.value) for variable in variables]
    first = kerasx.preflight(model, X, IDS)
    for variable, value in zip(variables, before, strict=True):
        np.testing.assert_array_equal(array(variable.value), value)
    assert first == pytest.approx(
        model.evaluate(X[:32], IDS[:32], verbose=0, return_dict=True), rel=1e-5
    )


def test_datasets_give_what_arrays_do():
    class Batches(keras.utils.PyDataset):
        def __len__(self):
            return 2

        def __getitem__(self, index):
            return X[32 * index : 32 * index + 32], IDS[32 * index : 32 * index + 32]

    model = one_output()
    expected = kerasx.preflight(model, X, IDS, batches=2)
    loader = torch.utils.data.DataLoader(list(zip(X, IDS, strict=True)), batch_size=32)
    for dataset in (Batches(), loader, (Batches()[index] for index in range(2))):
        assert kerasx.preflight(model, dataset, batches=None) == pytest.approx(expected)


@pytest.mark.parametrize("culprit", ["loss", "metric"])
def test_a_mistake_is_placed_by_output_batch_and_sample(culprit):
    void = IDS.copy()
    void[34, 1] = 255
    loss = kerasx.DiceLoss(ignore_class=255 if culprit == "metric" else None, **LOGITS)
    model = two_outputs(
        loss={"organs": loss, "vessels": loss}, metrics={"vessels": kerasx.DiceScore()}
    )
    labels = {"organs": IDS, "vessels": void}
    assert set(kerasx.preflight(model, X, labels)) == {
        "loss",
        "organs_loss",
        "vessels_loss",
        "vessels_dice_score",
    }
    with pytest.raises(
        ValueError, match=r"output 'vessels', batch 1, sample 2: Dice\w+: y_true holds 255"
    ):
        kerasx.preflight(model, X, labels, batches=None)


def test_fit_works_after_a_failed_preflight():
    model = one_output(metrics=[kerasx.DiceScore(), kerasx.Recall()])
    with pytest.raises(ValueError, match=r"batch 0: DiceLoss: y_true has shape"):
        kerasx.preflight(model, X, IDS[:, :3])
    logs = model.evaluate(X, IDS, verbose=0, return_dict=True)
    close(logs["recall"], array(kerasx.recall(IDS, model.predict(X, verbose=0))))


def test_a_non_finite_prediction_is_placed():
    x = X.copy()
    x[3, 0, 0] = np.nan
    with pytest.raises(
        ValueError, match=r"output 'organs', batch 0, sample 3: the prediction holds NaN"
    ):
        kerasx.preflight(two_outputs(), x, {"organs": IDS, "vessels": IDS})


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (
            lambda: one_output("softmax"),
            "DiceLoss: .* is a softmax, but from_logits is True",
        ),
        (lambda: one_output("sigmoid"), "is a sigmoid"),
        (lambda: one_output(None, keras.layers.Softmax()), "is a softmax"),
        (lambda: one_output("softmax", keras.layers.Activation("linear")), "is a softmax"),
        (
            lambda: one_output(
                "softmax",
                loss=kerasx.dice_loss + keras.losses.SparseCategoricalCrossentropy(**LOGITS),
            ),
            "SparseCategorical",
        ),
        (
            lambda: one_output(None, keras.layers.Lambda(lambda x: keras.ops.softmax(x))),
            "is a softmax",
        ),
        (
            lambda: one_output(
                None, keras.layers.Lambda(lambda x: keras.ops.softmax(x, 1)), loss=kerasx.dice_loss
            ),
            "is a softmax over axis -2",
        ),
    ],
)
def test_probabilities_taken_for_logits(make, words):
    with pytest.raises(ValueError, match=words):
        kerasx.preflight(make(), X, IDS)


def test_objects_that_disagree_on_logits():
    with pytest.raises(ValueError, match="Recall: from_logits is False, but DiceLoss on the same"):
        kerasx.preflight(one_output(metrics=[kerasx.Recall(multilabel=True)]), X, np.eye(3)[IDS])


def test_any_other_loss_that_fails_is_placed_too():
    def picky(y_true, y_pred):
        return y_pred[..., [0, 1, 2][int(array(y_true).max())]]

    labels = IDS.copy()
    labels[35, 0] = 255
    with pytest.raises(ValueError, match="batch 1, sample 3: "):
        kerasx.preflight(one_output(loss=picky), X, labels, batches=2)


def test_keys_that_collide_across_outputs():
    metrics = {name: kerasx.DiceScore(average=None) for name in ("organs", "vessels")}
    with pytest.raises(ValueError, match=r"both report 'dice_score_0'.* name="):
        kerasx.preflight(two_outputs(metrics=metrics), X, {"organs": IDS, "vessels": IDS})


def test_warnings(recwarn):
    with pytest.warns(UserWarning, match="weighted_metrics="):
        kerasx.preflight(one_output(metrics=[kerasx.DiceScore()]), X, IDS, np.ones(64))
    with pytest.warns(UserWarning, match="looks like a sigmoid"):
        kerasx.preflight(
            one_output(None, keras.layers.Lambda(lambda x: keras.ops.sigmoid(x))), X, IDS
        )
    with pytest.warns(UserWarning, match="does not sum to 1"):
        kerasx.preflight(one_output("sigmoid", loss=kerasx.DiceLoss()), X, IDS)
    argmax = kerasx.Recall(**LOGITS)
    kerasx.preflight(one_output("softmax", loss=kerasx.dice_loss, metrics=[argmax]), X, IDS)
    kerasx.preflight(one_output(weighted_metrics=[kerasx.DiceScore()]), X, IDS, np.ones(64))
    assert not [warning for warning in recwarn if "preflight" in str(warning.message)]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((X,), "no labels"),
        ((X, IDS[:5]), "different numbers"),
        ((iter([]),), "no batch"),
        ((X, IDS, None, 0), "batches must be"),
    ],
)
def test_bad_calls(arguments, words):
    with pytest.raises(ValueError, match=words):
        kerasx.preflight(one_output(), *arguments)


def test_one_metric_object_in_two_places():
    metric = kerasx.DiceScore()
    model = two_outputs(metrics={"organs": metric, "vessels": metric})
    with pytest.raises(ValueError, match=r"one DiceScore object is in .*'organs' and .*'vessels'"):
        kerasx.preflight(model, X, dict.fromkeys(("organs", "vessels"), IDS))
    model = one_output(metrics=[metric], weighted_metrics=[metric])
    with pytest.raises(ValueError, match=r"in metrics= of .* and weighted_metrics= of"):
        kerasx.preflight(model, X, IDS)


@pytest.mark.slow
def test_keys_that_keras_s_numbering_would_overwrite():
    averages = None, "macro", "micro"
    model = one_output(metrics=[kerasx.DiceScore(average=x) for x in averages])
    with pytest.raises(ValueError, match="both report 'dice_score_1'"):
        kerasx.preflight(model, X, IDS)
    with pytest.raises(ValueError, match=r"both report 'dice_score_[12]'.*name="):
        model.evaluate(X, IDS, verbose=0)
    training, validation = kerasx.DiceScore(average=None), kerasx.DiceScore(average=None)
    for metric in training, validation:
        metric.update_state(IDS, model(X))
    assert training.result().keys() == validation.result().keys()
    model = one_output(metrics=[kerasx.DiceScore(), kerasx.DiceScore(average=None)])
    assert len(model.evaluate(X, IDS, verbose=0, return_dict=True)) == 5


def test_background_in_a_score_per_sample():
    with pytest.warns(UserWarning, match=r"counts class 0.*target_class_ids"):
        kerasx.preflight(one_output(metrics=[kerasx.DiceScore(per_sample=True)]), X, IDS)
    chosen = kerasx.DiceScore(per_sample=True, target_class_ids=[1, 2])
    kerasx.preflight(one_output(metrics=[chosen]), X, IDS)
