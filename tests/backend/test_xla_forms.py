"""What JAX and TensorFlow hand a GPU, read from the traced program under the switch."""

import re
import sys
from types import SimpleNamespace

import keras
import numpy as np
import pytest
from examples_by_class import EXAMPLES, IMAGES, LOGITS, SOFTMAX
from kernel_support import agree
from support import BACKEND, array, close, run_python

import kerasx
from kerasx.backend import backend, ops, switch
from kerasx.testing.common import tensor

pytestmark = [
    pytest.mark.each_backend,
    pytest.mark.skipif(BACKEND == "torch", reason="torch does not run through XLA"),
]
ONLY_TENSORFLOW = pytest.mark.skipif(BACKEND != "tensorflow", reason="it is about its graphs")
FUSED = [
    *("DiceLoss", "JaccardLoss", "TverskyLoss", "DiceCrossentropyLoss", "FocalLoss"),
    *("WeightedCategoricalCrossentropy", "SSIMLoss", "MultiScaleSSIMLoss", "BoundaryLoss"),
    *("DiceScore", "JaccardScore", "F1Score", "CohenKappa", "ConfusionMatrix", "CalibrationError"),
]


def work_of(name):
    """A function of the batch and its weights: a loss with its gradient, or a metric's function."""
    options, (y_true, y_pred) = EXAMPLES[name]
    options = {key: value for key, value in options.items() if key != "target_class_ids"}
    subject = getattr(kerasx, name)(**options)
    batch = [
        tensor(x) for x in (y_true, y_pred, np.random.default_rng(0).random(y_pred.shape[:-1]))
    ]
    if isinstance(subject, keras.losses.Loss):
        return lambda t, p, w: backend.value_and_gradient(lambda x: subject(t, x, w), p), batch
    return lambda *batch: [getattr(kerasx, subject.name)(*batch, **options)], batch


def compiled(function, batch):
    """The results under XLA, and the program that it was given."""
    if BACKEND == "jax":
        import jax

        lowered = jax.jit(lambda *x: function(*x)).lower(*batch)
        return lowered.compile()(*batch), lowered.as_text()
    import tensorflow as tf

    traced = tf.function(lambda *x: function(*x), jit_compile=True, autograph=False)
    return traced(*batch), traced.experimental_get_compiler_ir(*batch)("hlo")


@pytest.mark.parametrize(
    "name",
    [
        *FUSED[::3],
        *(pytest.param(x, marks=pytest.mark.full_matrix) for x in FUSED if x not in FUSED[::3]),
    ],
)
def test_xla_gets_no_scatter_float64_or_loop_and_gives_the_same(name):
    function, batch = work_of(name)
    with switch.forced("gpu"):
        results, program = compiled(function, batch)
    slow = r"stablehlo.(?:scatter|while)| (?:scatter|while)\(|f64"
    assert re.findall(slow, program) == []
    for result, expected in zip(results, function(*batch), strict=True):
        close(result, array(expected), rtol=1e-4)


def on_both_paths(function, batch):
    with switch.forced("gpu"):
        results, program = compiled(function, batch)
    with switch.forced("reference"):
        expected, _ = compiled(function, batch)
    for result, value in zip(results, expected, strict=True):
        agree(result, value, 2e-5)
    return program


@pytest.mark.parametrize("from_logits", [True, False])
@pytest.mark.parametrize(
    "weights",
    [
        *(pytest.param(x, marks=pytest.mark.full_matrix("tensorflow")) for x in (None, (4,))),
        (4, 5, 6),
    ],
    ids=str,
)
def test_class_ids_take_the_fused_form(weights, from_logits):
    options = {"from_logits": from_logits, "ignore_class": 255, "class_weights": [1, 2, 3]}
    loss = kerasx.DiceCrossentropyLoss(**options) + kerasx.FocalLoss(**options)
    ids, scores = (x.copy() for x in (LOGITS if from_logits else SOFTMAX))
    ids[1, 2], scores[1, 2] = 255, np.nan
    batch = [ids, scores]
    if from_logits:
        ids[0, 0], scores[0, 0, :, 1], scores[3] = 0, -np.inf, scores[3] + 1e4
    if weights:
        batch.append(np.random.default_rng(0).integers(0, 3, weights) / 2)
        scores[batch[2] == 0] = np.inf

    def function(truth, scores, *weights):
        return backend.value_and_gradient(lambda x: loss(truth, x, *weights), scores)

    assert re.search("barrier", on_both_paths(function, list(map(tensor, batch))))


def test_the_fused_form_has_a_second_derivative():
    loss = kerasx.DiceLoss(from_logits=True) + kerasx.WeightedCategoricalCrossentropy(
        from_logits=True
    )

    def function(truth, scores):
        def penalty(x):
            return ops.sum(backend.value_and_gradient(lambda y: loss(truth, y), x)[1] ** 2)

        return backend.value_and_gradient(penalty, scores)

    on_both_paths(function, list(map(tensor, LOGITS)))


