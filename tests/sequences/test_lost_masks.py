"""A Functional model gives a padded text the output of the bare one, or is refused."""

import json
import pickle
import zipfile

import keras
import numpy as np
import pytest
from keras import layers, ops
from support import array, close

import kerasx

pytestmark = pytest.mark.filterwarnings("ignore:Layer .* does not support masking")

WIDTH = 4
BARE, PADDED = np.array([[5, 9, 2]]), np.array([[5, 9, 2, 0, 0]])
LOST = r"had a Keras mask from .* padding_mask=False"
NAMED = r"were given '\w*(padding|attention)_mask'.* padding_mask=False"


def attention(**options):
    return kerasx.SelfAttention(2, 2, **options)


def keras_attention(x):
    return layers.MultiHeadAttention(2, 2)(x, x)


def mean(x, **arguments):
    return kerasx.SequencePooling("mean")(x, **arguments)


def text(length=None, *, mask_zero=True):
    ids = keras.Input((length,), dtype="int32")
    return ids, layers.Embedding(10, WIDTH, mask_zero=mask_zero)(ids)


def positions(ids):
    return layers.Embedding(10, WIDTH)(ops.cumsum(ops.ones_like(ids), axis=1))


def nested(function, x):
    inner = keras.Input(x.shape[1:], dtype=x.dtype)
    return keras.Model(inner, function(inner))(x)


def assert_padding_changes_nothing(model):
    bare = array(model(BARE))
    close(array(model(PADDED))[:, : bare.shape[1]], bare, atol=1e-5)


class Block(layers.Layer):
    """It does not declare that it keeps a mask, though with `Add` it does."""

    def __init__(self, add, inner=None):
        super().__init__()
        self.add, self.inner = add, inner or layers.Dense(WIDTH)

    def call(self, x):
        y = self.inner(x)
        return self.add([y, y])


class Encoder(layers.Layer):
    def call(self, x, padding_mask):
        return x * ops.cast(padding_mask, x.dtype)[..., None]


class Reader(layers.Layer):
    def call(self, source, query, padding_mask=None):
        return query + ops.mean(source, axis=1, keepdims=True)


class Latents(layers.Layer):
    def call(self, x):
        return ops.ones((ops.shape(x)[0], 3, WIDTH))


def masking():
    return layers.Embedding(10, WIDTH, mask_zero=True)


READERS = {
    "self": lambda x, **given: attention()(x, **given),
    "cross": lambda x, **given: kerasx.CrossAttention(2, 2)(x, key_source=x, **given),
    "pooling": mean,
    "sequence": lambda x, **given: kerasx.SequenceClassificationHead(2)(x, **given),
    "tokens": lambda x, **given: kerasx.TokenClassificationHead(2)(x, **given),
    "crf": lambda x, **given: kerasx.CRFHead(2)(x, **given),
}
LOSSES = {
    "keras's attention": lambda ids, h: layers.Dense(4)(layers.Add()([h, keras_attention(h)])),
    "residual": lambda ids, h: h + attention()(h),
    "positions": lambda ids, h: layers.Add()([h, positions(ids)]),
    "positions first": lambda ids, h: layers.Dense(WIDTH)(positions(ids) + h),
    "features": lambda ids, h: layers.Dense(WIDTH)(layers.Concatenate()([h, positions(ids)])),
    "class token": lambda ids, h: ops.concatenate([Latents()(h), h], axis=1),
    "slice": lambda ids, h: h[:, 1:],
    "convolution": lambda ids, h: layers.Conv1D(WIDTH, 2)(h),
    "lambda": lambda ids, h: layers.Lambda(lambda x: 2 * x)(h),
    "queries": lambda ids, h: kerasx.CrossAttention(2, 2)(2 * h, Latents()(h)),
    "block": lambda ids, h: Block(sum)(h),
    "embedding block": lambda ids, h: Block(sum, masking())(ids),
    "in a model": lambda ids, h: nested(lambda x: 2 * masking()(x), ids),
    "after a model": lambda ids, h: 2 * keras.Sequential([masking()])(ids),
    "through a model": lambda ids, h: nested(lambda x: x + attention()(x), h),
}
KEEPS = {
    "add": lambda ids, h: layers.Add()([h, attention()(h)]),
    "keras's attention": lambda ids, h: layers.Add()([h, keras_attention(layers.Dense(4)(h))]),
    "class token": lambda ids, h: layers.Concatenate(axis=1)([Latents()(h), h]),
    "block": lambda ids, h: Block(layers.Add())(h),
    "embedding block": lambda ids, h: Block(layers.Add(), masking())(ids),
    "in a model": lambda ids, h: layers.Dense(WIDTH)(keras.Sequential([masking()])(ids)),
    "through a model": lambda ids, h: nested(lambda x: layers.Add()([x, attention()(x)]), h),
    "masked again": lambda ids, h: layers.Masking()(h * ops.cast(ids > 0, "float32")[..., None]),
    "latents": lambda ids, h: 2 * kerasx.CrossAttention(2, 2)(Latents()(h), h),
    "token head": lambda ids, h: kerasx.TokenClassificationHead(2)(
        layers.Embedding(10, WIDTH)(ids), padding_mask=ids > 0
    ),
    "repeated": lambda ids, h: layers.RepeatVector(5)(mean(h)),
}
OTHER_AXES = {
    "cross": lambda x, h: x + kerasx.CrossAttention(2, 2)(x, h),
    "cross by name": lambda x, h: x + kerasx.CrossAttention(2, 2)(key_source=h, query=x),
    "keras's cross": lambda x, h: x + layers.MultiHeadAttention(2, 2)(x, h),
    "by hand": lambda x, h: x + ops.softmax(ops.einsum("bqd,bkd->bqk", x, h)) @ h,
    "block": lambda x, h: Reader()(h, x),
    "pooled": lambda x, h: x + mean(h)[:, None],
    "first token": lambda x, h: x + h[:, :1],
    "last token": lambda x, h: x * h[:, -1:],
    "transposed": lambda x, h: ops.transpose(layers.Dense(2)(h), (0, 2, 1)) @ h,
}


