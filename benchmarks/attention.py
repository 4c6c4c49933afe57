"""Attention with 8 heads of 64: long inputs, short training steps, and decoding."""

from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from harness import BACKEND, Peer, Race, Run, compiled, tensor
from keras import ops

import kerasx

HEADS, WIDTH = 8, 64


def tokens(batch: int, length: int) -> Any:
    random = np.random.default_rng(0)
    return tensor(random.standard_normal((batch, length, HEADS * WIDTH), dtype="float32"))


def t5_layer(**options: Any) -> kerasx.SelfAttention:
    bias = kerasx.RelativePositionBias(HEADS)
    layer = kerasx.SelfAttention(HEADS, WIDTH, position_bias=bias, use_bias=False, **options)
    layer(tokens(1, 2))
    return layer


def _weights(layer: keras.Layer) -> list[Any]:
    return [variable.value for variable in layer.trainable_variables]


def _inference(layer: keras.Layer, function: Any, *inputs: Any, xla: bool = False) -> Run:
    """JAX gets the weights as arguments, as in `predict`, and torch keeps no gradient."""
    if BACKEND == "torch":
        import torch

        return torch.no_grad()(compiled(function, *inputs))
    if BACKEND == "tensorflow":
        return compiled(function, *inputs, xla=xla)

    def stateless(weights: Any, x: Any) -> Any:
        with keras.StatelessScope(list(zip(layer.trainable_variables, weights, strict=True))):
            return function(x)

    return compiled(stateless, _weights(layer), *inputs)


def training_step(layer: keras.Layer, x: Any, copies: int = 1, **options: Any) -> Run:
    """The gradients for the input and for every weight."""

    def loss(weights: Any, x: Any) -> Any:
        if BACKEND == "jax":
            output, _ = layer.stateless_call(weights, [], *[x] * copies, training=True, **options)
        else:
            output = layer(*[x] * copies, training=True, **options)
        return ops.mean(output**2)

    def gradients(weights: Any, x: Any) -> Any:
        if BACKEND == "jax":
            import jax

            return jax.grad(loss, (1, 0))(weights, x)
        if BACKEND == "torch":
            import torch

            x = x.detach().requires_grad_()
            return torch.autograd.grad(loss(weights, x), [x, *weights])
        import tensorflow as tf

        with tf.GradientTape() as tape:
            tape.watch(x)
            value = loss(weights, x)
        return tape.gradient(value, [x, *weights])

    return compiled(gradients, _weights(layer), x)


def whole_matrix(layer: kerasx.SelfAttention) -> Any:
    """The same weights through Keras's attention op, with the full bias."""

    def call(x: Any) -> Any:
        queries, keys, values = (
            f(x) for f in (layer.query_dense, layer.key_dense, layer.value_dense)
        )
        bias = layer.position_bias.full_bias(x.shape[1])
        return layer.output_dense(ops.dot_product_attention(queries, keys, values, bias, scale=1.0))

    return call


def t5_of_transformers(layer: kerasx.SelfAttention, implementation: str) -> Any:
    from transformers.models.t5.modeling_t5 import T5Attention, T5Config

    config = T5Config(d_model=HEADS * WIDTH, num_heads=HEADS, attn_implementation=implementation)
    peer = T5Attention(config, has_relative_attention_bias=True).eval()
    table, *kernels = _weights(layer)
    peer.relative_attention_bias.weight.data = table.data
    for linear, kernel in zip((peer.q, peer.k, peer.v, peer.o), kernels, strict=True):
        linear.weight.data = kernel.data.reshape(HEADS * WIDTH, -1).T.contiguous()
    return peer


def long_attention() -> Iterator[Race]:
    layer, x = t5_layer(scale=1), tokens(1, 4096)
    target = {"jax": 1.5, "tensorflow": 1 / 1.5, "torch": None}[BACKEND]
    peers = [Peer("whole matrix", _inference(layer, whole_matrix(layer), x), target)]
    if BACKEND == "torch":
        peers += [
            Peer(f"`T5Attention`, {kind}", _inference(layer, lambda x, f=peer: f(x)[0], x), 3)
            for kind in ("eager", "sdpa")
            for peer in [t5_of_transformers(layer, kind)]
        ]
    yield Race("relative bias, 4096 tokens, forward", _inference(layer, layer, x), peers)


