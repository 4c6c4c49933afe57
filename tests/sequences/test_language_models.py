"""The head of a language model, its loss, and perplexity."""

import zipfile

import h5py
import keras
import numpy as np
import pytest
from scipy.special import log_softmax
from support import array, close, value_and_gradient

import kerasx
from kerasx.base.tensors import dtype_of

WORDS, WIDTH = 13, 6
random = np.random.default_rng(0)
IDS = random.integers(1, WORDS, (4, 5)) * (np.arange(5) < [[5], [2], [4], [1]])
TARGETS = np.where(IDS > 0, IDS % (WORDS - 1) + 1, -100)
TARGETS[0, 0] = -100
LOGITS = random.normal(size=(4, 5, WORDS)).astype("float32")
GIVEN = {"from_log_probabilities": True}


def at_targets(logits, targets=TARGETS):
    logs = np.take_along_axis(log_softmax(logits, -1), targets.clip(0)[..., None], -1)[..., 0]
    return np.where(targets >= 0, logs, 0)


def models(tied=True, dtype=None, **options):
    """One that gives logits, one that takes targets, and their head."""
    ids, targets = (keras.Input((None,), dtype="int32") for _ in range(2))
    start = keras.initializers.RandomNormal(stddev=0.5, seed=0)
    embedding = keras.layers.Embedding(WORDS, WIDTH, start, mask_zero=True, dtype=dtype)
    kernel = {"embedding": embedding} if tied else {"vocabulary_size": WORDS}
    head, states = kerasx.LanguageModelHead(**kernel, dtype=dtype, **options), embedding(ids)
    trainer = keras.Model([ids, targets], head(states, targets=targets))
    return keras.Model(ids, head(states)), trainer, head


@pytest.mark.parametrize("form", ["logits", "log-probabilities"])
@pytest.mark.parametrize("padding", ["label", "weight"])
def test_perplexity_and_loss_whatever_the_batches(form, padding):
    logs, weights = at_targets(LOGITS), random.uniform(0.5, 2, IDS.shape) * (TARGETS >= 0)
    y_pred, options = (LOGITS, {"from_logits": True}) if form == "logits" else (logs, GIVEN)
    batch = (TARGETS, y_pred) if padding == "label" else (TARGETS.clip(0), y_pred, weights)
    weights = TARGETS >= 0 if padding == "label" else weights
    metric = kerasx.Perplexity(**options)
    for rows in slice(1), slice(1, 4):
        metric.update_state(*(x[rows] for x in batch))
    close(metric.result(), np.exp(-np.average(logs, weights=weights)))
    total = -(logs * weights).sum()
    for normalize, divisor in {
        "positions": (weights > 0).sum(),
        "weights": weights.sum(),
        None: 4,
    }.items():
        close(kerasx.language_model_loss(*batch, normalize=normalize, **options), total / divisor)


def test_what_does_not_count_may_be_nan():
    logs = np.where(TARGETS >= 0, at_targets(LOGITS), np.nan).astype("float32")
    value, gradient = value_and_gradient(kerasx.LanguageModelLoss(**GIVEN), TARGETS, logs)
    close(value, -np.nanmean(logs))
    close(gradient, (TARGETS >= 0) / -(TARGETS >= 0).sum())


@pytest.mark.parametrize("function", [kerasx.perplexity, kerasx.language_model_loss])
def test_one_form_is_never_taken_for_the_other(function):
    for ids in TARGETS, TARGETS[:, :1], np.eye(4, 5, dtype=int):
        logits = LOGITS[:, : ids.shape[1]]
        with pytest.raises(ValueError, match="pass from_log_probabilities=True"):
            function(ids, at_targets(logits, ids), from_logits=True)
        with pytest.raises(ValueError, match="pass from_logits=True"):
            function(ids, logits, **GIVEN)
    with pytest.raises(ValueError, match="at most 0"):
        function(TARGETS, -at_targets(LOGITS), **GIVEN)
    with pytest.raises(ValueError, match="pass it as ignore_class"):
        function(TARGETS.clip(-1), at_targets(LOGITS), **GIVEN)
    with pytest.raises(ValueError, match="Leave one of them out"):
        function(TARGETS, LOGITS, from_logits=True, **GIVEN)
    assert array(function([3, 1], LOGITS[0, :2], from_logits=True)) > 0


