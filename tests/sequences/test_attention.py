"""Attention against a float64 calculation in torch, on the direct path and in blocks."""

import json

import keras
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from keras import ops
from support import BACKEND, array, close

import kerasx
from kerasx.backend import backend, switch
from kerasx.kernels.attention import Operands, blocks
from kerasx.testing.common import assert_gradient_matches_differences, tensor, through_file
from kerasx.testing.label_checks import masked

pytestmark = pytest.mark.each_backend

random = np.random.default_rng(0)
X = random.normal(size=(3, 7, 6)).astype("float32")
SOURCE = random.normal(size=(3, 5, 4)).astype("float32")
REAL = np.array([[0, 0, 1, 1, 1, 1, 1], [1, 1, 1, 1, 0, 0, 0], [0] * 7], bool)
ALLOWED = random.random((3, 7, 7)) > 0.3
BIAS = random.normal(size=(4, 7, 7)).astype("float32")
BIAS[:, 4] = -np.inf
UPSTREAM = random.normal(size=X.shape).astype("float32")


@pytest.fixture(params=["direct", "blocks"])
def path(request, monkeypatch):
    if request.param == "blocks":
        monkeypatch.setattr(blocks, "_BLOCK", 3)
        monkeypatch.setattr(blocks, "_FEW_SCORES", 0)
        monkeypatch.setattr(blocks, "_GPU_SCORES", 0)


def randomised(layer, *inputs):
    layer(*inputs)
    for weight in layer.trainable_weights:
        weight.assign(0.5 * np.random.default_rng(1).normal(size=weight.shape))
    return layer


def full_layer(**options):
    bias = kerasx.RelativePositionBias(4, 8, 5)
    options = {"causal": True, "num_key_value_heads": 2, "value_dim": 5, **options}
    return randomised(kerasx.SelfAttention(4, 3, position_bias=bias, **options), X)


