import keras
import numpy as np
import pytest
from keras import layers, ops
from scipy.special import expit, log_softmax
from support import BACKEND, array, close

import kerasx
from kerasx.backend import backend
from kerasx.testing.common import through_file
from kerasx.testing.label_checks import masked

RANDOM = np.random.default_rng(0)
STATES = RANDOM.normal(size=(2, 3, 4, 2)).astype("float32")
REAL = np.array(
    [[[1, 1, 0, 0], [0] * 4, [0, 1, 1, 1]], [[1] * 4, [0, 0, 1, 0], [1, 1, 1, 0]]], bool
)
THERE, TRUTH = REAL.any(-1), np.array([2, 1])
SPOILED = np.where(REAL[..., None], STATES, np.float32("nan"))
# Far below 0, so that a missing choice would win with any ordinary score.
LOGITS = np.where(THERE, np.ma.masked_invalid(SPOILED).mean(2).sum(-1).data - 20, -np.inf)


def head_of(classes=1, **options):
    start = {"kernel_initializer": "ones", "bias_initializer": keras.initializers.Constant(-20)}
    return kerasx.SequenceClassificationHead(classes, pooling="mean", **start, **options)


@pytest.mark.parametrize("mode", ["first", "last", "mean", "max", "attention"])
def test_each_choice_is_pooled_as_if_alone(mode):
    pool = kerasx.SequencePooling(mode, pad_token_id=0)
    pool.build(STATES.shape)
    pool.set_weights([RANDOM.normal(size=x.shape) for x in pool.weights])
    expected = np.stack([array(pool(SPOILED[:, x], padding_mask=REAL[:, x])) for x in range(3)], 1)
    for pooled in (
        pool(SPOILED, padding_mask=REAL),
        pool(SPOILED, token_ids=5 * REAL),
        pool(masked(SPOILED, REAL)),
        pool(SPOILED, padding_mask=REAL | ~THERE[..., None], choice_mask=THERE),
    ):
        close(pooled, expected)
        close(backend.mask_of(pooled), THERE)


def test_a_missing_choice_is_ruled_out():
    close(head_of()(SPOILED, padding_mask=REAL), LOGITS)
    close(head_of(activation="sigmoid")(SPOILED, padding_mask=REAL), expit(LOGITS), atol=0)
    expected = np.where(THERE, STATES.mean(2).sum(-1) - 20, -np.inf)
    close(head_of()(STATES, choice_mask=THERE), expected)
    several = head_of(2)(SPOILED, padding_mask=REAL)
    close(array(several)[THERE], np.stack([LOGITS[THERE]] * 2, -1))
    close(backend.mask_of(several), THERE)


def test_the_default_loss_follows_the_states():
    head, expected = head_of(), -log_softmax(LOGITS, 1)[[0, 1], TRUTH].mean()
    close(head.default_loss(choices=True)(TRUTH, LOGITS), expected)
    with pytest.raises(ValueError, match="WeightedCategoricalCrossentropy"):
        head.default_loss()(TRUTH, LOGITS)
    head.build((None, None, 2))
    assert isinstance(head.default_loss(), kerasx.WeightedBinaryCrossentropy)
    head(STATES)
    close(head.default_loss()(TRUTH, LOGITS), expected)


@pytest.mark.parametrize(
    ("states", "arguments", "words"),
    [
        (STATES, {"padding_mask": THERE}, r"must be \(batch, choices, length\)"),
        (STATES, {"choice_mask": REAL}, r"must be \(batch, choices\)"),
        (STATES[:, :, 0], {"choice_mask": THERE}, r"must be \(batch, choices\)"),
        (STATES, {"choice_mask": 2 * THERE}, "choice_mask holds 2"),
        (STATES[None], {}, r"or \(batch, choices, length, features\)"),
    ],
)
def test_bad_calls(states, arguments, words):
    with pytest.raises(ValueError, match=words):
        head_of()(states, **arguments)


@pytest.mark.slow
@pytest.mark.each_backend
def test_a_model_trains_on_the_choices_that_are_there():
    inputs, head = (
        [keras.Input((None, None, 2)), keras.Input((None, None), dtype="bool")],
        head_of(),
    )
    model = keras.Model(inputs, head(inputs[0], padding_mask=inputs[1]))
    accuracy = kerasx.Recall(average="micro", from_logits=True)
    model.compile("sgd", head.default_loss(), metrics=[accuracy], jit_compile=BACKEND != "torch")
    best = LOGITS.argmax(1)
    history = model.fit([SPOILED, REAL], best, epochs=2, verbose=0).history
    close(history["loss"][0], -log_softmax(LOGITS, 1).max(1).mean())
    assert history["loss"][1] < history["loss"][0]
    assert history["recall"][0] == 1
    loaded = through_file(model)
    close(loaded([SPOILED, REAL]), array(model([SPOILED, REAL])))
    assert isinstance(loaded.layers[-1].default_loss(), kerasx.WeightedCategoricalCrossentropy)


def embedding():
    return layers.Embedding(9, 2, mask_zero=True)


def stacked(ids):
    embed = embedding()
    return ops.stack([embed(ids[:, x]) for x in range(3)], axis=1)


def unfolded(ids):
    return ops.reshape(embedding()(ops.reshape(ids, (-1, 4))), (-1, 3, 4, 2))


def from_a_backbone(ids):
    inputs = [keras.Input((4,), dtype="int32", name=x) for x in ("ids", "padding_mask")]
    states = layers.Embedding(9, 2)(inputs[0])
    backbone = keras.Model(inputs, kerasx.SelfAttention(1, 2)(states, padding_mask=inputs[1]))
    rows = ops.reshape(ids, (-1, 4))
    return ops.reshape(backbone([rows, ops.minimum(rows, 1)]), (-1, 3, 4, 2))


@pytest.mark.filterwarnings("ignore:Layer .* does not support masking")
@pytest.mark.parametrize(
    "encode",
    [
        lambda ids: 2 * embedding()(ids),
        lambda ids: layers.Dense(2)(stacked(ids)),
        stacked,
        unfolded,
        from_a_backbone,
    ],
)
def test_a_lost_mask_is_refused(encode):
    ids = keras.Input((3, 4), dtype="int32")
    with pytest.raises(ValueError, match="padding would count as tokens"):
        head_of()(encode(ids))
    head_of()(encode(ids), padding_mask=ops.not_equal(ids, 0))
    head_of()(encode(ids), padding_mask=False)


@pytest.mark.parametrize("pools_twice", [False, True])
def test_a_kept_mask_reaches_the_head(pools_twice):
    ids, embed = keras.Input((3, 4), dtype="int32"), embedding()
    states = layers.Dropout(0.5)(embed(ids))
    model = keras.Model(
        ids, head_of()(kerasx.SequencePooling("mean")(states) if pools_twice else states)
    )
    logits = np.where(THERE, embed.get_weights()[0][5].sum() - 20, -np.inf)
    close(model(5 * REAL), logits[:, :1] if pools_twice else logits)