@pytest.mark.parametrize("name", READERS)
def test_each_layer_refuses_a_lost_mask_and_takes_the_remedies(name):
    ids, h = text()
    lost = h + attention()(h)
    with pytest.raises(ValueError, match=LOST):
        READERS[name](lost)
    READERS[name](lost, padding_mask=False)
    output = READERS[name](lost, padding_mask=ops.not_equal(ids, 0))
    assert_padding_changes_nothing(keras.Model(ids, output[:, :3]))


@pytest.mark.each_backend
@pytest.mark.parametrize("length", [None, 5])
@pytest.mark.parametrize("name", LOSSES)
def test_each_way_to_lose_a_mask_is_found(name, length):
    lost = LOSSES[name](*text(length))
    with pytest.raises(ValueError, match=LOST):
        kerasx.SequenceClassificationHead(2, pooling="first")(lost)


@pytest.mark.each_backend
@pytest.mark.parametrize("name", KEEPS)
def test_a_mask_that_is_kept_or_used_up_passes(name):
    ids, h = text()
    assert_padding_changes_nothing(keras.Model(ids, mean(KEEPS[name](ids, h))))


@pytest.mark.parametrize("length", [None, WIDTH])
@pytest.mark.parametrize("name", OTHER_AXES)
def test_another_sequence_that_reads_the_text_has_no_padding(name, length):
    mean(attention()(OTHER_AXES[name](keras.Input((length, WIDTH)), text(length)[1])))


def test_attention_needs_no_mask_where_it_sees_no_padding():
    ids, h = text()
    x = h + attention(causal=True)(2 * h)
    x += kerasx.CrossAttention(2, 2)(x, h)
    x += attention()(x, attention_mask=ops.not_equal(ids, 0)[:, None])
    assert_padding_changes_nothing(keras.Model(ids, x))
    with pytest.raises(ValueError, match=LOST):
        mean(x)


def test_a_sequential_model_and_a_deep_one_are_refused():
    with pytest.raises(ValueError, match=LOST):
        keras.Sequential([masking(), Block(sum), attention()])(PADDED)
    _, h = text()
    for _ in range(1100):
        h = h + h
    with pytest.raises(ValueError, match=LOST):
        mean(h)


@pytest.mark.each_backend
@pytest.mark.parametrize("length", [None, 5])
def test_a_custom_layer_s_attention_is_refused_if_the_mask_was_lost_before(length):
    once = Block(sum, attention())(text(length)[1])
    with pytest.raises(ValueError, match=LOST):
        Block(sum, attention())(once)
    Block(sum, attention(causal=True))(once)
    Block(sum, keras.Sequential([Latents(), attention()]))(once)


def backbone(name, encode):
    ids, real = (keras.Input((None,), dtype="int32", name=x) for x in ("token_ids", name))
    states = encode(layers.Embedding(10, WIDTH)(ids), real)
    return keras.Model({"token_ids": ids, name: real}, {"states": states})


