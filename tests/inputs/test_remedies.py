"""The likeliest remedy comes first. The conformance suite tries each one."""

import numpy as np
import pytest

import kerasx

ROWS, TEACHER = np.full((2, 3), 1 / 3), np.array([[2.5, -1.2, 0.1], [0.3, 0.2, 1.5]])
IDS, IMAGES = np.array([[0, 1, 2, 2]]), np.zeros((1, 2, 2, 3))


@pytest.mark.parametrize(
    ("function", "batch", "remedy"),
    [
        (
            kerasx.focal_loss,
            (TEACHER, ROWS),
            "If it holds logits, as of a teacher, take their softmax",
        ),
        (kerasx.focal_loss, (TEACHER.round(), ROWS), "If it holds logits"),
        (kerasx.dice_loss, ([1.5, -2.5], [0.5, 0.5]), "If it holds logits.* their sigmoid"),
        (kerasx.dice_loss, ([0, 255], [0.5, 0.5]), "Divide a 0/255 mask by 255"),
        (kerasx.dice_loss, ([1, -100], [0.5, 0.5]), "If -100 marks unlabelled positions"),
        (kerasx.f1_score, (IDS, IDS), "If y_pred holds class ids, pass sparse_y_pred=True"),
        (kerasx.f1_score, (IDS[0], IDS[0]), "If y_pred holds class ids, pass sparse_y_pred=True"),
        (kerasx.f1_score, ([0, 1], [0, 2]), "If y_pred holds class ids, pass sparse_y_pred=True"),
        (kerasx.f1_score, (np.eye(3), IDS[0, :3]), "If y_pred holds class ids, pass sparse_y_pred"),
        (kerasx.dice_loss, (IDS, IDS), "If y_pred holds class ids, pass its scores instead"),
        (kerasx.auroc, ([0, 1], [-0.5, 0.9]), "For scores such as cosines, pass score_range"),
        (kerasx.auroc, ([0, 1], [-3.5, 0.9]), "If the model returns logits"),
        (kerasx.charbonnier_loss, (IMAGES, IMAGES, IMAGES), "Take one channel of it[^=]*$"),
    ],
)
def test_it_follows_the_fault(function, batch, remedy):
    with pytest.raises(ValueError, match=rf"^\w+: ((?!\. ).)*\. {remedy}"):
        function(*batch)
