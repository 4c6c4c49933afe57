"""Answers prompts with SmolLM2, built from kerasx and Keras layers, decoding with the cache.

transformers only supplies the tokenizer and the checkpoint, HuggingFaceTB/SmolLM2-135M-Instruct
(Apache-2.0).
"""

import argparse
from typing import Any

import keras
import numpy as np
import transformers
from keras import layers, ops

import kerasx

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROMPTS = ["What is the capital of France?", "Name three kinds of fruit that grow on trees."]


class Llama:
    """A Llama-style decoder with tied embeddings, as one step for any number of new tokens."""

    def __init__(self, checkpoint: transformers.LlamaForCausalLM) -> None:
        self.config = config = checkpoint.config
        self.weights = {name: x.numpy() for name, x in checkpoint.model.state_dict().items()}
        self.attentions = [self._attention(index) for index in range(config.num_hidden_layers)]
        self.step = self._step()

    def _filled(self, layer: Any, name: str) -> Any:
        """`layer` with the checkpoint's one weight under `name`."""
        weight = self.weights[f"{name}.weight"]
        weight = weight.T if isinstance(layer, layers.Dense) else weight
        layer.build((None, None, len(weight)))
        layer.set_weights([weight])
        return layer

    def _attention(self, index: int) -> kerasx.SelfAttention:
        config = self.config
        layer = kerasx.SelfAttention(
            config.num_attention_heads,
            config.head_dim,
            num_key_value_heads=config.num_key_value_heads,
            rotary=kerasx.RotaryPositions(config.rope_parameters["rope_theta"]),
            causal=True,
            use_bias=False,
            kernel_initializer="zeros",
        )
        layer.build((None, None, config.hidden_size))
        denses = layer.query_dense, layer.key_dense, layer.value_dense, layer.output_dense
        for letter, dense in zip("qkvo", denses, strict=True):
            weight = self.weights[f"layers.{index}.self_attn.{letter}_proj.weight"]
            dense.kernel.assign(weight.T.reshape(dense.kernel.shape))
        return layer

    def _normalised(self, x: Any, name: str) -> Any:
        return self._filled(layers.RMSNormalization(epsilon=self.config.rms_norm_eps), name)(x)

    def _dense(self, x: Any, name: str) -> Any:
        units = len(self.weights[f"{name}.weight"])
        dense = layers.Dense(units, use_bias=False, kernel_initializer="zeros")
        return self._filled(dense, name)(x)

    def _feed_forward(self, x: Any, name: str) -> Any:
        hidden = self._normalised(x, f"{name}.post_attention_layernorm")
        gate, up = (self._dense(hidden, f"{name}.mlp.{part}_proj") for part in ("gate", "up"))
        return x + self._dense(ops.silu(gate) * up, f"{name}.mlp.down_proj")

    def _step(self) -> keras.Model:
        """From new tokens, their padding and the caches to the next logits and the caches."""
        config = self.config
        ids, real = keras.Input((None,), dtype="int32"), keras.Input((None,), dtype="int32")
        embedding = layers.Embedding(config.vocab_size, config.hidden_size, "zeros")
        x, caches_in, caches_out = self._filled(embedding, "embed_tokens")(ids), [], []
        for index, attention in enumerate(self.attentions):
            caches_in.append(attention.cache_input())
            normalised = self._normalised(x, f"layers.{index}.input_layernorm")
            attended, cache = attention(normalised, padding_mask=real, cache=caches_in[-1])
            caches_out.append(cache)
            x = self._feed_forward(x + attended, f"layers.{index}")
        logits = self._dense(self._normalised(x[:, -1:], "norm"), "embed_tokens")
        return keras.Model([ids, real, caches_in], [logits, caches_out])

    def generate(self, ids: Any, real: Any, max_tokens: int) -> Any:
        """Greedy search after prompts that are padded on the left. Returns the new tokens."""
        caches = [x.init_cache(len(ids), ids.shape[1] + max_tokens) for x in self.attentions]
        tokens, ended = [], np.zeros((len(ids), 1), bool)
        while len(tokens) < max_tokens and not ended.all():
            logits, caches = self.step.predict_on_batch([ids, real, caches])
            ids = np.where(ended, self.config.pad_token_id, logits.argmax(-1))
            real = np.ones_like(ids)
            tokens.append(ids)
            ended |= ids == self.config.eos_token_id
        return np.hstack(tokens)


def tokenize(tokenizer: Any, prompts: list[str]) -> Any:
    chats = [[{"role": "user", "content": prompt}] for prompt in prompts]
    texts = tokenizer.apply_chat_template(chats, add_generation_prompt=True, tokenize=False)
    return tokenizer(texts, padding=True, padding_side="left", return_tensors="np")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("prompts", nargs="*", default=PROMPTS)
    parser.add_argument("--max-tokens", type=int, default=40)
    options = parser.parse_args(arguments)
    if options.max_tokens < 1:
        parser.error("--max-tokens must be at least 1")

    tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
    model = Llama(transformers.LlamaForCausalLM.from_pretrained(MODEL, dtype="float32"))
    batch = tokenize(tokenizer, options.prompts)
    tokens = model.generate(batch.input_ids, batch.attention_mask, options.max_tokens)
    print(*tokenizer.batch_decode(tokens, skip_special_tokens=True), sep="\n\n")


if __name__ == "__main__":
    main()
