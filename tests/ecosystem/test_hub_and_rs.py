"""What docs/keras-hub.md says. `make test-latest` runs it, with a Keras that keras-hub imports."""

import re

import keras
import keras_hub
import keras_rs
import numpy as np
import pytest
from scipy.special import log_softmax
from sklearn import metrics
from support import ROOT, array, close

import kerasx

random = np.random.default_rng(0)
REAL = np.arange(8) < random.integers(4, 9, (12, 1))
IDS = np.where(REAL, random.integers(1, 30, REAL.shape), 0).astype("int32")
TEXTS = {"token_ids": IDS, "padding_mask": REAL.astype("int32")}
SEGMENTED = {**TEXTS, "segment_ids": np.zeros_like(IDS)}
FOLLOWING, HAS_NEXT = np.roll(IDS, -1, 1), np.pad(REAL[:, 1:], [(0, 0), (0, 1)])


@pytest.fixture
def trained(tmp_path):
    def scores_after_loading(model, x, y):
        model.fit(x, y, batch_size=6, verbose=0)
        model.save(tmp_path / "model.keras")
        loaded = keras.saving.load_model(tmp_path / "model.keras")
        return loaded.evaluate(x, y, batch_size=6, verbose=0, return_dict=True)

    return scores_after_loading


def page():
    names = {}
    exec(re.findall(r"```py\n(.*?)```", (ROOT / "docs/keras-hub.md").read_text(), re.S)[0], names)
    return names


def gpt():
    return keras_hub.models.GPT2Backbone(30, 1, 2, 8, 16, max_sequence_length=8)


def perplexity(logits):
    logs = np.take_along_axis(log_softmax(array(logits), -1), FOLLOWING[..., None], -1)
    return np.exp(-logs[HAS_NEXT].mean())


def test_the_page_s_classifier_trains_and_sees_no_padding(trained):
    model, labels = page()["model"], np.arange(12) % 3
    scores, logits = trained(model, SEGMENTED, labels), model.predict(SEGMENTED, verbose=0)
    close(scores["f1_score"], metrics.f1_score(labels, logits.argmax(-1), average="macro"))
    spoiled = {**SEGMENTED, "token_ids": np.where(REAL, IDS, 7)}
    close(model.predict(spoiled, verbose=0), logits, atol=1e-5)


def test_heads_for_tokens_entities_and_spans(trained):
    names, tags = page(), np.where(REAL, IDS % 2, -100)
    heads = {
        "token": kerasx.TokenClassificationHead(2),
        "crf": kerasx.CRFHead(["O", "B-X"]),
        "span": kerasx.SpanHead(),
    }
    with pytest.raises(ValueError, match="Pass its mask as padding_mask"):
        kerasx.SpanHead()(names["states"])
    outputs = {key: x(names["states"], padding_mask=names["real"]) for key, x in heads.items()}
    model = keras.Model(names["backbone"].input, outputs)
    f1 = kerasx.F1Score(from_logits=True, ignore_class=-100)
    model.compile(
        "adam", {key: x.default_loss() for key, x in heads.items()}, metrics={"token": f1}
    )
    truth = {"token": tags, "crf": tags, "span": np.tile([1, 2], (12, 1))}
    scores, found = trained(model, SEGMENTED, truth), model.predict(SEGMENTED, verbose=0)
    expected = metrics.f1_score(tags[REAL], found["token"].argmax(-1)[REAL], average="macro")
    close(scores["token_f1_score"], expected)
    close(scores["span_loss"], -log_softmax(found["span"], 1)[:, [1, 2], [0, 1]].mean())
    assert 0 < scores["crf_loss"] < np.inf


def test_a_tied_head_has_the_backbone_s_perplexity(trained):
    backbone, targets = gpt(), keras.Input((None,), dtype="int32", name="targets")
    head = kerasx.LanguageModelHead(embedding=backbone.token_embedding)
    logs = head(backbone.output, backbone.input["padding_mask"], targets=targets)
    model = keras.Model({**backbone.input, "targets": targets}, logs)
    given, labels = {"from_log_probabilities": True}, np.where(HAS_NEXT, FOLLOWING, -100)
    model.compile("adam", head.default_loss(**given), metrics=[kerasx.Perplexity(**given)])
    scores = trained(model, {**TEXTS, "targets": labels}, labels)
    close(scores["perplexity"], perplexity(backbone.token_embedding(backbone(TEXTS), reverse=True)))


def test_a_task_takes_the_loss_and_the_perplexity():
    model = keras_hub.models.GPT2CausalLM(gpt(), preprocessor=None)
    metric = kerasx.Perplexity(from_logits=True)
    model.compile("adam", kerasx.LanguageModelLoss(from_logits=True), weighted_metrics=[metric])
    data = {"x": TEXTS, "y": FOLLOWING, "sample_weight": HAS_NEXT, "batch_size": 6, "verbose": 0}
    model.fit(**data, shuffle=False)
    close(model.evaluate(**data, return_dict=True)["perplexity"], perplexity(model(TEXTS)))


def test_a_click_through_model(trained):
    user, clicks = keras.Input((), dtype="int32"), np.arange(12) % 2
    features = keras.layers.Embedding(30, 4)(user)
    crossed = keras_rs.layers.FeatureCross()(features, features)
    model = keras.Model(user, keras.layers.Dense(1, "sigmoid")(crossed))
    model.compile("adam", kerasx.FocalLoss(), metrics=[kerasx.AUROC()])
    scores = trained(model, IDS[:, 0], clicks)
    close(scores["auroc"], metrics.roc_auc_score(clicks, model.predict(IDS[:, 0], verbose=0)))


def test_a_metric_beside_a_ranking_loss(trained):
    items, relevant = random.random((12, 5, 3)), np.float32(random.random((12, 5)) < 0.4)
    model = keras.Sequential([keras.Input((5, 3)), keras.layers.Dense(1), keras.layers.Flatten()])
    auroc = kerasx.AUROC(from_logits=True, multilabel=True, average="micro")
    model.compile(
        "adam", keras_rs.losses.PairwiseLogisticLoss(), metrics=[keras_rs.metrics.NDCG(), auroc]
    )
    scores, found = trained(model, items, relevant), model.predict(items, verbose=0)
    close(scores["auroc"], metrics.roc_auc_score(relevant.ravel(), found.ravel()))
