"""Translates with T5, built from kerasx and Keras layers, decoding with the cache.

transformers only supplies the tokenizer and the checkpoint, google-t5/t5-small (Apache-2.0).
"""

import argparse
from typing import Any

import keras
import numpy as np
import transformers
from keras import layers, ops

import kerasx

MODEL = "google-t5/t5-small"
SENTENCES = ["The house is wonderful.", "My neighbour plays the piano every evening after dinner."]


class T5:
    """The original T5 (ReLU, tied embeddings) as an encoder and a decoding step."""

    def __init__(self, checkpoint: transformers.T5ForConditionalGeneration) -> None:
        self.config = config = checkpoint.config
        self.weights = {name: x.detach().numpy() for name, x in checkpoint.state_dict().items()}
        embedding = layers.Embedding(config.vocab_size, config.d_model)
        self.embedding = self._filled(embedding, "shared")
        self.self_attentions = self._attentions("decoder", "0.SelfAttention")
        self.cross_attentions = self._attentions("decoder", "1.EncDecAttention")
        self.encoder = self._encoder()
        self.decoder = self._decoder_step()

    def _filled(self, layer: Any, name: str) -> Any:
        """`layer` with the checkpoint's one weight under `name`."""
        weight = self.weights[f"{name}.weight"]
        weight = weight.T if isinstance(layer, layers.Dense) else weight
        if not layer.built:
            layer.build((None, None, len(weight)))
        layer.set_weights([weight])
        return layer

    def _attentions(self, stack: str, part: str) -> list[Any]:
        config = self.config
        heads, options = (config.num_heads, config.d_kv), {"scale": 1, "use_bias": False}
        kind = kerasx.SelfAttention if "Self" in part else kerasx.CrossAttention
        if kind is kerasx.SelfAttention:
            bias = kerasx.RelativePositionBias(
                config.num_heads,
                config.relative_attention_num_buckets,
                config.relative_attention_max_distance,
                bidirectional=stack == "encoder",
            )
            self._filled(bias, f"{stack}.block.0.layer.{part}.relative_attention_bias")
            options |= {"position_bias": bias, "causal": stack == "decoder"}
        depth = config.num_layers if stack == "encoder" else config.num_decoder_layers
        attentions = [kind(*heads, **options) for _ in range(depth)]
        for index, layer in enumerate(attentions):
            states = keras.Input((None, config.d_model))
            layer(states) if kind is kerasx.SelfAttention else layer(states, states)
            denses = layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense
            for letter, dense in zip("qkvo", denses, strict=True):
                weight = self.weights[f"{stack}.block.{index}.layer.{part}.{letter}.weight"]
                dense.kernel.assign(weight.T.reshape(dense.kernel.shape))
        return attentions

    def _normalised(self, x: Any, name: str) -> Any:
        norm = layers.RMSNormalization(epsilon=self.config.layer_norm_epsilon)
        return self._filled(norm, name)(x)

    def _feed_forward(self, x: Any, name: str) -> Any:
        inner = layers.Dense(self.config.d_ff, "relu", use_bias=False)
        outer = layers.Dense(self.config.d_model, use_bias=False)
        hidden = self._normalised(x, f"{name}.layer_norm")
        hidden = self._filled(inner, f"{name}.DenseReluDense.wi")(hidden)
        return x + self._filled(outer, f"{name}.DenseReluDense.wo")(hidden)

    def _encoder(self) -> keras.Model:
        ids, real = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
        x = self.embedding(ids)
        for index, attention in enumerate(self._attentions("encoder", "0.SelfAttention")):
            name = f"encoder.block.{index}.layer"
            x += attention(self._normalised(x, f"{name}.0.layer_norm"), padding_mask=real)
            x = self._feed_forward(x, f"{name}.1")
        return keras.Model([ids, real], self._normalised(x, "encoder.final_layer_norm"))

    def _decoder_step(self) -> keras.Model:
        """From the last tokens and the caches to the next tokens and the caches."""
        ids = keras.Input((1,), dtype="int32")
        x, caches_in, caches_out = self.embedding(ids), [], []
        pairs = zip(self.self_attentions, self.cross_attentions, strict=True)
        for index, pair in enumerate(pairs):
            name = f"decoder.block.{index}.layer"
            for part, attention in enumerate(pair):
                caches_in.append(attention.cache_input())
                normalised = self._normalised(x, f"{name}.{part}.layer_norm")
                attended, cache = attention(normalised, cache=caches_in[-1])
                x += attended
                caches_out.append(cache)
            x = self._feed_forward(x, f"{name}.2")
        x = self._normalised(x, "decoder.final_layer_norm")
        # T5 scales the logits, which changes no argmax.
        logits = self._filled(layers.Dense(self.config.vocab_size, use_bias=False), "lm_head")(x)
        return keras.Model([ids, caches_in], [ops.argmax(logits, axis=-1), caches_out])

    def generate(self, ids: Any, real: Any, max_tokens: int) -> Any:
        """Greedy search. A row that has ended is padded until all have."""
        encoded = self.encoder.predict_on_batch([ids, real])
        caches = []
        for own, cross in zip(self.self_attentions, self.cross_attentions, strict=True):
            caches += [own.init_cache(len(ids), max_tokens), cross.init_cache(encoded, None, real)]
        tokens = np.full((len(ids), 1), self.config.decoder_start_token_id, "int32")
        ended = np.zeros((len(ids), 1), bool)
        while tokens.shape[1] <= max_tokens and not ended.all():
            chosen, caches = self.decoder.predict_on_batch([tokens[:, -1:], caches])
            tokens = np.hstack([tokens, np.where(ended, self.config.pad_token_id, chosen)])
            ended |= chosen == self.config.eos_token_id
        return tokens


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sentences", nargs="*", default=SENTENCES, help="in English")
    parser.add_argument("--to", choices=["German", "French", "Romanian"], default="German")
    parser.add_argument("--max-tokens", type=int, default=64)
    options = parser.parse_args(arguments)
    if options.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = T5(transformers.T5ForConditionalGeneration.from_pretrained(MODEL))
    prompts = [f"translate English to {options.to}: {text}" for text in options.sentences]
    batch = tokenizer(prompts, padding=True, return_tensors="np")
    tokens = model.generate(batch.input_ids, batch.attention_mask, options.max_tokens)
    print(*tokenizer.batch_decode(tokens, skip_special_tokens=True), sep="\n")


if __name__ == "__main__":
    main()
