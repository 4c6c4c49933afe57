"""The CRF against an enumeration of all paths, and against pytorch-crf."""

import itertools

import keras
import numpy as np
import pytest
import torch
import torchcrf
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from scipy.special import logsumexp, softmax
from support import BACKEND, array, close

import kerasx
from kerasx.backend import backend
from kerasx.testing.common import tensor, through_file

TAGS = ["O", "B-a", "I-a"]


def head_with(transitions, start, end, tags=3, **options):
    """Its emissions are its input."""
    head = kerasx.CRFHead(tags, kernel_initializer="identity", **options)
    head.build((None, None, len(start)))
    for weight, value in zip(head.weights, (transitions, start, end), strict=False):
        weight.assign(value)
    return head


@given(st.integers(0, 10**6), arrays(bool, (2, 5)), st.booleans())
def test_all_paths(seed, real, forbids):
    random = np.random.default_rng(seed)
    emissions, transitions, start, end = (
        3 * random.normal(size=x) for x in ((2, 5, 3), (3, 3), 3, 3)
    )
    transitions[0, 2] = -np.inf if forbids else transitions[0, 2]
    tags, ends = random.integers(0, 3, (2, 5)), {"start_scores": start, "end_scores": end}
    emissions[~real] = np.nan
    by_mask = array(kerasx.crf_log_likelihood(emissions, tags, transitions, real, **ends))
    close(
        kerasx.crf_log_likelihood(emissions, np.where(real, tags, -100), transitions, **ends),
        by_mask,
    )
    paths = array(kerasx.crf_decode(emissions, transitions, real, **ends))
    head = head_with(transitions, start, end)
    outputs = head(emissions, padding_mask=real)
    close(head.decode(outputs), paths)
    marginals = array(head.marginals(outputs))
    assert (paths[~real] == -100).all()
    assert not marginals[~real].any()
    for row, kept in enumerate(real):
        if not kept.any():
            assert by_mask[row] == 0
            continue
        every = np.array(list(itertools.product(range(3), repeat=kept.sum())))
        scores = emissions[row, kept][np.arange(kept.sum()), every].sum(1)
        scores += (
            transitions[every[:, :-1], every[:, 1:]].sum(1) + start[every[:, 0]] + end[every[:, -1]]
        )
        own = scores[(every == tags[row, kept]).all(1)].item()
        close(by_mask[row], own - logsumexp(scores), atol=1e-5)
        close(paths[row, kept], every[scores.argmax()])
        close(marginals[row, kept], np.tensordot(softmax(scores), np.eye(3)[every], 1), atol=1e-5)


