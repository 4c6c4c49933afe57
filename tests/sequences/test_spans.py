import keras
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from support import BACKEND, array, close, value_and_gradient

import kerasx
from kerasx.testing.common import through_file
from kerasx.testing.label_checks import masked

RANDOM = np.random.default_rng(0)
STATES = RANDOM.normal(size=(4, 6, 2)).astype("float32")
REAL = np.array([[0, 0, 1, 1, 1, 1], [1, 1, 0, 0, 0, 0], [0, 1, 1, 0, 1, 0], [1] * 6], bool)
SPOILED = np.where(REAL[..., None], STATES, np.float32("nan"))
LOGITS = np.where(REAL[..., None], STATES, np.float32("-inf"))
TRUTH = np.array([[2, 4], [1, 1], [1, 4], [0, 5]])


def head_of(**options):
    return kerasx.SpanHead(kernel_initializer="identity", **options)


def enumerated(logits, longest):
    """The first of the best pairs of each row, and its score."""
    pairs, scores = np.full((len(logits), 2), -100), np.full(len(logits), -np.inf)
    for row, x in enumerate(logits):
        for start in range(len(x)):
            for end in range(start, min(start + longest, len(x))):
                if x[start, 0] + x[end, 1] > scores[row]:
                    pairs[row], scores[row] = (start, end), x[start, 0] + x[end, 1]
    return pairs, scores


def assert_decoded(found, logits, longest):
    for actual, expected in zip(found, enumerated(logits, longest), strict=True):
        close(actual, expected)


def test_masked_tokens_are_ruled_out_whatever_they_hold():
    close(head_of()(SPOILED, padding_mask=REAL), LOGITS)
    close(head_of()(masked(SPOILED, REAL)), LOGITS)
    close(head_of(pad_token_id=0)(STATES[:2], token_ids=7 * REAL[:2]), LOGITS[:2])
    assert_decoded(head_of().decode(masked(SPOILED, REAL)), LOGITS, 30)


@given(
    arrays("float32", (3, 9, 2), elements=st.integers(-9, 9), fill=st.nothing()),
    arrays(bool, (2, 3, 9)),
    st.integers(1, 11),
)
def test_decode_equals_an_enumeration(states, masks, longest):
    head = head_of()
    outputs = array(head(states, padding_mask=~masks[0]))
    found = head.decode(outputs, longest, answer_mask=~masks[1])
    assert_decoded(found, np.where(masks.any(0)[..., None], -np.inf, states), longest)


def test_the_lowest_float_rules_out_as_minus_infinity_does():
    logits = np.concatenate([LOGITS, np.full((1, 6, 2), -np.inf, "float32")])
    assert_decoded(head_of().decode(np.nan_to_num(logits)), logits, 30)


def test_decode_takes_no_tokens_and_refuses_bad_input():
    head = head_of()
    assert_decoded(head.decode(LOGITS[:, :0]), LOGITS[:, :0], 30)
    with pytest.raises(ValueError, match="NaN or infinity"):
        head.decode(SPOILED)
    assert_decoded(head.decode(SPOILED, answer_mask=REAL), LOGITS, 30)
    with pytest.raises(ValueError, match="max_answer_length"):
        head.decode(LOGITS, 0)
    with pytest.raises(ValueError, match=r"must be \(batch, length, 2\)"):
        head.decode(LOGITS.transpose(0, 2, 1))


@pytest.mark.each_backend
def test_loss_and_gradient_are_those_of_transformers():
    """Its models take the mean of two cross-entropies of torch, each of which ignores by itself."""
    truth = np.array([[2, 4], [-100, -100], [1, -100], [0, 5]])
    logits = np.where(np.arange(4)[:, None, None] == 1, np.float32("-inf"), LOGITS)
    theirs = torch.tensor(LOGITS, requires_grad=True)
    cross_entropy = torch.nn.functional.cross_entropy
    expected = sum(cross_entropy(theirs[..., x], torch.tensor(truth[:, x])) for x in (0, 1)) / 2
    expected.backward()
    value, gradient = value_and_gradient(head_of().default_loss(), truth, logits)
    close(value, expected.item())
    close(gradient, theirs.grad.numpy())


@pytest.mark.parametrize("score", [kerasx.span_loss, kerasx.span_overlap])
@pytest.mark.parametrize(
    ("span", "words"),
    [
        ([1, 3], "position 1, where the token is masked"),
        ([4, 3], "ends before its start at 4"),
        ([2, 6], "position 6, which is beyond the last token"),
        ([-1, -1], "holds -1, .* ignore_class"),
        ([2, 2.5], "holds 2.5"),
        ([2, np.nan], "no position"),
    ],
)
def test_impossible_answers_are_refused_unless_left_out(score, span, words):
    truth = np.array([span, *TRUTH[1:]])
    with pytest.raises(ValueError, match=words):
        score(truth, LOGITS)
    weighted = {"reduction": "mean_with_sample_weight"} if score is kerasx.span_loss else {}
    expected = array(score(TRUTH[1:], LOGITS[1:]))
    close(score(truth, LOGITS, np.array([0, 1, 1, 1]), **weighted), expected)
    truth[0] = -1
    close(score(truth, LOGITS, ignore_class=-1), expected)


