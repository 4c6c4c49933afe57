"""What a model's structure says about its losses and metrics raises on the first step."""

import keras
import numpy as np
import pytest
from keras import layers
from support import close

import kerasx

random = np.random.default_rng(0)
X = random.normal(size=(4, 3, 3, 2)).astype("float32")
MASKS, IDS = (X[..., :1] > 0).astype("float32"), random.integers(0, 3, (4, 3, 3))
LOGITS = {"from_logits": True}


def model_of(*steps):
    x = inputs = keras.Input(X.shape[1:])
    for step in steps:
        x = step(x)
    return keras.Model(inputs, x)


def fit(model, y, loss, *metrics, **options):
    model.compile("sgd", loss, metrics=list(metrics), **options)
    return model.fit(X, y, verbose=0).history


class Subclassed(keras.Model):
    def __init__(self):
        super().__init__()
        self.dense = layers.Dense(1, "sigmoid")

    def call(self, x):
        return self.dense(x)


@pytest.mark.each_backend
def test_a_sigmoid_read_as_logits_raises_until_it_is_mended():
    model = model_of(layers.Dense(1, "sigmoid"))
    for _ in range(2):
        with pytest.raises(ValueError, match=r"DiceScore: .* is a sigmoid.*from_logits=False"):
            fit(model, MASKS, kerasx.DiceLoss(), kerasx.DiceScore(**LOGITS))
    fit(model, MASKS, kerasx.DiceLoss(), kerasx.DiceScore())


@pytest.mark.parametrize(
    "end",
    [
        [keras.ops.sigmoid],
        [layers.Lambda(keras.ops.sigmoid), layers.Resizing(3, 3), layers.AveragePooling2D(1)],
        [keras.ops.sigmoid, lambda x: layers.Average()([x, x])],
        [layers.Activation("sigmoid"), layers.Activation("linear", dtype="float32")],
        [layers.Activation("sigmoid"), layers.Permute((2, 1, 3))],
        [keras.Sequential([layers.Activation("sigmoid")])],
        [layers.TimeDistributed(layers.Activation("sigmoid"))],
    ],
)
def test_the_ways_to_end_in_a_sigmoid(end):
    model = model_of(layers.Dense(1), *end)
    model.compile("sgd", kerasx.DiceLoss() + kerasx.FocalLoss(**LOGITS))
    for run in model.fit, model.fit, model.evaluate:
        with pytest.raises(ValueError, match=r"FocalLoss: .* is a sigmoid"):
            run(X, MASKS, verbose=0)


@pytest.mark.parametrize("loss", [kerasx.DiceLoss(), kerasx.dice_loss, "binary_crossentropy"])
@pytest.mark.filterwarnings("ignore:.*produced by a Sigmoid activation")  # Keras's, on TensorFlow
def test_objects_that_disagree_about_a_subclassed_model(loss):
    with pytest.raises(ValueError, match=r"from_logits is \w+, but \w+ on the same output"):
        fit(Subclassed(), MASKS, loss, kerasx.DiceScore(**LOGITS))
    model, metric = Subclassed(), kerasx.DiceScore()
    with pytest.raises(ValueError, match="on the same output"):
        fit(model, MASKS, keras.losses.BinaryCrossentropy(**LOGITS), metric)
    fit(model, MASKS, loss, metric)


@pytest.mark.parametrize(
    ("end", "loss", "words"),
    [
        (layers.Softmax(1), kerasx.DiceLoss(), r"over axis -3, but the classes are on axis -1"),
        (layers.Softmax(), kerasx.DiceLoss(channel_axis=1), r"Softmax\(-3\)"),
        (layers.Softmax((1, 2)), kerasx.dice_loss, "over axis -3, -2"),
        (layers.Softmax(), kerasx.DeepSupervisionLoss(kerasx.DiceLoss(**LOGITS)), "is a softmax"),
    ],
)
def test_a_softmax_that_is_misread(end, loss, words):
    with pytest.raises(ValueError, match=words):
        fit(model_of(layers.Dense(3), end), IDS, loss)


@pytest.mark.filterwarnings("ignore:You are using a softmax")
def test_a_softmax_of_one_value():
    with pytest.raises(ValueError, match=r"always 1. End the model in a sigmoid"):
        fit(model_of(layers.Dense(1, "softmax")), MASKS, kerasx.DiceLoss())


class DiceOfLogits(kerasx.DiceScore):
    def update_state(self, y_true, y_pred, sample_weight=None):
        super().update_state(y_true, keras.ops.sigmoid(y_pred), sample_weight)