@pytest.mark.parametrize("length", [1, 9, pytest.param(2000, marks=pytest.mark.slow)])
def test_values_and_gradients_equal_pytorch_crf_in_float64(length):
    random, peer = np.random.default_rng(0), torchcrf.CRF(4, batch_first=True).double()
    emissions = torch.tensor(20 * random.normal(size=(2, length, 4)).astype("float32")).double()
    tags = (emissions + torch.tensor(random.normal(size=emissions.shape))).argmax(-1)
    real = torch.arange(length) < torch.tensor([[length], [length // 2 + 1]])
    for weight in peer.parameters():
        weight.data = torch.tensor(random.normal(size=weight.shape))
    parts = [
        emissions.requires_grad_(),
        peer.transitions,
        peer.start_transitions,
        peer.end_transitions,
    ]
    expected = peer(emissions, tags, real, "none")
    slopes = torch.autograd.grad(
        expected @ torch.tensor([1.0, 2.0]).double(), parts, materialize_grads=True
    )
    flat = np.concatenate([x.detach().numpy().ravel() for x in parts])

    def total(x):
        own = (
            keras.ops.reshape(x[:-24], (2, length, 4)),
            tags.numpy(),
            keras.ops.reshape(x[-24:-8], (4, 4)),
        )
        found = kerasx.crf_log_likelihood(
            *own, real.numpy(), start_scores=x[-8:-4], end_scores=x[-4:]
        )
        return found[0] + 2 * found[1]

    value, gradient = backend.value_and_gradient(total, tensor(flat))
    close(value, (expected[0] + 2 * expected[1]).item(), atol=1e-4)
    close(gradient[:-24], slopes[0].ravel(), atol=1e-4)
    close(
        gradient[-24:], np.concatenate([x.ravel() for x in slopes[1:]]), atol=1e-6 * length + 1e-5
    )
    head = head_with(*(x.detach().numpy() for x in parts[1:]), tags=4)
    paths = array(head.decode(head(emissions.detach().numpy(), padding_mask=real.numpy())))
    assert [row[row >= 0].tolist() for row in paths] == peer.decode(emissions, real)


@pytest.mark.parametrize(
    ("scheme", "letters", "pattern"),
    [
        ("IOB2", "OBI", "(O|BI*)*"),
        ("IOB1", "OBI", "(O|I[IB]*)*"),
        ("BILOU", "OBILU", "(O|U|BI*L)*"),
        ("BMES", "OBMES", "(O|S|BM*E)*"),
        ("IOE2", "OIE", "(O|I*E)*"),
    ],
)
def test_a_scheme_allows_exactly_its_own_paths(scheme, letters, pattern):
    import re

    count = len(letters)
    tags = ["O", *(f"{x}-a" for x in letters[1:])]
    head = head_with(np.zeros((count, count)), [0] * count, [0] * count, tags, scheme=scheme)
    wanted = np.array(list(itertools.product(range(count), repeat=3)))
    paths = array(head.decode(head(1e6 * np.eye(count)[wanted], padding_mask=wanted >= 0)))
    for wish, path in zip(wanted, paths.astype(int), strict=True):
        is_valid = [
            bool(re.fullmatch(pattern, "".join(letters[x] for x in y))) for y in (wish, path)
        ]
        assert is_valid == [(wish == path).all(), True]


@pytest.mark.slow
def test_it_learns_transitions_with_unknown_lengths_and_saves():
    states, real = keras.Input((None, 1)), keras.Input((None,), dtype="bool")
    head = kerasx.CRFHead(TAGS, "IOB2", dtype="mixed_float16")
    model = keras.Model([states, real], head(states, padding_mask=real))
    metrics = [kerasx.EntityF1Score(TAGS), kerasx.BestPathScore(kerasx.Recall())]
    model.compile(
        keras.optimizers.Adam(0.3),
        head.default_loss(),
        metrics=metrics,
        jit_compile=BACKEND != "torch",
    )
    # The input says nothing, so only the transitions can learn this.
    rows = np.array([[1, -100, 2, 0, 1, 2, -100]]), np.array([[1, 2, -100, 0]])
    batches = [((np.zeros((*y.shape, 1), "float32"), y >= 0), y) for y in rows]
    history = model.fit(
        (x for x in batches * 20), steps_per_epoch=20, epochs=2, shuffle=False, verbose=0
    ).history
    assert history["entity_f1_score"][-1] == history["best_path_score"][-1] == 1
    loaded = through_file(model)
    for x, y in batches:
        close(loaded.layers[-1].decode(loaded.predict_on_batch(x)), y)
    assert loaded.test_on_batch(*batches[0], return_dict=True)["entity_f1_score"] == 1


def test_the_loss_is_a_mean_over_sequences_that_have_tokens():
    head = head_with(np.zeros((3, 3)), [0] * 3, [0] * 3)
    outputs = head(np.zeros((3, 2, 3)), padding_mask=np.array([[1, 1], [1, 0], [0, 0]]))
    tags = np.array([[0, 1], [2, 7], [7, 7]])
    close(kerasx.crf_loss(tags, outputs), 1.5 * np.log(3))
    close(kerasx.crf_loss(tags, outputs, [1, 4, 9]), 3 * np.log(3))
    close(kerasx.crf_loss(tags, outputs, [[0, 1], [1, 1], [1, 1]]), np.log(3))


SCORERS = [
    kerasx.CRFLoss,
    lambda **options: kerasx.EntityF1Score(TAGS, **options),
    lambda ignore_class: kerasx.BestPathScore(kerasx.F1Score(ignore_class=ignore_class)),
]


@pytest.mark.parametrize("make", SCORERS)
@pytest.mark.parametrize("mark", [-100, 9])
@pytest.mark.parametrize("untagged", [0, 1, 2])
def test_every_token_under_the_head_s_mask_needs_a_tag(make, mark, untagged):
    head = head_with(np.eye(3), [0, 1, 2], [2, 1, 0])
    states = np.random.default_rng(0).normal(size=(2, 3, 3)) + 2 * np.eye(3)[1]
    tags = np.array([np.insert([1, 2], untagged, mark), [mark] * 3])
    everywhere = head(states, padding_mask=np.ones((2, 3)))
    for weights in None, [1, 2], tags != mark:
        with pytest.raises(ValueError, match="true only at each word's first piece"):
            make(ignore_class=mark)(tags, everywhere, weights)
    make(ignore_class=mark)(tags, everywhere, [0, 1])
    # The second sequence has tokens but no tag, and so does not count.
    first_pieces = head(states, padding_mask=(tags != mark) | [[False], [True]])
    words = head(np.delete(states[:1], untagged, 1), padding_mask=np.ones((1, 2)))
    close(
        make(ignore_class=mark)(tags, first_pieces), array(make(ignore_class=mark)([[1, 2]], words))
    )


def test_a_metric_may_ignore_a_tag_and_take_one_hot_rows():
    head = head_with(np.zeros((3, 3)), [0] * 3, [0] * 3)
    outputs = head(np.eye(3)[None, [1, 1, 0]], padding_mask=np.ones((1, 3)))
    recall = kerasx.Recall(average="micro", ignore_class=0)
    close(kerasx.BestPathScore(recall)([[0, 1, 2]], outputs), 0.5)
    rows = np.eye(3)[None, [1, 0, 0]]
    close(kerasx.entity_f1_score(rows, outputs, tags=TAGS), 2 / 3)
    with pytest.raises(ValueError, match="first piece"):
        kerasx.entity_f1_score(rows * [1, 0, 1], outputs, tags=TAGS)


@pytest.mark.each_backend
def test_an_empty_batch():
    emissions, tags = np.zeros((0, 4, 3)), np.zeros((0, 4), int)
    assert array(kerasx.crf_log_likelihood(emissions, tags, np.eye(3))).shape == (0,)
    assert array(kerasx.crf_decode(emissions, np.eye(3))).shape == (0, 4)


def test_mistakes_are_named():
    head = head_with(np.zeros((3, 3)), [0] * 3, [0] * 3, TAGS, scheme="IOB2")
    outputs = head(np.zeros((1, 2, 3)), padding_mask=np.ones((1, 2)))
    for call, words in [
        (lambda: head.default_loss()([[0, 2]], outputs), "scheme forbids"),
        (lambda: head.default_loss()([[0, 3]], outputs), "y_true holds 3"),
        (lambda: head.default_loss()([[0, 1]], outputs, [[1, 0.5]]), "other than 0 and 1"),
        (lambda: head.default_loss()([[0, 1]], np.zeros((1, 2, 3))), "output of a CRFHead"),
        (lambda: head.decode(array(outputs) * np.nan), "NaN or infinity"),
        (lambda: head.decode(np.pad(array(outputs), [(0, 0), (0, 2), (0, 0)])), "has been padded"),
        (lambda: kerasx.CRFHead(TAGS, "BILOU"), "no tag can end"),
        (lambda: kerasx.EntityF1Score(TAGS, top_k=2), "do not apply"),
        (lambda: kerasx.CRFHead(3, "IOB2"), "needs the names"),
        (lambda: kerasx.CRFHead(["O", "S-a"], "IOB2"), "'S-a' does not fit"),
        (lambda: kerasx.crf_decode(np.zeros((1, 2, 3)), np.eye(2)), "transitions has shape"),
    ]:
        with pytest.raises(ValueError, match=words):
            call()


def test_a_path_is_forbidden_even_if_all_are():
    close(
        kerasx.crf_log_likelihood(np.zeros((1, 2, 2)), [[0, 1]], np.full((2, 2), -np.inf)),
        [-np.inf],
    )
