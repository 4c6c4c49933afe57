import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logit
from sklearn import metrics
from support import close

import kerasx


def labels_and_scores(seed):
    random = np.random.default_rng(seed)
    truth = random.random((60, 3)) < [0.3, 0.5, 0.8]
    return truth, (0.05 + 0.2 * truth + 0.7 * random.random(truth.shape)).round(2).astype("float32")


@given(st.integers(0, 10**6), st.sampled_from([0.5, 1, 2]), st.booleans())
def test_no_threshold_is_better(seed, beta, from_logits):
    truth, scores = labels_and_scores(seed)
    best = []
    for true, score in zip(truth.T, scores.T, strict=True):
        precision, recall, _ = metrics.precision_recall_curve(true, score)
        best.append(
            np.max((1 + beta**2) * precision * recall / (beta**2 * precision + recall + 1e-30))
        )
    batch, options = (truth, logit(scores) if from_logits else scores), {"multilabel": True}
    options["from_logits"] = from_logits
    streaming = kerasx.AUROC(target_class_ids=[2, 0], **options)
    streaming.update_state(*batch)
    for found in kerasx.best_threshold(*batch, beta, **options), streaming.best_threshold(beta):
        close(kerasx.f1_score(*batch, beta=beta, threshold=found, average=None, **options), best)


def test_the_curves_and_their_plots():
    truth, scores = (x[:, 0] for x in labels_and_scores(0))
    metric = kerasx.AveragePrecision()
    metric.update_state(truth, scores)
    false, true, _ = metrics.roc_curve(truth, scores, drop_intermediate=False)
    close(metric.roc_curve()["1"][:2], [false, true])
    close(kerasx.plot_roc(metric).axes[0].lines[1].get_data(), [false, true])
    precision, recall, _ = metrics.precision_recall_curve(truth, scores)
    line = kerasx.plot_precision_recall(truth, scores).axes[0].lines[0]
    close(line.get_data(), [recall[::-1], precision[::-1]])


def test_a_threshold_per_channel_must_fit():
    with pytest.raises(ValueError, match="2 values, but there are 3 channels"):
        kerasx.f1_score(*labels_and_scores(0), multilabel=True, threshold=[0.2, 0.4])


@pytest.mark.parametrize(
    ("y_true", "y_pred", "from_logits"), [([0, 1], [36, 38], True), ([1, 1], [0, 0.9], False)]
)
def test_a_threshold_that_could_not_be_applied_is_refused(y_true, y_pred, from_logits):
    with pytest.raises(ValueError, match="no probability gives the best decisions"):
        kerasx.best_threshold(y_true, y_pred, from_logits=from_logits)
    close(kerasx.best_threshold([0, 0, 1], [0, 0.5, 1]), 0.75)