def long_attention_training() -> Iterator[Race]:
    layer = t5_layer()
    half = Peer("itself, 4096 tokens", training_step(layer, tokens(1, 4096)))
    step = training_step(layer, tokens(1, 8192))
    yield Race("relative bias, 8192 tokens, with gradients", step, [half], None, least_calls=2)


def short_attention() -> Iterator[Race]:
    x = tokens(32, 128)
    layer, peer = kerasx.SelfAttention(HEADS, WIDTH), keras.layers.MultiHeadAttention(HEADS, WIDTH)
    layer(x), peer(x, x)
    peer.set_weights(layer.get_weights())

    def of_input(gradients: Any) -> Any:
        return gradients[0]

    peers = [Peer("Keras `MultiHeadAttention`", training_step(peer, x, 2), 1 / 1.1, of_input)]
    yield Race("32x128 tokens, with gradients", training_step(layer, x), peers, comparable=of_input)


def skipping() -> Iterator[Race]:
    """Forward passes that hide part of the keys, beside the same layer with all of them."""

    def forward(length: int, segment: int | None = None, **options: Any) -> Run:
        layer = kerasx.SelfAttention(HEADS, WIDTH, **options)
        layer(tokens(1, 2))
        ids = segment and tensor(np.arange(length, dtype="int32")[None] // segment)
        return _inference(layer, lambda x: layer(x[0], segment_ids=x[1]), (tokens(1, length), ids))

    few = {"tolerance": None, "least_calls": 3, "seconds": 0}
    peer = Peer("full attention", forward(4096), 1.25)
    yield Race("causal, 4096 tokens", forward(4096, causal=True), [peer], **few)
    full = Peer("full attention", forward(8192), 4)
    for name, options in (
        ("window of 256", {"sliding_window": 256}),
        ("segments of 512", {"segment": 512}),
    ):
        half = Peer("itself, 4096 tokens", forward(4096, **options), 1 / 2.4)
        yield Race(f"{name}, 8192 tokens", forward(8192, **options), [full, half], **few)


def decoding() -> Iterator[Race]:
    """Re-running pads the prefix to a multiple of 32, so as not to compile 256 times."""
    layer = t5_layer(causal=True)
    for batch in (1, 8):
        for xla in (False, True) if BACKEND == "tensorflow" else (False,):
            yield _decoding_race(layer, batch, xla)


def _decoding_race(layer: kerasx.SelfAttention, batch: int, xla: bool) -> Race:
    x, traces = tokens(batch, 256), []
    singles = [x[:, index : index + 1] for index in range(256)]
    prefixes = {length: x[:, :length] for length in range(32, 257, 32)}

    def step(inputs: Any) -> Any:
        traces.append(None)
        return layer(inputs[0], cache=inputs[1])

    cached = _inference(layer, step, xla=xla)
    whole = _inference(layer, layer, xla=xla)

    def with_cache() -> Any:
        cache = layer.init_cache(batch, 256)
        for token in singles:
            output, cache = cached((token, cache))
        return output

    def with_prefixes() -> Any:
        for index in range(256):
            output = whole(x[:, : index + 1] if BACKEND == "torch" else prefixes[(index | 31) + 1])
        return output[:, -1:]

    with_cache()
    compilations = "eager" if BACKEND == "torch" else f"{len(traces)} compilation"
    peers = [Peer("re-running the prefix", with_prefixes, 5)]
    work = f"decoding {batch}x256 tokens ({compilations})"
    return Race(work, with_cache, peers, backend=BACKEND + " XLA" * xla, least_calls=3)


BENCHMARKS = (long_attention, long_attention_training, short_attention, skipping, decoding)