@pytest.mark.parametrize("junk", [np.nan, np.inf])
def test_the_fused_forms_show_what_is_not_finite(junk):
    ids, logits, images = LOGITS[0], LOGITS[1].copy(), IMAGES[0].copy()
    logits[3, 4, 5, 0] = images[2, 8, 10, 2] = junk
    ssim = kerasx.SSIMLoss(filter_size=3)

    def function(ids, logits, clean, spoilt):
        losses = kerasx.DiceLoss(from_logits=True), kerasx.FocalLoss(from_logits=True)
        failed = backend.value_and_gradient(lambda x: ssim(spoilt, x), clean)
        return [*(loss(ids, logits) for loss in losses), ssim(clean, spoilt)], failed

    with switch.forced("gpu"):
        (values, failed), _ = compiled(
            function, list(map(tensor, (ids, logits, IMAGES[0], images)))
        )
    assert np.isnan([array(x) for x in values]).all()
    assert array(failed[0]) == np.inf
    assert not array(failed[1]).any()


def test_ssim_keeps_its_digits_on_a_large_offset():
    loss = kerasx.SSIMLoss(filter_size=5, value_range=(-100, 900))
    batch = [tensor(3e4 + 100 * x) for x in IMAGES]
    program = on_both_paths(lambda t, p: backend.value_and_gradient(lambda x: loss(t, x), p), batch)
    assert re.search("barrier", program)


@pytest.mark.skipif(BACKEND != "jax", reason="its step can be lowered without a run")
def test_a_train_step_of_the_demo_has_no_wait_for_the_host():
    import jax
    import segment

    images, labels = np.zeros((2, 16, 16, 1), "float32"), np.zeros((2, 16, 16), "int32")
    model = segment.build_unet([SimpleNamespace(image=images[0])], 4)
    metrics = [kerasx.DiceScore(), kerasx.JaccardScore(), kerasx.Recall(average=None)]
    programs = []

    def lower(step, **options):
        def record(*arguments):
            programs.append(jit(step).lower(*arguments).as_text())
            raise InterruptedError

        return record

    jit = jax.jit
    with switch.forced("gpu"), pytest.MonkeyPatch.context() as patch:
        model.compile("adam", kerasx.DiceCrossentropyLoss(from_logits=True), metrics=metrics)
        patch.setattr(sys.modules[keras.Model.train_step.__module__], "jit", lower)
        with pytest.raises(InterruptedError):
            model.fit(images, labels, verbose=0)
    assert "stablehlo.convolution" in programs[0]
    assert re.findall(r"stablehlo\.(?:while|case|if)\b|callback", programs[0]) == []


def test_the_forms_for_a_cpu_would_be_found():
    with switch.forced("cpu"):
        assert "scatter" in compiled(*work_of("DiceLoss"))[1]


@pytest.mark.parametrize("bins", [3, 5000])
def test_weighted_counts_for_a_gpu_do_not_drift(bins):
    ids, weights = np.zeros((1, 2**20), "int32"), np.full((1, 2**20), 0.3, "float32")
    with switch.forced("gpu"):
        counts, _ = compiled(lambda *x: ops.count_ids(*x, bins), [tensor(ids), tensor(weights)])
    close(counts[0, :2], [0.3 * 2**20, 0], rtol=2e-5)


@ONLY_TENSORFLOW
@pytest.mark.parametrize("name", [*FUSED[:6], *FUSED[9:], "AUROC"])
def test_without_xla_no_int32_operation_has_the_size_of_the_labels(name):
    """TensorFlow runs those on the host. A cast has a kernel for the GPU, and views are free."""
    import tensorflow as tf

    function, batch = work_of(name)
    with switch.forced("gpu"):
        traced = tf.function(function, autograph=False).get_concrete_function(*batch)
    positions = int(np.prod(batch[2].shape))
    on_host = [
        operation.type
        for operation in traced.graph.get_operations()
        for x in operation.outputs
        if x.dtype in (tf.int32, tf.float64)
        and (x.shape.num_elements() or 0) in (positions, 3 * positions)
        if operation.type not in ("Placeholder", "ExpandDims", "Reshape")
    ]
    assert on_host == []
    for result, expected in zip(traced(*batch), function(*batch), strict=True):
        close(result, array(expected), rtol=1e-4)


@ONLY_TENSORFLOW
def test_only_visible_gpus_count(monkeypatch):
    import tensorflow as tf

    devices = [tf.config.PhysicalDevice(f"/physical_device:{x}:0", x) for x in ("CPU", "GPU")]
    monkeypatch.setattr(tf.config, "list_physical_devices", lambda *_: devices)
    for visible in 1, 2:
        monkeypatch.setattr(tf.config, "get_visible_devices", lambda count=visible: devices[:count])
        with switch.forced("auto"):
            assert backend.on_cpu(None) == (visible == 1)


EMPTY_BATCH = """
import numpy as np, tensorflow as tf, kerasx
layer = kerasx.ConvolutionalBlockAttention(2)
layer(np.ones((1, 8, 4), "float32"))

def step(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    return y, tape.gradient(y, x)

for function in step, tf.function(step, input_signature=[tf.TensorSpec((None, 8, 4))]):
    print(*(tuple(x.shape) for x in function(tf.ones((0, 8, 4)))))
"""


@ONLY_TENSORFLOW
@pytest.mark.slow
@pytest.mark.full_matrix
def test_an_empty_batch_under_onednn():
    printed = run_python(EMPTY_BATCH, TF_ENABLE_ONEDNN_OPTS="1")
    assert printed.splitlines() == ["(0, 8, 4) (0, 8, 4)"] * 2
