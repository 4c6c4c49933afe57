import keras
import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.special import logsumexp
from support import array, close, value_and_gradient

import kerasx
from kerasx.backend import backend
from kerasx.base.tensors import dtype_of
from kerasx.testing.common import mixed_policy, tensor, through_file

RANDOM = np.random.default_rng(0)
X, IDS = RANDOM.normal(size=(12, 4)).astype("float32"), np.arange(12) % 3
CENTERS = RANDOM.normal(size=(6, 4)).astype("float32")
LOSSES = [kerasx.ArcFaceLoss, kerasx.CosFaceLoss]


def head_with(centers):
    head = kerasx.CosineHead(3, len(centers) // 3)
    head.build((None, 4))
    head.set_weights([centers])
    return head


def model_of(*layers):
    return keras.Sequential([keras.Input((4,)), *layers])


@pytest.mark.full_matrix
@pytest.mark.each_backend
@pytest.mark.parametrize("name", ["ArcFaceLoss", "CosFaceLoss", "SubCenterArcFaceLoss"])
def test_values_and_gradients_equal_those_of_pytorch_metric_learning(name):
    import torch
    from pytorch_metric_learning import losses

    options = {"margin": np.degrees(0.5)} if "Arc" in name else {}
    options |= {"sub_centers": 2} if "Sub" in name else {}
    theirs = getattr(losses, name)(num_classes=3, embedding_size=4, **options).double()
    centers, x = CENTERS[: theirs.W.shape[1]], X.copy()
    x[0] = 0.1 * x[0] - centers[0]  # past pi minus the margin
    theirs.W.data = torch.tensor(centers.T).double()
    given = torch.tensor(x, dtype=torch.float64, requires_grad=True)
    expected = theirs(given, torch.tensor(IDS))
    expected.backward()

    head, loss = head_with(centers), getattr(kerasx, name.removeprefix("SubCenter"))()
    for truth in IDS, np.eye(3)[IDS]:
        value, gradient = backend.value_and_gradient(lambda x, y=truth: loss(y, head(x)), tensor(x))
        close(value, expected.item())
        close(gradient, given.grad.numpy(), atol=1e-4)
    model = model_of(head)
    model.compile(keras.optimizers.SGD(1.0), loss, jit_compile=False)
    model.train_on_batch(x, IDS)
    close(centers - head.get_weights()[0], theirs.W.grad.numpy().T, atol=1e-4)


@pytest.mark.each_backend
@pytest.mark.full_matrix
@pytest.mark.parametrize("margin", [0, 0.5, np.pi / 2])
def test_a_wider_angle_costs_more_and_the_gradient_is_finite_at_both_ends(margin):
    cosines = np.stack([[1.000001, *np.cos(np.linspace(0, np.pi, 60)), -1.000001], np.ones(62)], 1)
    loss = kerasx.ArcFaceLoss(margin, 8, reduction=None)
    assert (np.diff(array(loss(np.zeros(62), cosines))[1:-1]) > 0).all()
    for truth in np.zeros(62), np.eye(2)[[0] * 62]:
        gradient = value_and_gradient(kerasx.ArcFaceLoss(margin, 8), truth, cosines)[1]
        assert np.isfinite(gradient).all()
        assert (gradient[:, 0] <= 0).all()


def test_a_soft_row_mixes_the_losses_of_its_classes():
    cosines, row = np.array([0.9, 0.5, -0.2]), np.array([0.7, 0.2, 0.1])
    logits = 64 * (cosines - 0.35 * np.eye(3))
    close(kerasx.cos_face_loss([row], [cosines]), row @ (logsumexp(logits, 1) - logits.diagonal()))


@pytest.mark.parametrize("kind", LOSSES)
def test_mistakes_are_named(kind):
    with pytest.raises(ValueError, match="degrees"):
        kind(28.6)
    for truth, cosines, message in (
        ([0], [[3.0, 0.0]], "cosines lie in"),
        ([0], [[0.5]], r"CosineHead\(2\)"),
        ([[1, 1]], [[0.5, 0.5]], "exclude each other"),
        ([2], [[0.5, 0.5]], "subtract 1"),
    ):
        with pytest.raises(ValueError, match=message):
            kind()(truth, cosines)
    assert np.isfinite(array(kind(1.5)([0], [[1.004, -1.004]])))
    assert np.isnan(array(kind()([0], [[0.5, -np.inf]])))


@pytest.mark.parametrize(
    "loss",
    [
        "sparse_categorical_crossentropy",
        keras.losses.sparse_categorical_crossentropy,
        keras.losses.SparseCategoricalCrossentropy(from_logits=True),
        kerasx.FocalLoss(from_logits=True) + kerasx.ArcFaceLoss(),
        kerasx.weighted_categorical_crossentropy,
    ],
)
def test_cosines_are_refused_by_a_loss_of_logits_or_probabilities(loss):
    model = model_of(model_of(kerasx.CosineHead(3)))
    model.compile(loss=loss)
    with pytest.raises(ValueError, match="holds cosines"):
        model.evaluate(X, IDS, verbose=0)


@pytest.mark.each_backend
@pytest.mark.slow
@pytest.mark.parametrize(
    "method",
    [
        pytest.param("fit", marks=pytest.mark.full_matrix("torch")),
        pytest.param("train_on_batch", marks=pytest.mark.full_matrix("torch", "jax", "tensorflow")),
    ],
)
def test_each_compile_of_a_model_is_judged_anew(method):
    model = model_of(kerasx.CosineHead(3))
    for _ in range(2):
        model.compile(loss="sparse_categorical_crossentropy", jit_compile=True)
        with pytest.raises(ValueError, match="holds cosines"):
            getattr(model, method)(X, IDS)
        model.compile(loss=kerasx.CosFaceLoss(), jit_compile=True)
        getattr(model, method)(X, IDS)


def test_a_softmax_is_not_taken_for_cosines():
    model = model_of(keras.layers.Dense(3, "softmax"))
    model.compile(loss=kerasx.arc_face_loss)
    with pytest.raises(ValueError, match="is a softmax"):
        model.fit(X, IDS, verbose=0)


def test_scaled_cosines_are_logits_and_metrics_take_cosines():
    inputs, head = keras.Input((4,)), head_with(CENTERS[:3])
    cosines = head(inputs)
    model = keras.Model(inputs, {"a": cosines, "b": keras.layers.Rescaling(30)(cosines)})
    losses = {"a": head.default_loss(), "b": kerasx.FocalLoss(from_logits=True)}
    metrics = [kerasx.Recall(average="micro"), kerasx.AUROC(score_range=(-1, 1))]
    model.compile(loss=losses, metrics={"a": metrics})
    model.evaluate(X, {"a": IDS, "b": IDS}, verbose=0)
    close(metrics[0].result(), np.mean(cdist(X, CENTERS[:3], "cosine").argmin(1) == IDS))


@pytest.mark.each_backend
def test_an_embedding_of_zeros_has_cosines_of_0_and_nan_shows():
    head, x = head_with(CENTERS), np.zeros((2, 4), "float32")
    close(head(x), np.zeros((2, 3)))
    gradient = backend.value_and_gradient(lambda x: head.default_loss()([0, 1], head(x)), tensor(x))
    assert np.isfinite(array(gradient[1])).all()
    assert np.isnan(array(head(x + np.nan))).all()


@pytest.mark.each_backend
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_mixed_precision_rounds_neither_centres_nor_cosines(dtype):
    x = keras.ops.cast(tensor(300 * X), dtype)
    with mixed_policy(dtype):
        model = keras.Sequential([keras.Input((4,), dtype=dtype), head_with(CENTERS[:3])])
    assert dtype_of(model(x)) == model.outputs[0].dtype == "float32"
    close(model(x), 1 - cdist(array(keras.ops.cast(x, "float32")), CENTERS[:3], "cosine"))


@pytest.mark.each_backend
@pytest.mark.full_matrix
@pytest.mark.filterwarnings("ignore:.*quantiz")
def test_a_quantized_head_gives_cosines_and_loads():
    model = model_of(head_with(CENTERS))
    model.quantize("int8")
    loaded = through_file(model)
    assert loaded.layers[0].centers.quantization_mode == "int8"
    close(loaded(X), array(model(X)))
    close(loaded(X), (1 - cdist(X, CENTERS, "cosine")).reshape(12, 3, 2).max(-1), atol=0.01)


def test_a_frozen_head_has_nothing_to_train():
    assert not model_of(kerasx.CosineHead(3, trainable=False)).trainable_weights