@given(arrays(int, (2, 4, 2), elements=st.integers(0, 6), fill=st.nothing()))
def test_the_overlap_is_that_of_sets_of_tokens(spans):
    truth, predicted, weights = np.sort(spans[0]), spans[1], np.array([1, 2, 0.5, 3])
    sets = [[set(range(a, b + 1)) for a, b in x] for x in (truth, predicted)]
    scores = [[2 * len(a & b) / (len(a) + len(b)), a == b] for a, b in zip(*sets, strict=True)]
    expected = np.average(scores, 0, weights)
    close(kerasx.span_overlap(truth, predicted, weights, parts=True), expected)


def test_the_overlap_hides_no_bad_prediction():
    assert np.isnan(array(kerasx.span_overlap(TRUTH, SPOILED)))
    close(kerasx.span_overlap([[0, 0]], [[-100, -100]]), 0)
    with pytest.raises(ValueError, match="no positions"):
        kerasx.span_overlap(TRUTH, STATES[:, 0])


def test_a_lost_mask_is_refused():
    states = keras.layers.Embedding(9, 2, mask_zero=True)(keras.Input((6,), dtype="int32"))
    kerasx.SpanHead()(states)
    with pytest.raises(ValueError, match=r"SpanHead: .*had a Keras mask"):
        kerasx.SpanHead()(2 * states)


@pytest.mark.slow
@pytest.mark.each_backend
def test_a_model_trains_and_decodes_within_a_saved_one():
    inputs = [keras.Input((None, 2)), keras.Input((None,), dtype="bool")]
    head, jit = head_of(), BACKEND != "torch"
    model = keras.Model(inputs, head(inputs[0], padding_mask=inputs[1]))
    model.compile("sgd", head.default_loss(), metrics=[kerasx.SpanOverlap()], jit_compile=jit)
    history = model.fit([SPOILED, REAL], TRUTH, epochs=2, verbose=0).history
    close(history["span_overlap"][0], array(kerasx.span_overlap(TRUTH, enumerated(LOGITS, 30)[0])))
    assert history["loss"][1] < history["loss"][0]
    kernel, bias = head.get_weights()[:2]
    served = through_file(keras.Model(inputs, head.decode(model.output, 3)))
    served.compile(jit_compile=jit)
    expected = np.where(REAL[..., None], STATES @ kernel + bias, -np.inf)
    assert_decoded(served.predict_on_batch([SPOILED, REAL]), expected, 3)
    with pytest.raises(ValueError, match="where the token is masked"):
        model.fit([SPOILED, REAL], 0 * TRUTH, verbose=0)


@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantized_head_is_saved():
    inputs = [keras.Input((None, 2)), keras.Input((None,), dtype="bool")]
    head = head_of()
    model = keras.Model(inputs, head(inputs[0], padding_mask=inputs[1]))
    model.quantize("int8")
    assert head.classifier.quantization_mode == "int8"
    close(through_file(model)([SPOILED, REAL]), LOGITS, atol=0.02)


@pytest.mark.parametrize("batch_size", [1, 2, 4])
def test_windows_without_an_answer_do_not_lower_the_loss_of_an_evaluation(batch_size):
    model = keras.Sequential([keras.Input((5, 2)), keras.layers.Identity()])
    model.compile(loss=kerasx.SpanLoss())
    truth = np.array([[1, 2]] + 3 * [[-100, -100]])
    close(model.evaluate(np.zeros((4, 5, 2)), truth, batch_size, verbose=0), np.log(5))


def test_training_goes_on_where_few_windows_have_an_answer():
    model = keras.Sequential([keras.Input((5, 2)), keras.layers.Dense(2)])
    model.compile(loss=kerasx.SpanLoss())
    truth = np.array([[1, 2]] + 29 * [[-100, -100]])
    assert model.fit(np.zeros((30, 5, 2)), truth, 1, verbose=0).history["loss"][0] > 0


def test_probabilities_and_the_whole_result_of_decode_are_refused():
    model = keras.Sequential([keras.Input((6, 2)), keras.layers.Softmax(axis=1)])
    model.compile(loss=kerasx.SpanLoss())
    with pytest.raises(ValueError, match="is a softmax, but logits are needed"):
        model.evaluate(STATES, TRUTH, verbose=0)
    with pytest.raises(ValueError, match="Pass the pairs alone"):
        kerasx.SpanOverlap()(TRUTH, kerasx.SpanHead().decode(LOGITS))