def test_another_crossentropy_refuses_log_probabilities():
    loss = kerasx.WeightedCategoricalCrossentropy(from_logits=True, ignore_class=-100)
    with pytest.raises(ValueError, match="y_true"):
        loss(TARGETS, at_targets(LOGITS))


@pytest.mark.parametrize("tied", [True, False])
def test_both_outputs_follow_the_formula(tied):
    model, trainer, head = models(tied, soft_cap=2, use_bias=True, bias_initializer="random_normal")
    states = array(model.layers[1].embeddings)[IDS] * (IDS > 0)[..., None]
    logits = 2 * np.tanh((states @ array(head.table.embeddings).T + array(head.bias)) / 2)
    close(model(IDS), logits)
    close(trainer([IDS, np.where(IDS > 0, TARGETS, 99)]), at_targets(logits))
    assert len(model.weights) == (2 if tied else 3)
    # The output's mask leaves out the tokens that the head got no target for.
    loss = head.default_loss(**GIVEN)(TARGETS.clip(0), trainer([IDS, TARGETS]))
    close(loss, -at_targets(logits).sum() / (TARGETS >= 0).sum())


@pytest.mark.each_backend
@pytest.mark.slow
@pytest.mark.parametrize(("dtype", "tolerance"), [(None, 1e-5), ("mixed_bfloat16", 2e-2)])
def test_a_step_with_targets_is_that_with_logits(dtype, tolerance):
    found = []
    for given in False, True:
        *both, head = models(dtype=dtype, use_bias=True)
        model, options = both[given], GIVEN if given else {"from_logits": True}
        loss = head.default_loss(from_log_probabilities=given)
        model.compile(keras.optimizers.SGD(1.0), loss, metrics=[kerasx.Perplexity(**options)])
        x = [IDS, TARGETS] if given else IDS
        found.append([model.train_on_batch(x, TARGETS), *model.get_weights()])
        assert dtype_of(model(x)) == "float32"
    close(found[1][0][1], np.exp(found[1][0][0]))
    for ours, theirs in zip(*found, strict=True):
        close(ours, theirs, tolerance, tolerance)
    with pytest.raises(Exception, match="targets holds 13"):
        model.fit([IDS, np.where(IDS > 0, WORDS, -100)], TARGETS, verbose=0)


@pytest.mark.each_backend
def test_a_tied_head_loads_tied_and_stores_its_kernel_once(tmp_path):
    _, model, head = models(hidden_dim=WIDTH, use_bias=True)
    model.save(path := tmp_path / "model.keras")
    shapes = []
    with zipfile.ZipFile(path) as archive, h5py.File(archive.open("model.weights.h5")) as file:
        file.visititems(lambda _, x: shapes.append(getattr(x, "shape", None)))
    assert shapes.count((WORDS, WIDTH)) == 1
    copies = [keras.models.clone_model(model), keras.Model.from_config(model.get_config())]
    for copy in copies:
        copy.set_weights(model.get_weights())
    for copy in keras.saving.load_model(path), *copies:
        assert copy.get_layer(head.name).table is copy.get_layer(head.table.name)
        assert len(copy.weights) == len(model.weights)
        close(copy([IDS, TARGETS]), array(model([IDS, TARGETS])))
    copies[1].save(path)
    close(keras.saving.load_model(path)([IDS, TARGETS]), array(model([IDS, TARGETS])))


