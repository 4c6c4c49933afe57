import xml.etree.ElementTree as ET

import keras
import matplotlib
import numpy as np
import pytest
from keras import ops
from support import array, close

import kerasx

SCORES = np.random.default_rng(0).dirichlet(np.ones(4), (2, 3, 2))


def panels(figure):
    return {axes.get_title(): axes.images[0].get_array() for axes in figure.axes[:-1]}


def tokens_of(figure):
    axes = figure.axes[0]
    sides = axes.get_yticklabels(), axes.get_xticklabels()
    return [[label.get_text() for label in side] for side in sides]


@pytest.mark.parametrize(
    ("scores", "options", "expected"),
    [
        (SCORES, {}, {f"Head {head}": SCORES[0, head] for head in range(3)}),
        (SCORES, {"sample": 1, "heads": -1}, {"Head 2": SCORES[1, 2]}),
        (SCORES[1], {"heads": [2, 0]}, {"Head 2": SCORES[1, 2], "Head 0": SCORES[1, 0]}),
        (SCORES, {"average_heads": True}, {"Mean of 3 heads": SCORES[0].mean(0)}),
        (
            SCORES,
            {"heads": [0, 2], "average_heads": True},
            {"Mean of 2 heads": SCORES[0, ::2].mean(0)},
        ),
        (SCORES[1, 1].tolist(), {}, {"": SCORES[1, 1]}),
    ],
)
def test_the_chosen_scores_are_drawn_on_one_scale(scores, options, expected):
    figure = kerasx.plot_attention(scores, **options)
    assert list(panels(figure)) == list(expected)
    close(list(panels(figure).values()), list(expected.values()))
    for axes in figure.axes[:-1]:
        close(axes.images[0].get_clim(), [0, np.max(list(expected.values()))])


def test_a_layers_scores_are_drawn_with_queries_in_rows():
    x = ops.convert_to_tensor(SCORES[0], "float32")
    layer = keras.layers.MultiHeadAttention(2, 4, dtype="mixed_bfloat16")
    results = layer(x[:, :1], x, return_attention_scores=True)
    figure = kerasx.plot_attention(results[1], ["q"], ["a", "b"])
    close(panels(figure)["Head 1"], array(results[1])[0, 1])
    assert (figure.axes[0].get_ylabel(), tokens_of(figure)) == ("Query", [["q"], ["a", "b"]])
    with pytest.raises(TypeError, match="Unpack it"):
        kerasx.plot_attention(results)


@pytest.mark.parametrize(
    ("tokens", "expected"),
    [
        (None, ["0", "1"]),
        (np.array(["a", ""]), ["a", ""]),
        ([["a"], ["c", "d"]], ["c", "d"]),
        (ops.convert_to_tensor([[5, 6], [7, 8]]), ["7", "8"]),
        (["é".encode(), b"\xc3"], ["é", r"\xc3"]),
    ],
)
def test_token_forms(tokens, expected):
    assert tokens_of(kerasx.plot_attention(SCORES[..., :2], tokens, sample=1)) == [expected] * 2


def test_tokens_are_plain_text(tmp_path):
    tokens = [r"$\nonsense{$", "</s>", "\n", "\0"]
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        kerasx.plot_attention(np.eye(4), tokens, path=tmp_path / "plot.svg")
    texts = [element.text for element in ET.parse(tmp_path / "plot.svg").iter()]
    assert [texts.count(text) for text in [*tokens[:2], r"\n", r"\x00"]] == [2] * 4


def test_long_sequences_name_some_tokens():
    figure = kerasx.plot_attention(np.ones((1, 300)), ["q"], [f"t{at}" for at in range(300)])
    assert tokens_of(figure)[1][:2] == ["t0", "t5"]


def test_non_finite_scores_are_flagged_and_left_as_they_were():
    scores = np.array([[np.inf, 0.5]])
    assert list(panels(kerasx.plot_attention(scores))) == ["(holds NaN or inf)"]
    assert scores[0, 0] == np.inf


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (([0.5, 0.5],), {}, r"shape \(2,\)"),
        ((SCORES[:0],), {}, "not empty"),
        (([[-2, 1]],), {}, "holds -2.*softmax"),
        ((SCORES,), {"sample": 2}, "sample must be .* at most 1"),
        ((SCORES,), {"heads": [0, 3]}, "heads must be .* at most 2"),
        ((SCORES, "ab"), {}, "Split a text"),
        ((SCORES, ["a"]), {}, "query_tokens has 1 tokens, but scores has 2"),
        ((SCORES, None, [list("abcd")]), {}, "key_tokens has 1 lists"),
    ],
)
def test_mistakes_are_named(arguments, options, message):
    with pytest.raises((TypeError, ValueError), match=f"^plot_attention: .*{message}"):
        kerasx.plot_attention(*arguments, **options)
