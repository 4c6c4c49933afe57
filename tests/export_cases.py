"""A model around each layer, with any batch size and any length or height."""

import keras
import numpy as np
from examples_by_class import LAYER_EXAMPLES

import kerasx
from kerasx.testing.common import rebuilt

SEQUENCES = {name for name, (_, inputs, _) in LAYER_EXAMPLES.items() if inputs[0].ndim == 3}
TAKE_PADDING = {
    name for name in SEQUENCES if "Attention" in name or "Seq" in name or "Head" in name
}


@keras.saving.register_keras_serializable("tests")
class Tagger(keras.Layer):
    """Gives the best paths and the marginals of a CRF, whose mask has holes."""

    def build(self, states_shape):
        self.head = kerasx.CRFHead(["O", "B-a", "I-a"], "IOB2")
        self.head.build(states_shape)

    def call(self, states):
        outputs = self.head(states, padding_mask=states[:, :, 0] > 0.3)
        return self.head.decode(outputs), self.head.marginals(outputs)

    def compute_output_spec(self, states):
        shape = states.shape[:2]
        return keras.KerasTensor(shape, "int32"), keras.KerasTensor((*shape, 3))


class Case:
    """One model for several layers, since each export takes seconds. Its inputs are a list."""

    def __init__(self, names):
        tokens, mask = keras.Input((None, 4)), keras.Input((None,), dtype="int32")
        maps, coarse = keras.Input((None, 7, 4)), keras.Input((None, 3, 2))
        outputs = []
        for name in names:
            options = LAYER_EXAMPLES[name][0]
            layer = rebuilt(getattr(kerasx, name)(**options))
            if name.endswith("Bias"):
                outputs.append(
                    kerasx.SelfAttention(layer.num_heads, 2, position_bias=layer, causal=True)(
                        tokens
                    )
                )
            elif name in TAKE_PADDING:
                sources = [tokens] * (2 if name == "CrossAttention" else 1)
                outputs.append(layer(*sources, padding_mask=mask))
            elif name in SEQUENCES:
                outputs.append(layer(tokens))
            else:
                outputs.append(layer(*[maps, coarse][: len(LAYER_EXAMPLES[name][1])]))
        others = {
            "channels first": kerasx.SqueezeExcitation(2, channel_axis=1)(
                keras.ops.transpose(maps, (0, 3, 1, 2))
            ),
            "decoder": kerasx.SelfAttention(
                2, 4, causal=True, rotary=kerasx.RotaryPositions(), sliding_window=3
            )(tokens, padding_mask=mask, segment_ids=mask),
            "no range yet": kerasx.FakeQuantization(20)(tokens),
            "inverse": kerasx.LogNormalization(mean=[0] * 4, deviation=[1] * 4).inverse(tokens),
        }
        others["targets"] = kerasx.LanguageModelHead(1100)(tokens, padding_mask=mask, targets=mask)
        others["paths"], others["marginals"] = Tagger()(tokens)
        spans = kerasx.SpanHead()
        others["spans"], others["their scores"] = spans.decode(spans(tokens, padding_mask=mask), 5)
        others["choices"] = kerasx.SequenceClassificationHead(1, pooling="attention")(
            maps, padding_mask=maps[:, :, :, 0] > 0.8
        )
        outputs += others.values()
        self.names, self.model = (
            [*names, *others],
            keras.Model([tokens, mask, maps, coarse], outputs),
        )
        for weight in self.model.trainable_weights:
            weight.assign(np.random.default_rng(0).normal(scale=0.5, size=weight.shape))
        self.model(self.inputs(2, 3))

    @staticmethod
    def inputs(batch, length):
        random = np.random.default_rng(length)
        mask = np.arange(length) < random.integers(1, length + 1, (batch, 1))
        shapes = (length, 4), (length + 2, 7, 4), (length // 2 + 1, 3, 2)
        tokens, maps, coarse = (random.random((batch, *x), "float32") for x in shapes)
        return [tokens, mask.astype("int32"), maps, coarse]

    def assert_runs_alike(self, run, sizes=((3, 6), (1, 1), (2, 600))):
        for size in sizes:
            inputs = self.inputs(*size)
            expected = self.model.predict_on_batch(inputs)
            for name, ours, theirs in zip(
                self.names, run(inputs), keras.tree.flatten(expected), strict=True
            ):
                # LiteRT's converter turns a constant of -inf into the lowest float32.
                ours, theirs = (np.maximum(x, np.finfo("float32").min) for x in (ours, theirs))
                np.testing.assert_allclose(ours, theirs, atol=1e-4, err_msg=f"{name} at {size}")