def reference(layer, query, keys, values, logit_bias):
    """The output and the scores, with a gradient. `logit_bias` is -inf at hidden keys."""

    def project(dense, x, equation="blf,fhw->blhw"):
        kernel, bias = (torch.tensor(array(w)) for w in (dense.kernel, dense.bias))
        return torch.einsum(equation, torch.as_tensor(x).double(), kernel) + bias

    q = project(layer.query_dense, query)
    k, v = (
        project(dense, x).repeat_interleave(layer.num_heads // dense.kernel.shape[1], 2)
        for dense, x in ((layer.key_dense, keys), (layer.value_dense, values))
    )
    logits = torch.einsum("bqhw,bkhw->bhqk", q, k) * (layer.scale or layer.key_dim**-0.5)
    weights = (logits + torch.as_tensor(logit_bias)).exp()
    scores = weights / weights.sum(-1, keepdim=True).clamp(min=1e-100)
    mixed = torch.einsum("bhqk,bkhw->bqhw", scores, v)
    return project(layer.output_dense, mixed, "blhw,hwf->blf"), scores


def hiding(allowed):
    return np.where(allowed, 0, -np.inf)


@pytest.mark.usefixtures("path")
def test_values_and_gradients_with_everything_at_once():
    layer = full_layer()
    allowed = np.tri(7, dtype=bool) & REAL[:, None, None] & ALLOWED[:, None]
    x, bias = torch.tensor(X, requires_grad=True), torch.tensor(BIAS, requires_grad=True)
    fixed = torch.tensor(hiding(allowed) + array(layer.position_bias.full_bias(7)))
    expected, expected_scores = reference(layer, x, x, x, fixed + bias)
    (expected * torch.tensor(UPSTREAM)).sum().backward()

    def call(x=X, bias=BIAS, **others):
        return layer(x, padding_mask=REAL, attention_mask=ALLOWED, attention_bias=bias, **others)

    close(call(), expected.detach(), atol=2e-5)
    output, scores = call(return_attention_scores=True)
    close(output, expected.detach(), atol=2e-5)
    close(scores, expected_scores.detach())
    assert not array(scores)[2].any()
    for name, given_as in {"x": x, "bias": bias}.items():
        _, gradient = backend.value_and_gradient(
            lambda value, name=name: ops.sum(call(**{name: value}) * tensor(UPSTREAM)),
            tensor(given_as.detach()),
        )
        close(gradient, given_as.grad, atol=1e-4)


@pytest.mark.usefixtures("path")
@pytest.mark.parametrize("dropout", [0, 0.4])
def test_the_gradient_of_the_bias_table_matches_differences_under_one_seed(dropout):
    layer = full_layer(dropout=dropout)
    state = [
        ops.convert_to_tensor(array(v).astype(v.dtype), v.dtype)
        for v in layer.non_trainable_variables
    ]
    _, *others = (v.value for v in layer.trainable_variables)

    def loss(table):
        output, _ = layer.stateless_call([table, *others], state, tensor(X), training=True)
        return ops.sum(output * tensor(UPSTREAM))

    assert_gradient_matches_differences(loss, array(layer.position_bias.table))


@pytest.mark.usefixtures("path")
def test_dropout_differs_by_call_and_by_query_and_keeps_the_mean():
    layer = kerasx.SelfAttention(1, 1, dropout=0.4, use_bias=False)
    ones = np.ones((200, 6, 1), "float32")
    layer(ones)
    layer.set_weights([np.ones((1, 1, 1))] * 4)
    first, second = (array(layer(ones, training=True)) for _ in range(2))
    close(layer(ones), ones)
    assert abs(first.mean() - 1) < 0.05
    assert abs(first.var() - 0.4 / 0.6 / 6) < 0.02
    assert (first != second).mean() > 0.5
    assert (first[:, :3] != first[:, 3:]).mean() > 0.5


@pytest.mark.usefixtures("path")
def test_cross_attention_with_two_sources_a_bias_and_a_cache():
    values, real = SOURCE[..., :2] ** 2, REAL[:, 1:6]
    layer = kerasx.CrossAttention(4, 3, position_bias=kerasx.ALiBiBias(4), scale=1, output_dim=2)
    randomised(layer, X, SOURCE, values)
    slopes = np.array([1 / 4, 1 / 16, 1 / 64, 1 / 256])[:, None, None]
    bias = hiding(real[:, None, None]) - slopes * abs(np.arange(7)[:, None] - np.arange(5))
    expected, _ = reference(layer, X, SOURCE, values, bias)
    close(layer(X, SOURCE, values, padding_mask=real.astype(int)), expected, atol=2e-5)
    close(layer(X, tensor(SOURCE), masked(tensor(values), real)), expected, atol=2e-5)
    first, cache = layer(X[:, :2], cache=layer.init_cache(SOURCE, values, real))
    rest, _ = layer(X[:, 2:], cache=cache)
    close(ops.concatenate([first, rest], 1), expected, atol=2e-5)


def test_takes_the_weights_of_keras_attention():
    peer = randomised(keras.layers.MultiHeadAttention(4, 3), X, X)
    layer = randomised(kerasx.SelfAttention(4, 3), X)
    layer.set_weights(peer.get_weights())
    allowed = ALLOWED | np.eye(7, dtype=bool)
    close(layer(X, attention_mask=allowed), array(peer(X, X, attention_mask=allowed)), atol=2e-5)


def test_equal_tokens_get_equal_scores():
    equal = np.ones((1, 3, 4), "float32")
    causal = kerasx.SelfAttention(1, 2, causal=True, dropout=0.5)
    for training in (False, True):
        _, scores = causal(equal, return_attention_scores=True, training=training)
        close(scores[0, 0], [[1, 0, 0], [0.5, 0.5, 0], [1 / 3] * 3])
    _, scores = kerasx.CrossAttention(1, 2)(X[:1], equal, return_attention_scores=True)
    close(scores, np.full((1, 1, 7, 3), 1 / 3))


@pytest.mark.full_matrix("jax")
@settings(max_examples=4)
@given(st.lists(st.sampled_from([1, 2]), min_size=1, max_size=3))
def test_steps_of_any_sizes_equal_the_full_pass(sizes):
    layer = full_layer()
    cache, outputs, ends = layer.init_cache(3, 9), [], np.cumsum(sizes)
    for x, real in zip(np.split(X, ends, 1), np.split(REAL, ends, 1), strict=True):
        output, cache = layer(x, padding_mask=real, cache=cache)
        outputs.append(output)
    close(ops.concatenate(outputs, 1), array(layer(X, padding_mask=REAL)), atol=2e-5)


def stepper(layer, max_length):
    x, cache = keras.Input((None, 6)), layer.cache_input(max_length)
    return keras.Model([x, cache], layer(x, cache=cache))


def test_a_decoder_can_share_the_layers_of_a_model_for_training():
    layer, x = full_layer(), keras.Input((None, 6))
    trained = keras.Model(x, layer(x))
    output, _ = stepper(layer, None)([tensor(X), layer.init_cache(3, 9)])
    close(output, array(trained(X)), atol=2e-5)


def test_writing_past_the_end_raises():
    layer = full_layer()
    _, cache = layer(X[:, :2], cache=layer.init_cache(3, 3))
    with pytest.raises(ValueError, match="to 4 tokens, past its max_length"):
        layer(X[:, :2], cache=cache)
    with pytest.raises(ValueError, match="to 7 or more tokens, past its max_length"):
        layer(X, cache=cache)


@pytest.mark.slow
@pytest.mark.parametrize("jit", [False, pytest.param(True, marks=pytest.mark.full_matrix("torch"))])
def test_a_saved_decoder_steps_compiled_and_never_overwrites_silently(jit):
    layer = full_layer()
    model = through_file(stepper(layer, 4))
    model.compile(jit_compile=jit)
    first, cache = model.predict_on_batch([X[:, :2], layer.init_cache(3, 4)])
    second, cache = model.predict_on_batch([X[:, 2:4], cache])
    close(np.concatenate([first, second], 1), array(layer(X))[:, :4], atol=2e-5)
    if BACKEND == "jax" or (BACKEND == "tensorflow" and jit):
        assert np.isnan(model.predict_on_batch([X[:, 4:6], cache])[0]).all()
    else:
        with pytest.raises(Exception, match="past its max_length"):
            model.predict_on_batch([X[:, 4:6], cache])


def test_nan_under_the_mask_reaches_no_output_and_no_gradient():
    layer = full_layer()
    table, query, *others = (v.value for v in layer.trainable_variables)

    def outcome(filler):
        def loss(kernel):
            x = tensor(np.where(REAL[..., None], X, filler))
            output, _ = layer.stateless_call([table, kernel, *others], [], x, padding_mask=REAL)
            return ops.sum(output * tensor(UPSTREAM))

        return backend.value_and_gradient(loss, tensor(array(query)))

    for spoiled, clean in zip(outcome(np.nan), outcome(0), strict=True):
        assert np.isfinite(array(clean)).all()
        close(spoiled, array(clean))


def test_large_logits_do_not_overflow_in_float16():
    layer = kerasx.SelfAttention(1, 4, scale=1, use_bias=False, dtype="mixed_float16")
    x = np.array([[[300] * 4, [200] * 4]], "float32")
    layer(x)
    layer.set_weights([np.eye(4).reshape(w.shape) for w in layer.weights])
    close(layer(x, padding_mask=[[1, 1]]), np.full((1, 2, 4), 300))
    close(layer(x, return_attention_scores=True)[0], np.full((1, 2, 4), 300))


def encoder_decoder(**options):
    ids = keras.Input((None,), dtype="int32")
    x = keras.layers.Embedding(9, 6, mask_zero=True)(ids)
    bias = kerasx.RelativePositionBias(2)
    encoded = kerasx.SelfAttention(2, 3, position_bias=bias, **options)(x)
    return keras.Model(
        ids, kerasx.CrossAttention(2, 3, position_bias=bias, causal=True)(x, encoded)
    )


IDS = random.integers(1, 9, (2, 7)) * REAL[1]


def test_a_bias_stays_shared_between_nested_models():
    bias = kerasx.RelativePositionBias(2)
    blocks = [keras.Sequential([kerasx.SelfAttention(2, 3, position_bias=bias)]) for _ in "ab"]
    loaded = through_file(keras.Sequential([keras.Input((None, 6)), *blocks]))
    first, second = (block.layers[0].position_bias for block in loaded.layers)
    assert first is second
    close(first.table.numpy(), bias.table.numpy())


def test_a_stack_keeps_its_masks_and_its_shared_bias_after_loading():
    model = encoder_decoder()
    loaded = through_file(model)
    assert loaded.layers[-1].position_bias is loaded.layers[-2].position_bias
    assert len(loaded.weights) == len(model.weights) == 18
    output = loaded(IDS)
    close(output[:, :4], array(model(IDS[:, :4])))
    close(backend.mask_of(output), IDS > 0)


@pytest.mark.full_matrix("jax")
@pytest.mark.slow
@pytest.mark.parametrize(
    ("jit", "path"),
    [(False, "direct"), pytest.param(True, "blocks", marks=pytest.mark.full_matrix("torch"))],
    indirect=["path"],
)
def test_trains_on_batches_of_unknown_length(jit, path):
    def batches():
        for length in (7, 5):
            yield IDS[:, :length], X[:2, :length]

    model, eager = encoder_decoder(), encoder_decoder()
    eager.set_weights(model.get_weights())
    model.compile(keras.optimizers.SGD(1.0), "mse", jit_compile=jit)
    eager.compile(keras.optimizers.SGD(1.0), "mse", run_eagerly=BACKEND != "jax", jit_compile=False)
    before = array(model.layers[-1].position_bias.table)
    for each in (model, eager):
        each.fit(batches(), steps_per_epoch=2, shuffle=False, verbose=0)
    assert (array(model.layers[-1].position_bias.table) != before).any()
    for actual, expected in zip(model.get_weights(), eager.get_weights(), strict=True):
        close(actual, expected)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "tensorflow", reason="SavedModel is TensorFlow's format")