@pytest.mark.parametrize("name", ["padding_mask", "attention_mask"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda x, real: Encoder()(x, real),
        lambda x, real: x * ops.cast(real, "float32")[:, :, None],
        lambda x, real: x + attention()(x, padding_mask=real),
        lambda x, real: x + layers.MultiHeadAttention(2, 2)(x, x, attention_mask=real[:, None]),
    ],
)
def test_a_backbone_s_mask_must_reach_the_head(name, encode):
    model = backbone(name, encode)
    ids, real = (keras.Input((None,), dtype="int32") for _ in range(2))
    for states in model.output["states"], model({"token_ids": ids, name: real})["states"]:
        for reader in READERS.values():
            with pytest.raises(ValueError, match=NAMED):
                reader(states)
        kerasx.SequencePooling("first")(states)
        kerasx.SequencePooling("last", pad_token_id=0)(states, token_ids=ids)
        mean(states, padding_mask=real)


@pytest.mark.parametrize("length", [None, 3])
def test_a_named_mask_is_used_up_by_the_sequence_that_reads_it(length):
    model = backbone("padding_mask", lambda x, real: Encoder()(x, real))
    states, real = model.output["states"], model.input["padding_mask"]
    patches = keras.Input((length, WIDTH))
    mean(patches + kerasx.CrossAttention(2, 2)(patches, states, padding_mask=real))
    mean(Reader()(states, patches, padding_mask=real))
    mean(patches + mean(states, padding_mask=real)[:, None])


@pytest.mark.parametrize("name", READERS)
def test_without_a_sign_or_with_false_every_position_counts(name):
    x = np.random.default_rng(0).normal(size=(2, 3, WIDTH)).astype("float32")
    x[:, -1] = 0

    def output(x, **given):
        keras.utils.set_random_seed(0)
        return array(READERS[name](x, **given))

    expected = output(x, padding_mask=np.ones((2, 3), bool))
    close(output(x), expected)
    close(output(layers.Masking()(x), padding_mask=False), expected)


@pytest.mark.each_backend
def test_false_survives_saving_and_remat(tmp_path):
    ids, h = text()
    with keras.RematScope():
        pooling = kerasx.SequencePooling("mean")
    model = keras.Model(ids, pooling(h, padding_mask=False))
    model.save(tmp_path / "a.keras")
    for copy in model, keras.saving.load_model(tmp_path / "a.keras"):
        close(copy(PADDED), model.get_weights()[0][PADDED].mean(1))


def loaded_after(model, edit, folder):
    """Stands in for the file of a release that did not refuse the edited config."""
    model.save(folder / "new.keras")
    with zipfile.ZipFile(folder / "new.keras") as new:
        parts = {name: new.read(name) for name in new.namelist()}
    config = json.dumps(json.loads(parts["config.json"]))
    assert edit[0] in config
    with zipfile.ZipFile(folder / "old.keras", "w") as old:
        for name, part in (parts | {"config.json": config.replace(*edit)}).items():
            old.writestr(name, part)
    return keras.saving.load_model(folder / "old.keras")


def copies_of(model):
    copies = [keras.models.clone_model(model), keras.models.model_from_json(model.to_json())]
    for copy in copies:
        copy.set_weights(model.get_weights())
    return [model, *copies, pickle.loads(pickle.dumps(model))]


@pytest.mark.parametrize("is_sequential", [False, True])
def test_a_saved_model_with_the_mistake_loads_and_runs(is_sequential, tmp_path):
    ids, h = text(mask_zero=False)
    steps = layers.Embedding(10, WIDTH), layers.Conv1D(WIDTH, 1), kerasx.SequencePooling("mean")
    model = keras.Sequential([ids, *steps]) if is_sequential else keras.Model(ids, mean(2 * h))
    loaded = loaded_after(model, ('"mask_zero": false', '"mask_zero": true'), tmp_path)
    for copy in copies_of(loaded):
        close(copy(PADDED), array(model(PADDED)))
    with pytest.raises(ValueError, match=LOST):
        loaded.layers[-1](2 * text()[1])


