"""Trains and evaluates a small model, alone or as one of two processes. See test_workers.py."""

import contextlib
import functools
import json
import os
import re
import sys
from pathlib import Path

import keras
import numpy as np

import kerasx

# The test gives the workers a network of their own, in which every port is free.
ADDRESSES = ["127.0.0.1:7001", "127.0.0.1:7002"]
BATCH_SIZE, RATE, KERNEL = 4, 0.5, np.array([[1, 0, -1], [0.5, 1, 0]])
_random = np.random.default_rng(0)
X = _random.normal(size=(8, 6, 2)).astype("float32")
Y = (X @ KERNEL + _random.normal(size=(8, 6, 3))).argmax(-1).astype("int32")


def new_model(loss, metrics):
    start = keras.initializers.Constant(KERNEL.tolist())
    dense = keras.layers.Dense(3, "softmax", use_bias=False, kernel_initializer=start)
    model = keras.Sequential([keras.Input(X.shape[1:]), dense])
    model.compile(keras.optimizers.SGD(RATE), loss, metrics=metrics)
    return model


def follow_the_manual(heading, build_dataset, **names):
    """Runs the page's program, which also joins the cluster. Returns the names that it sets."""
    page = (Path(__file__).parents[2] / "docs/distributed.md").read_text()
    program = re.search(rf"## {heading}\n.*?```py\n(.*?)```", page, re.DOTALL)[1]
    names |= {"keras": keras, "kerasx": kerasx, "build_dataset": build_dataset, "epochs": 1}
    names["build_model"] = lambda: new_model(None, None)
    exec(program, names)
    assert int(names["model"].optimizer.iterations.numpy()) == len(X) // BATCH_SIZE
    return names


def report(run):
    """`run(model, training, samples)` returns the logs of a pass over the first samples."""
    metrics = [kerasx.F1Score(), kerasx.CohenKappa(), kerasx.JaccardScore(per_sample=True)]
    model = new_model(kerasx.DiceLoss(smooth=0), metrics)
    logs = {"fit": run(model, True, len(X)), "evaluate": run(model, False, len(X))}
    logs["pooled"] = run(new_model(kerasx.DiceLoss(smooth=0, per_sample=False), []), False, len(X))
    if keras.config.backend() == "tensorflow":
        # One worker's part of the last batch is empty.
        logs["short"] = run(model, False, BATCH_SIZE + 1)
    numbers = {name: {key: float(x) for key, x in part.items()} for name, part in logs.items()}
    return {**numbers, "kernel": model.get_weights()[0].tolist()}


def through_keras(model, training, *data, **options):
    if not training:
        return model.evaluate(*data, verbose=0, return_dict=True, **options)
    history = model.fit(*data, shuffle=False, verbose=0, **options).history
    return {key: values[0] for key, values in history.items()}


def alone():
    def run(model, training, samples):
        return through_keras(model, training, X[:samples], Y[:samples], batch_size=BATCH_SIZE)

    return report(run)


@contextlib.contextmanager
def tensorflow_worker(index):
    import tensorflow as tf

    task = {"type": "worker", "index": index}
    os.environ["TF_CONFIG"] = json.dumps({"cluster": {"worker": ADDRESSES}, "task": task})

    def batches(samples=None):
        return tf.data.Dataset.from_tensor_slices((X[:samples], Y[:samples])).batch(BATCH_SIZE)

    strategy = follow_the_manual("TensorFlow", batches, tf=tf)["strategy"]
    assert strategy.num_replicas_in_sync == 2

    def run(model, training, samples):
        function = model.train_step if training else model.test_step
        step = tf.function(lambda batch: strategy.run(function, (batch,)))
        model.reset_metrics()
        for batch in strategy.experimental_distribute_dataset(batches(samples)):
            step(batch)
        return model.get_metrics_result()

    with strategy.scope():
        yield run


class Parts(keras.utils.PyDataset):
    """Keras deals these out in turn, so two in a row make one batch."""

    def __init__(self, samples):
        super().__init__()
        self.parts = np.arange(samples).reshape(-1, BATCH_SIZE // 2)

    def __len__(self):
        return len(self.parts)

    def __getitem__(self, index):
        return X[self.parts[index]], Y[self.parts[index]]


@contextlib.contextmanager
def jax_worker(index):
    import jax

    # JAX would otherwise listen on every interface, and look for a cluster manager.
    jax.distributed.initialize = functools.partial(
        jax.distributed.initialize,
        coordinator_bind_address=ADDRESSES[0],
        cluster_detection_method="deactivate",
    )
    follow_the_manual("JAX", lambda: Parts(len(X)), index=index)
    assert (jax.local_device_count(), jax.device_count()) == (1, 2)
    with keras.distribution.DataParallel().scope():
        yield lambda model, training, samples: through_keras(model, training, Parts(samples))


if __name__ == "__main__":
    worker = {"tensorflow": tensorflow_worker, "jax": jax_worker}[keras.config.backend()]
    with worker(int(sys.argv[1])) as run:
        Path(sys.argv[2]).write_text(json.dumps(report(run)))