@pytest.mark.usefixtures("path")
def test_exports_to_saved_model(tmp_path):
    import tensorflow as tf

    model = encoder_decoder(dropout=0.1)
    expected = array(model(IDS))
    model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    close(loaded.serve(IDS.astype("int32")), expected)


@pytest.mark.slow
@pytest.mark.skipif(BACKEND != "tensorflow", reason="SavedModel is TensorFlow's format")
def test_a_decoding_step_exports(tmp_path):
    import tensorflow as tf

    layer, x = full_layer(), keras.Input((None, 6))
    output, after = layer(x, cache=(cache := layer.cache_input()))
    keras.Model([x, cache], {"output": output, **after}).export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    close(loaded.serve([X, layer.init_cache(3, 9)])["output"], array(layer(X)), atol=2e-5)


def test_a_frozen_layer_stays_frozen_in_a_model():
    early, late = kerasx.SelfAttention(2, 3, trainable=False), kerasx.SelfAttention(2, 3)
    late.trainable = False
    model = keras.Sequential([keras.Input((None, 6)), early, late])
    assert (len(model.trainable_weights), len(model.weights)) == (0, 16)


def test_a_cross_layer_that_first_met_a_cache_loads_whole():
    layer = kerasx.CrossAttention(2, 3)
    expected, _ = layer(X, cache=layer.init_cache(SOURCE))
    copy = keras.saving.deserialize_keras_object(keras.saving.serialize_keras_object(layer))
    copy.set_weights(layer.get_weights())
    close(copy(X, SOURCE), array(expected))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"attention_mask": hiding(ALLOWED)}, "holds -inf.*additive"),
        ({"attention_mask": np.where(ALLOWED, 0, -10000)}, "holds -10000.*additive"),
        ({"attention_mask": np.zeros((1, 7, 7))}, "only 0.0"),
        ({"attention_mask": REAL}, "as padding_mask"),
        ({"attention_mask": ALLOWED[0]}, r"as padding_mask.*mask\[None\]"),
        ({"attention_mask": REAL[None]}, "does not broadcast.*padding_mask"),
        ({"attention_bias": ALLOWED}, "must hold floats"),
        ({"attention_bias": np.zeros((3, 7, 7))}, "does not broadcast"),
        ({"padding_mask": 5 * REAL}, "padding_mask holds 5"),
        ({"padding_mask": REAL[:, :1]}, r"must be \(batch, length\)"),
        ({"cache": {}}, "what init_cache"),
        ({"cache": kerasx.SelfAttention(4, 3, causal=True).init_cache(2, 9)}, "this batch size"),
    ],
)
def test_bad_call(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        kerasx.SelfAttention(4, 3, causal=True)(X, **arguments)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: kerasx.SelfAttention(4, 3, num_key_value_heads=3), "must divide"),
        (lambda: kerasx.SelfAttention(4, 3, position_bias=kerasx.ALiBiBias(1)), "has 1"),
        (lambda: kerasx.SelfAttention(4, 3, position_bias=BIAS), "must be a layer"),
        (lambda: kerasx.SelfAttention(4, 3, dropout=1), "dropout must be"),
        (lambda: kerasx.SelfAttention(4, 3).init_cache(1, 4), "needs causal=True"),
        (lambda: kerasx.SelfAttention(4, 3)(X[0]), r"pass x\[None\]"),
        (lambda: full_layer()(SOURCE), "built for 6"),
        (lambda: kerasx.CrossAttention(4, 3)(X), "pass a key_source"),
        (lambda: kerasx.CrossAttention(4, 3)(X, SOURCE[:1]), "batch sizes"),
        (lambda: kerasx.CrossAttention(4, 3)(X, SOURCE, X), "value_source has shape"),
        (lambda: (x := kerasx.CrossAttention(4, 3))(X, X, cache=x.init_cache(X)), "already"),
    ],
)
def test_bad_use(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_float_mask_of_ones_and_zeros_is_a_boolean_one():
    layer = full_layer()
    expected = array(layer(X, attention_mask=ALLOWED))
    close(layer(X, attention_mask=ALLOWED.astype("float32")), expected)


def test_rows_of_a_cache_must_be_in_step():
    layer = full_layer()
    cache = {**layer.init_cache(3, 9), "position": ops.convert_to_tensor([0, 1, 0])}
    with pytest.raises(ValueError, match="different numbers of steps"):
        layer(X[:, :1], cache=cache)


@pytest.mark.parametrize(
    ("queries", "keys", "in_blocks"), [(2048, 2048, True), (300, 4, False), (1, 2**21, False)]
)
def test_only_long_inputs_go_in_blocks(queries, keys, in_blocks, monkeypatch):
    taken = []
    monkeypatch.setattr(blocks, "_attend_directly", lambda *_: taken.append(False))
    monkeypatch.setattr(blocks, "_attend_in_blocks", lambda *_: taken.append(True))
    parts = (ops.zeros((1, 1, length, 1)) for length in (queries, keys, keys))
    with switch.forced("cpu"):
        blocks.run(Operands(*parts, seed=ops.zeros(2), dropout=0.1))
    assert taken == [in_blocks]


@pytest.mark.parametrize("prompt_steps", [[4], [1, 1, 2]])
def test_a_prompt_padded_on_the_right_gives_the_unpadded_pass(prompt_steps):
    layer, lengths = full_layer(), [2, 4, 1]
    cache, real = layer.init_cache(3, 9), np.arange(4) < np.array(lengths)[:, None]
    for part in np.split(np.arange(4), np.cumsum(prompt_steps)[:-1]):
        _, cache = layer(X[:, part], padding_mask=real[:, part], cache=cache)
    for token in 4, 5:
        output, cache = layer(X[:, [token]], cache=cache)
    for row, length in enumerate(lengths):
        unpadded = np.concatenate([X[row, :length], X[row, 4:6], X[row, length:4]])
        close(output[row, 0], array(layer(unpadded[None]))[0, length + 1], atol=2e-5)


def test_a_shared_bias_stays_shared_without_a_file(tmp_path):
    bias, x = kerasx.RelativePositionBias(2), keras.Input((None, 6))
    first, second = (kerasx.SelfAttention(2, 3, position_bias=bias) for _ in range(2))
    model = keras.Model(x, second(first(x)))
    model.save_weights(tmp_path / "model.weights.h5")
    config = json.dumps(model.get_config())
    copies = [keras.Model.from_config(json.loads(config)) for _ in range(2)]
    copies.append(keras.models.clone_model(model))
    for copy in copies:
        assert copy.layers[1].position_bias is copy.layers[2].position_bias
        copy.load_weights(tmp_path / "model.weights.h5")
        close(copy(X), array(model(X)))
    assert len({id(each.layers[1].position_bias) for each in [model, *copies]}) == 4


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.filterwarnings("ignore:.*quantiz")
@pytest.mark.full_matrix
def test_a_quantized_model_saves_and_loads(mode):
    x = keras.Input((None, 6))
    states = kerasx.CrossAttention(2, 4)(kerasx.SelfAttention(2, 4)(x), x)
    head = kerasx.SequenceClassificationHead(3, pooling="attention", hidden_dim=4)
    model = keras.Model(x, [head(states), kerasx.TokenClassificationHead(2)(states)])
    model.quantize(mode)
    loaded = through_file(model)
    assert loaded.get_layer(head.name).pooler.query.quantization_mode == mode
    for actual, expected in zip(loaded(X), model(X), strict=True):
        close(actual, array(expected))
