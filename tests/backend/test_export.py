"""Every layer exports with a dynamic batch and length, and the exported model gives the same."""

import json

import keras
import numpy as np
import pytest
from examples_by_class import LAYER_EXAMPLES
from export_cases import Case, Tagger
from support import BACKEND, ROOT, array, close, run_python

import kerasx

# The exporters warn about their own deprecations, and about every size that they look at.
pytestmark = [pytest.mark.each_backend, pytest.mark.slow, pytest.mark.filterwarnings("ignore")]


def only_on(*backends):
    return pytest.mark.skipif(BACKEND not in backends, reason="Keras exports this from elsewhere")


@pytest.fixture(scope="module")
def case():
    return Case(LAYER_EXAMPLES)


def assert_bad_input_is_no_number(case, run):
    tokens, mask, *others = case.inputs(2, 3)
    assert np.isnan(run([tokens, 2 * mask, *others])[case.names.index("SequencePooling")]).all()


@only_on("tensorflow", "jax")
@pytest.mark.full_matrix
def test_saved_model(case, tmp_path, monkeypatch):
    # TensorFlow's XLA ends the process if it meets a flag that only JAX's knows.
    monkeypatch.delenv("XLA_FLAGS", raising=False)
    tf = pytest.importorskip("tensorflow")
    case.model.export(tmp_path, verbose=False)
    loaded = tf.saved_model.load(tmp_path)
    case.assert_runs_alike(loaded.serve)


@only_on("torch")
def test_onnx(case, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    case.model.export(str(tmp_path / "model.onnx"), "onnx", verbose=False)
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    names = [x.name for x in session.get_inputs()]

    def run(inputs):
        return session.run(None, dict(zip(names, inputs, strict=True)))

    case.assert_runs_alike(run)
    assert_bad_input_is_no_number(case, run)


@only_on("torch")
@pytest.mark.full_matrix("torch")
def test_torch_export(case, tmp_path):
    import torch

    batch, length = torch.export.Dim.DYNAMIC, torch.export.Dim.DYNAMIC
    shapes = [{0: batch, 1: length}] * 4
    inputs = list(map(keras.ops.convert_to_tensor, case.inputs(2, 3)))
    program = torch.export.export(case.model, (inputs,), dynamic_shapes=[(shapes,)]).module()

    def run(inputs):
        return list(map(array, program(list(map(keras.ops.convert_to_tensor, inputs)))))

    case.assert_runs_alike(run, [(3, 6), (2, 600)])
    assert_bad_input_is_no_number(case, run)


def in_litert(model, path):
    """The interpreter has no Flex delegate, so it refuses any model that needs one."""
    litert = pytest.importorskip("ai_edge_litert.interpreter")
    model.export(str(path), "litert", verbose=False)
    runner = litert.Interpreter(str(path)).get_signature_runner()
    names = [x.name for x in keras.tree.flatten(model.inputs)]

    def run(inputs):
        results = runner(**dict(zip(names, keras.tree.flatten(inputs), strict=True)))
        return [results[f"output_{index}"] for index in range(len(results))]

    return run


@only_on("tensorflow")
@pytest.mark.full_matrix
def test_litert(case, tmp_path):
    case.assert_runs_alike(in_litert(case.model, tmp_path / "model.tflite"))


@only_on("tensorflow")
@pytest.mark.full_matrix
@pytest.mark.parametrize("batch", [None, 2])
def test_a_crf_of_fixed_length_in_litert(batch, tmp_path):
    x, tokens = keras.Input((5, 4), batch), Case.inputs(2, 5)[0]
    model = keras.Model(x, Tagger()(x))
    expected = model(tokens)
    for found in zip(in_litert(model, tmp_path / "model.tflite")(tokens), expected, strict=True):
        close(*found, atol=1e-5)


@only_on("tensorflow")
def test_a_decoding_step_in_litert(tmp_path):
    layer = kerasx.SelfAttention(2, 3, causal=True, position_bias=kerasx.RelativePositionBias(2))
    x, cache = keras.Input((1, 4)), layer.cache_input(5)
    output, after = layer(x, cache=cache)
    step = keras.Model([x, *keras.tree.flatten(cache)], [output, *keras.tree.flatten(after)])
    tokens = np.random.default_rng(0).random((2, 3, 4), "float32")
    state = [x.numpy() for x in keras.tree.flatten(layer.init_cache(2, 5))]
    step([tokens[:, :1], *state])
    run = in_litert(step, tmp_path / "step.tflite")
    for index in range(3):
        output, *state = run([tokens[:, [index]], *state])
    close(output[:, 0], array(layer(tokens))[:, -1], atol=1e-5)


ON_NUMPY = """
import json, sys, keras, numpy as np, kerasx
sys.path.append(sys.argv[3])
import export_cases
model = keras.saving.load_model(sys.argv[1])
outputs = model.predict(list(np.load(sys.argv[2]).values()), verbose=0)
print(json.dumps([x.tolist() for x in outputs]))
"""


@pytest.mark.full_matrix("jax", "tensorflow", "torch")
def test_saved_layers_predict_on_the_numpy_backend(case, tmp_path):
    case.model.save(tmp_path / "model.keras")

    def run(inputs):
        np.savez(tmp_path / "inputs.npz", *inputs)
        paths = tmp_path / "model.keras", tmp_path / "inputs.npz", ROOT / "tests"
        return json.loads(run_python(ON_NUMPY, *paths, backend="numpy"))

    case.assert_runs_alike(run, [(2, 600)])


@only_on("jax")
def test_a_decoding_step_of_any_length_exports_from_jax():
    import jax

    layer = kerasx.SelfAttention(2, 3, causal=True)
    tokens = np.random.default_rng(0).random((1, 3, 4), "float32")
    expected = layer(tokens)
    step = jax.jit(lambda x: layer(x, cache=layer.init_cache(1, 5))[0])
    shape = jax.ShapeDtypeStruct(jax.export.symbolic_shape("1, a, 4"), "float32")
    close(jax.export.export(step)(shape).call(tokens), array(expected), atol=1e-5)
