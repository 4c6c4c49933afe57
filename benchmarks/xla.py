"""Prints what XLA would launch on an H100 for each row. Nothing runs, so no GPU is needed.

Arguments choose rows by a part of their name. `--more` adds other sizes, and `--kernels` lists each
of kerasx's kernels that moves much memory.
"""

import math
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import dm_pix
import jax
import keras
from keras import ops
from xla_programs import Program, compile_for_h100, count

import kerasx

LOGITS = {"from_logits": True}
SLICES, VOLUMES = (16, 512, 512, 21), (2, 128, 128, 128, 14)
HEADER = """\
| work | kernels | traffic | scratch | peer | its kernels | traffic | scratch | floor |
|---|--:|--:|--:|---|--:|--:|--:|--:|"""


class Row(NamedTuple):
    work: str
    ours: Callable[..., Any]
    arguments: tuple[Any, ...]  # the second is the unit of traffic and scratch
    peer_name: str = ""
    peer: Callable[..., Any] | None = None
    floor: int = 3  # a read forward, and a read and a write backward


def with_gradient(loss: Any) -> Callable[..., Any]:
    return jax.value_and_grad(lambda *batch: loss(*batch), 1)


def _batch(shape: tuple[int, ...], dtype: str) -> tuple[Any, Any]:
    return jax.ShapeDtypeStruct(shape[:-1], "int32"), jax.ShapeDtypeStruct(shape, dtype)


def _named(shape: tuple[int, ...], dtype: str) -> str:
    return f"{'x'.join(map(str, shape))} {dtype}"


def _keras_dice_crossentropy(ids: Any, logits: Any) -> Any:
    logits = ops.cast(logits, "float32")
    dice = keras.losses.Dice(axis=tuple(range(1, ids.ndim)))
    entropy = keras.losses.SparseCategoricalCrossentropy(**LOGITS)
    return dice(ops.one_hot(ids, logits.shape[-1]), ops.softmax(logits)) + entropy(ids, logits)


def dice_crossentropy(shape: tuple[int, ...], dtype: str) -> Iterator[Row]:
    batch, plain = _batch(shape, dtype), with_gradient(kerasx.DiceCrossentropyLoss(**LOGITS))
    peer = "Keras's two losses", with_gradient(_keras_dice_crossentropy)
    yield Row(f"Dice + cross-entropy, {_named(shape, dtype)}", plain, batch, *peer)
    void = with_gradient(kerasx.DiceCrossentropyLoss(ignore_class=255, **LOGITS))
    yield Row("the same with `ignore_class`", void, batch)
    weights = jax.ShapeDtypeStruct(shape[:-1], "float32")
    yield Row("the same with position weights", plain, (*batch, weights))


def dice_focal(shape: tuple[int, ...], dtype: str) -> Iterator[Row]:
    loss = with_gradient(kerasx.DiceLoss(**LOGITS) + kerasx.FocalLoss(**LOGITS))
    yield Row(f"`DiceLoss() + FocalLoss()`, {_named(shape, dtype)}", loss, _batch(shape, dtype))
    loss = with_gradient(kerasx.DiceLoss() + kerasx.FocalLoss())
    yield Row("the same on probabilities", loss, _batch(shape, dtype))


def crossentropy(shape: tuple[int, ...], dtype: str) -> Iterator[Row]:
    yield Row(
        f"cross-entropy, {_named(shape, dtype)}",
        with_gradient(kerasx.WeightedCategoricalCrossentropy(**LOGITS)),
        _batch(shape, dtype),
        "Keras",
        with_gradient(keras.losses.SparseCategoricalCrossentropy(**LOGITS)),
    )


def _updates(metrics: list[Any], classes: int) -> Callable[..., Any]:
    for metric in metrics:
        metric.update_state(ops.zeros((1, 1), "int32"), ops.ones((1, 1, classes)))

    def update(ids: Any, scores: Any, states: Any) -> Any:
        pairs = zip(metrics, states, strict=True)
        return [metric.stateless_update_state(state, ids, scores) for metric, state in pairs]

    return update