@pytest.mark.parametrize("mode", ["int8", "int4"])
@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_quantization(tied, mode, tmp_path):
    model, trainer, head = models(tied)
    before = array(model(IDS))
    model.quantize(mode)
    assert head.table.quantization_mode == mode
    after = array(model(IDS))
    assert 0 < abs(after - before).max() < {"int8": 0.02, "int4": 0.3}[mode] * abs(before).max()
    close(trainer([IDS, TARGETS]), at_targets(after))
    model.save(tmp_path / "model.keras")
    close(keras.saving.load_model(tmp_path / "model.keras")(IDS), after)


def test_mistakes():
    embedding = keras.layers.Embedding(WORDS, WIDTH)
    for arguments, options, message in [
        ((), {}, "pass vocabulary_size"),
        ((embedding,), {}, "pass a layer as embedding="),
        ((7,), {"embedding": embedding}, "has 13 words"),
        ((), {"embedding": keras.layers.Dense(3)}, "must be a keras.layers.Embedding"),
    ]:
        with pytest.raises((TypeError, ValueError), match=message):
            kerasx.LanguageModelHead(*arguments, **options)
    with pytest.raises(ValueError, match="hidden_dim=6"):
        kerasx.LanguageModelHead(embedding=embedding)(LOGITS)
    head = kerasx.LanguageModelHead(WORDS, embedding=embedding, hidden_dim=WIDTH)
    assert tuple(head(LOGITS).shape) == LOGITS.shape
    with pytest.raises(ValueError, match="does not go with"):
        head.default_loss(label_smoothing=0.1, **GIVEN)


@keras.saving.register_keras_serializable("tests")
class TwoTables(keras.Layer):
    """Its embeddings get other names each time that it is made."""

    def __init__(self, **options):
        super().__init__(**options)
        self.first, self.second = (keras.layers.Embedding(WORDS, WIDTH) for _ in range(2))

    def build(self, shape):
        self.first.build(shape)
        self.second.build(shape)

    def call(self, ids):
        return self.first(ids) + 2 * self.second(ids)


@pytest.mark.parametrize("holder", ["model", "sequential", "first", "second", "none"])
def test_a_head_loads_tied_to_an_embedding_inside_its_backbone(holder, tmp_path):
    inner, ids = (keras.Input((5,), dtype="int32") for _ in range(2))
    embedding, backbone = keras.layers.Embedding(WORDS, WIDTH), TwoTables()
    if holder == "model":
        backbone = keras.Model(inner, embedding(inner))
    elif holder == "sequential":
        backbone = keras.Sequential([inner, embedding])
    else:
        embedding = getattr(backbone, holder, embedding)
    model = keras.Model(ids, kerasx.LanguageModelHead(embedding=embedding)(backbone(ids)))
    copy = model
    for _ in range(2):
        copy.save(tmp_path / "model.keras")
        copy = keras.saving.load_model(tmp_path / "model.keras")
        assert len(copy.weights) == len(model.weights)
        close(copy(IDS), array(model(IDS)))


def test_a_reversible_embedding_gives_its_own_logits_or_is_refused():
    start = keras.initializers.RandomNormal(stddev=1, seed=0)
    embedding = keras.layers.ReversibleEmbedding(
        WORDS, WIDTH, embeddings_initializer=start, logit_soft_cap=2.0
    )
    states = embedding(IDS)
    expected = array(embedding(states, reverse=True))
    close(kerasx.LanguageModelHead(embedding=embedding)(states), expected)
    untied = keras.layers.ReversibleEmbedding(WORDS, WIDTH, tie_weights=False)
    with pytest.raises(ValueError, match="tie_weights=True"):
        kerasx.LanguageModelHead(embedding=untied)


@pytest.mark.each_backend
def test_batches_without_a_target_do_not_lower_the_loss_of_an_evaluation():
    model = keras.Sequential([keras.Input((5, WORDS)), keras.layers.Identity()])
    model.compile(loss=kerasx.LanguageModelLoss(from_logits=True))
    targets = np.where(np.arange(4)[:, None] == 2, TARGETS, -100)
    expected = -at_targets(LOGITS)[2, :4].mean()
    close(model.evaluate(LOGITS, targets, batch_size=1, verbose=0), expected)
