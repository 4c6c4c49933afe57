import re

import conlleval
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import close

import kerasx

PREFIXES = {
    "IOB2": "BI",
    "IOB1": "BI",
    "IOBES": "BIES",
    "BILOU": "BILU",
    "BMES": "BMES",
    "IOE2": "IE",
}
# Well-formed entities, in a text that has two letters for each token: its prefix and its type.
PATTERNS = {
    "IOB2": r"B([xy])(?:I\1)*",
    "IOBES": r"S[xy]|B([xy])(?:I\1)*E\1",
    "BILOU": r"U[xy]|B([xy])(?:I\1)*L\1",
    "BMES": r"S[xy]|B([xy])(?:M\1)*E\1",
    "IOE2": r"(?:Ix)*Ex|(?:Iy)*Ey",
    "IOB1": r"(?<![BI]x)Ix(?:Ix)*|(?<![BI]y)Iy(?:Iy)*|(?<=[BI]([xy]))B\1(?:I\1)*",
}


def sample(seed, scheme):
    random = np.random.default_rng(seed)
    tags = [f"{prefix}-{kind}" for kind in "xy" for prefix in PREFIXES[scheme]] + ["O"]
    truth, other = random.integers(0, len(tags), (2, 6, 12))
    predicted = np.where(random.random(truth.shape) < 0.2, other, truth)
    return tags, np.where(random.random(truth.shape) < 0.2, -100, truth), predicted


@pytest.mark.parametrize("scheme", PREFIXES)
@given(seed=st.integers(0, 10**6))
def test_random_tags_count_as_in_conlleval(scheme, seed):
    tags, truth, predicted = sample(seed, scheme)
    names = [x.replace("L-", "E-").replace("U-", "S-").replace("M-", "I-") for x in tags]
    lines = []
    for row in zip(truth, predicted, strict=True):
        lines += [f"w {names[a]} {names[b]}" for a, b in zip(*row, strict=True) if a >= 0] + [""]
    report = conlleval.evaluate(lines)
    overall, by_type = report["overall"]["chunks"], [report["slots"]["chunks"][x] for x in "xy"]
    scores = [[x["evals"][key] for key in ("f1", "prec", "rec")] for x in (overall, *by_type)]
    batch, options = (truth, np.eye(len(tags))[predicted]), {"tags": tags, "scheme": scheme}
    close(kerasx.entity_f1_score(*batch, parts=True, **options), scores[0])
    close(
        kerasx.entity_f1_score(*batch, average="macro", **options),
        (scores[1][0] + scores[2][0]) / 2,
    )
    expected = np.average(scores[1:], 0, [x["stats"]["gold"] for x in by_type])[0]
    close(kerasx.entity_f1_score(*batch, average="weighted", **options), expected)
    logged = kerasx.EntityF1Score(tags, scheme, average=None, parts=True, sparse_y_pred=True)(
        truth, predicted
    )
    close([logged[f"entity_f1_score{part}_y"] for part in ("", "_precision", "_recall")], scores[2])


@pytest.mark.parametrize("scheme", PREFIXES)
@given(seed=st.integers(0, 10**6))
def test_strict_counts_only_well_formed_entities(scheme, seed):
    tags, truth, predicted = sample(seed, scheme)
    texts = (
        "OO".join(
            "".join(tags[x][0] + tags[x][-1] for x in row[real])
            for row, real in zip(ids, truth >= 0, strict=True)
        )
        for ids in (truth, predicted)
    )
    true, found = ({(x.span(), x[0][1]) for x in re.finditer(PATTERNS[scheme], y)} for y in texts)
    score = kerasx.EntityF1Score(tags, scheme, strict=True, sparse_y_pred=True)(truth, predicted)
    close(score, 2 * len(true & found) / max(len(true) + len(found), 1))


@pytest.mark.parametrize("pad", ["PAD", "[PAD]", "<pad>"])
def test_a_pad_tag_is_outside_of_every_entity(pad):
    metric = kerasx.EntityF1Score([pad, "O", "B-a", "I-a"], sparse_y_pred=True)
    close(metric([[2, 3, 1, 2, 0]], [[2, 3, 0, 0, 1]]), 2 / 3)


def test_right_tokens_can_make_no_right_entity():
    metric = kerasx.EntityF1Score(["O", "B-a", "I-a"], sparse_y_pred=True)
    assert metric([[0, 1, 2, 2, 0, 0]], [[0, 1, 2, 0, 0, 0]]) == 0
    with pytest.raises(ValueError, match="batch of sequences"):
        metric([0, 1], [0, 1])


def test_one_token_and_a_tag_for_padding():
    metric = kerasx.EntityF1Score(["PAD", "O", "B-a"], ignore_class=0, sparse_y_pred=True)
    close(metric([[2], [2], [0]], [[2], [0], [2]]), 2 / 3)