def counts(shape: tuple[int, ...], dtype: str) -> Iterator[Row]:
    classes = shape[-1]
    by_keras = keras.metrics.MeanIoU(classes, sparse_y_pred=False)
    peer = _updates([by_keras], classes)
    for work, metrics in {
        f"`JaccardScore`, {_named(shape, dtype)}": [kerasx.JaccardScore()],
        "three count metrics on one output": [
            kerasx.JaccardScore(),
            kerasx.DiceScore(),
            kerasx.Recall(),
        ],
    }.items():
        update = _updates(metrics, classes)
        arguments = *_batch(shape, dtype), [[x.value for x in one.variables] for one in metrics]
        row = Row(work, update, arguments, floor=1)
        state = [[x.value for x in by_keras.variables]]
        by_peer = {"peer_name": "Keras's `MeanIoU`", "peer": lambda *x, s=state: peer(*x[:2], s)}
        yield row._replace(**by_peer) if len(metrics) == 1 else row


def ssim(shape: tuple[int, ...], dtype: str) -> Iterator[Row]:
    yield Row(
        f"`SSIMLoss`, {_named(shape, dtype)}",
        with_gradient(kerasx.SSIMLoss()),
        (jax.ShapeDtypeStruct(shape, dtype),) * 2,
        "dm_pix",
        with_gradient(lambda truth, prediction: 1 - dm_pix.ssim(truth, prediction).mean()),
        floor=5,  # The truth is as large as the prediction, and is read twice too.
    )


def language_model(tokens: int, words: int, width: int, dtype: str) -> Iterator[Row]:
    def ours(ids: Any, kernel: Any, states: Any) -> Any:
        return -kerasx.token_log_probabilities(states, kernel, ids).mean()

    def by_keras(ids: Any, kernel: Any, states: Any) -> Any:
        return keras.losses.SparseCategoricalCrossentropy(**LOGITS)(ids, states @ kernel.T)

    ids, states = _batch((tokens, width), dtype)
    yield Row(
        f"`token_log_probabilities`, {_named((tokens, width), dtype)}, {words:,} words",
        jax.value_and_grad(ours, (1, 2)),
        (ids, jax.ShapeDtypeStruct((words, width), dtype), states),
        "Keras",
        jax.value_and_grad(by_keras, (1, 2)),
    )


def rows() -> Iterator[Row]:
    yield from dice_crossentropy(SLICES, "float32")
    yield from dice_crossentropy(VOLUMES, "bfloat16")
    yield from dice_focal(SLICES, "float32")
    yield from crossentropy((8, 1024, 32000), "bfloat16")
    yield from counts(SLICES, "float32")
    yield from ssim((16, 512, 512, 3), "float32")
    yield from language_model(16_384, 128_256, 2048, "bfloat16")


def more_rows() -> Iterator[Row]:
    for shape, dtype in {
        (32, 256, 256, 2): "float32",
        (2, 96, 160, 160, 4): "float16",
        (7, 321, 481, 19): "bfloat16",
        (8, 512, 512, 150): "float32",
        (4, 128, 128, 847): "bfloat16",
    }.items():
        yield from dice_crossentropy(shape, dtype)
        yield from counts(shape, dtype)
    yield from crossentropy((4096, 1000), "float32")
    yield from crossentropy((4, 2048, 128_256), "bfloat16")
    yield from ssim((4, 720, 1280, 3), "float32")
    yield from ssim((64, 128, 128, 1), "float32")


def _cells(program: Program, unit: int) -> str:
    waits = f" and {program.waits} loops or conditionals" if program.waits else ""
    shares = f"{program.traffic / unit:.2f} | {program.scratch / unit:.2f}"
    return f"{len(program.kernels)}{waits} | {shares}"


def report(row: Row) -> None:
    unit = math.prod(row.arguments[1].shape) * row.arguments[1].dtype.itemsize
    ours = count(compile_for_h100(row.ours, *row.arguments))
    theirs = _cells(count(compile_for_h100(row.peer, *row.arguments)), unit) if row.peer else "| |"
    print(f"| {row.work} | {_cells(ours, unit)} | {row.peer_name} | {theirs} | {row.floor} |")
    for kernel in ours.kernels if "--kernels" in sys.argv else ():
        print(f"    {kernel.traffic / unit:5.2f} {kernel.name}: {kernel.results[:100]}")


def main() -> None:
    words = [word for word in sys.argv[1:] if not word.startswith("--")]
    warnings.filterwarnings("ignore", "Explicitly requested dtype int64")  # by MeanIoU
    print(HEADER, flush=True)
    # As in a model's step, a failed check then has no line on stderr, and no conditional for it.
    with tempfile.TemporaryDirectory() as folder:
        jax.config.update("jax_compilation_cache_dir", folder)
        for row in [*rows(), *(more_rows() if "--more" in sys.argv else ())]:
            if not words or any(word in row.work for word in words):
                report(row)


if __name__ == "__main__":
    main()