def test_what_changes_no_value_passes():
    fit(model_of(layers.Dense(3, "softmax")), IDS, kerasx.DiceLoss(), kerasx.F1Score(**LOGITS))
    fit(model_of(layers.Dense(3)), IDS, kerasx.DiceLoss(**LOGITS), kerasx.F1Score())
    fit(model_of(layers.Dense(1, "sigmoid")), MASKS, kerasx.DiceLoss(), kerasx.AUROC(**LOGITS))
    fit(model_of(layers.Dense(1), layers.Softmax((1, 2))), MASKS, kerasx.DiceLoss())
    fit(model_of(layers.Dense(3, "log_softmax")), IDS, kerasx.FocalLoss(**LOGITS))
    fit(model_of(layers.Dense(2, "sigmoid"), layers.Dense(1)), MASKS, kerasx.DiceLoss(**LOGITS))


def test_an_output_that_is_changed_on_its_way_passes():
    fit(model_of(layers.Dense(1)), MASKS, kerasx.DiceLoss(**LOGITS), DiceOfLogits())

    def of_log(y_true, y_pred):
        return kerasx.focal_loss(y_true, keras.ops.log(y_pred), **LOGITS)

    fit(model_of(layers.Dense(3, "softmax")), IDS, of_log)


def test_each_output_is_held_to_its_own_objects():
    inputs = keras.Input(X.shape[1:])
    model = keras.Model(
        inputs, {"b": layers.Dense(1)(inputs), "a": layers.Dense(1, "sigmoid")(inputs)}
    )
    labels, losses = dict.fromkeys("ab", MASKS), (kerasx.DiceLoss(), kerasx.DiceLoss(**LOGITS))
    fit(model, labels, dict(zip("ab", losses, strict=True)))
    with pytest.raises(ValueError, match="output 'a' is a sigmoid"):
        fit(model, labels, dict.fromkeys("ab", losses[1]))
    model.compile("sgd", "mse", metrics=dict.fromkeys("ab", kerasx.DiceScore()))
    with pytest.raises(ValueError, match="one DiceScore object is in"):
        model.fit(X, labels, verbose=0)


def test_a_metric_may_not_take_the_place_of_the_loss():
    with pytest.raises(ValueError, match='another name than "loss"'):
        fit(model_of(layers.Dense(1, "sigmoid")), MASKS, "mse", kerasx.DiceScore(name="loss"))


@pytest.mark.each_backend
def test_a_metric_gets_the_mask_beside_one_of_keras_s_losses():
    # Padding is given class 0 and predicted so. Every real token is wrong.
    table = keras.initializers.Constant([[9, 0], [0, 9], [9, 0]])
    model = keras.Sequential([layers.Embedding(3, 2, table, mask_zero=True)])
    loss = keras.losses.SparseCategoricalCrossentropy(**LOGITS)
    model.compile(keras.optimizers.SGD(0.0), loss, metrics=[kerasx.F1Score()])
    history = model.fit(np.array([[1, 2, 0, 0]]), np.array([[0, 1, 0, 0]]), verbose=0).history
    close(history["f1_score"], [0.0])


@pytest.mark.each_backend
def test_a_metric_s_function_gives_the_score_of_all_the_data():
    scores, truth = np.array([[0.9]] * 5 + [[0.1]] * 3), np.array([1, 1, 1, 1, 0, 1, 0, 0])
    model = keras.Sequential([keras.Input((1,)), layers.Identity()])
    model.compile("sgd", "mse", metrics=[kerasx.f1_score], weighted_metrics=[kerasx.recall])
    model.evaluate(scores, 1 - truth, 4, 0, np.arange(8.0))
    for size in 4, 8:
        results = model.evaluate(scores, truth, size, 0, np.arange(8.0), return_dict=True)
        close([results["f1_score"], results["recall"]], [0.8, 6 / 11])
    states = [kerasx.metric_state(model)] * 2
    kerasx.merge_metric_states(states, into=model)
    close(model.get_metrics_result()["f1_score"], 0.8)


def test_keras_s_class_weight_on_labels_per_token():
    model = keras.Sequential([keras.Input((3, 2)), layers.Dense(3, "softmax")])
    model.compile("sgd", kerasx.FocalLoss())
    with pytest.raises(ValueError, match="give the loss class_weights"):
        model.fit(X[0], IDS[0], class_weight={0: 2}, verbose=0)
    model = keras.Sequential([keras.Input((2,)), layers.Dense(3, "softmax")])
    model.compile("sgd", kerasx.FocalLoss())
    for labels in IDS[0, 0], np.eye(3):
        model.fit(X[0, 0], labels, class_weight={0: 2}, verbose=0)