@pytest.mark.each_backend
def test_only_a_saved_graph_reads_a_mask_of_two_axes(tmp_path):
    x = np.random.default_rng(0).normal(size=(3, 3, WIDTH)).astype("float32")
    allowed = np.tri(3, dtype=bool)
    inputs = [keras.Input((3, WIDTH)), keras.Input(batch_shape=(1, 3, 3), dtype="bool")]
    model = keras.Model(inputs, attention()(inputs[0], attention_mask=inputs[1]))
    loaded, expected = (
        loaded_after(model, ("[1, 3, 3]", "[3, 3]"), tmp_path),
        model([x, allowed[None]]),
    )
    close(loaded.predict_on_batch([x, allowed]), array(expected), atol=1e-5)
    for copy in copies_of(loaded):
        close(copy([x, allowed]), array(expected))
        for states, mask in (x, allowed), (inputs[0], allowed), (inputs[0], keras.Input((3,))):
            with pytest.raises(ValueError, match=r"padding_mask, or the other as mask\[None\]"):
                copy.layers[-1](states, attention_mask=mask)


class Twice(layers.Layer):
    def __init__(self, between, *, hands_on=False, second=None):
        super().__init__()
        self.first, self.second, self.supports_masking = attention(), second or attention(), True
        self.between, self.hands_on = between, hands_on

    def call(self, x, mask=None):
        y = self.second(
            self.between([x, self.first(x)]), padding_mask=mask if self.hands_on else None
        )
        return x + ops.mean(y, 1, keepdims=True) if y.shape[1] != x.shape[1] else x + y


class TwiceWithShape(Twice):
    def compute_output_shape(self, shape):
        return shape


def plus(pair):
    return pair[0] + pair[1]


MISREAD = r"gets a padded sequence without its Keras mask"


@pytest.mark.each_backend
@pytest.mark.parametrize("length", [None, 5])
def test_a_mask_that_a_block_loses_inside_is_found(length):
    ids, h = text(length)
    with pytest.raises(ValueError, match=MISREAD):
        Twice(plus)(h)
    for states in TwiceWithShape(plus)(h), nested(lambda x: attention()(x + attention()(x)), h):
        for given in {}, {"padding_mask": ids > 0}:
            with pytest.raises(ValueError, match=MISREAD):
                mean(layers.Dense(WIDTH)(states), **given)


def test_a_block_that_keeps_the_mask_or_reads_another_sequence_passes():
    ids, h = text()
    for block in Twice(plus, hands_on=True), Twice(layers.Add()):
        assert_padding_changes_nothing(keras.Model(ids, mean(block(h))))
    x = keras.Sequential([masking()])(ids)
    for _ in range(3):
        x = Twice(plus, hands_on=True)(x)
    assert_padding_changes_nothing(keras.Model(ids, mean(x)))
    tagger = Twice(plus, second=kerasx.TokenClassificationHead(WIDTH))
    assert_padding_changes_nothing(keras.Model(ids, mean(tagger(h))))
    # The latents are as many as the tokens.
    mean(Twice(lambda pair: Latents()(pair[0]))(text(3)[1]))


def test_a_bias_is_trusted_only_if_it_may_come_from_a_mask():
    ids, h = text()
    learned = layers.Permute((2, 1))(layers.Dense(2)(h))[:, :, None]
    with pytest.raises(ValueError, match=LOST):
        attention()(2 * h, attention_bias=learned)
    for real in ids > 0, ops.minimum(ids, 1):
        bias = learned + 1e9 * (ops.cast(real, "float32")[:, None, None] - 1)
        assert_padding_changes_nothing(keras.Model(ids, attention()(2 * h, attention_bias=bias)))
    attention()(2 * h, attention_bias=keras.Input((2, None, None)))


@pytest.mark.parametrize("axis", [0, 1, 2, -1])
def test_padding_is_followed_through_a_stack(axis):
    stack = 2 * ops.stack([text()[1]] * 2, axis)
    with pytest.raises(ValueError, match=LOST):
        mean(ops.mean(stack, axis))
    if axis == 1:
        mean(ops.max(stack, 2))


@keras.saving.register_keras_serializable("tests")
class Scaled(layers.Layer):
    def __init__(self, **kwargs):
        super().__init__(**kwargs)
        self.inner, self.supports_masking = attention(), True

    def call(self, x):
        return self.inner(2 * x)


@pytest.mark.filterwarnings("ignore:`build")
def test_a_saved_block_that_loses_the_mask_loads_and_runs(tmp_path):
    ids, h = text(mask_zero=False)
    model = keras.Model(ids, mean(Scaled()(h), padding_mask=ids > -1))
    loaded = loaded_after(model, ('"mask_zero": false', '"mask_zero": true'), tmp_path)
    close(loaded.predict_on_batch(PADDED), array(model(PADDED)), atol=1e-5)
