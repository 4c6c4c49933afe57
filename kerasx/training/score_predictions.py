"""The callback that scores `predict()` after each epoch."""

from collections.abc import Iterable, Iterator
from typing import Any

import keras

from kerasx.base import parsers
from kerasx.base.tensors import to_numpy

_OWNER = "ScorePredictions"


class ScorePredictions(keras.callbacks.Callback):  # type: ignore[misc]
    """Scores the output of `predict()` after each epoch, and logs it as `val_<name>`.

    It is for a model whose `predict_step` gives something else than its `call`, as a detector that
    decodes its boxes does. Put it before the callbacks that read its keys, and give those a `mode`.

    Args:
        data: `(x, y)` or `(x, y, sample_weight)`; or batches of these, from a `tf.data.Dataset`,
            a `PyDataset`, a `DataLoader` or a list.
        metrics: A metric object, or a list of them. Each is given the whole output.
        batch_size: That of `predict()`, if `data` is not in batches.
        prefix: The start of each key.

    Examples:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(2, "softmax")])
        >>> model.compile("sgd", kerasx.FocalLoss())
        >>> data = np.eye(2), np.array([0, 1])
        >>> callbacks = [kerasx.ScorePredictions(data, kerasx.F1Score())]
        >>> list(model.fit(*data, callbacks=callbacks, verbose=0).history)
        ['loss', 'val_f1_score']
    """

    def __init__(
        self, data: Any, metrics: Any, *, batch_size: int | None = None, prefix: str = "val_"
    ) -> None:
        super().__init__()
        self.data, self.prefix = data, prefix
        self.metrics = [_metric(x) for x in keras.tree.flatten(metrics)]
        size = parsers.optional(parsers.integer(1))
        self.batch_size = parsers.parse(_OWNER, "batch_size", batch_size, size)
        self._is_whole = isinstance(data, tuple) or (
            isinstance(data, list) and not all(isinstance(x, tuple) for x in data)
        )
        if self._is_whole:
            _unpacked(data)
        elif isinstance(data, Iterator):
            raise TypeError(
                f"{_OWNER}: data is an iterator, which the first epoch would use up. Pass "
                "list(data), or a data set that starts again."
            )
        elif hasattr(data, "shape") or not isinstance(data, Iterable | keras.utils.PyDataset):
            _unpacked(data)
        if hasattr(data, "cardinality") and int(data.cardinality()) == -1:
            raise ValueError(f"{_OWNER}: data repeats for ever. Pass data.take(batches).")
        if len(names := [x.name for x in self.metrics]) != len(set(names)) or not names:
            raise ValueError(
                f"{_OWNER}: pass one or more metrics, each with its own name=; got {names}."
            )

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        logs = {} if logs is None else logs
        for metric in self.metrics:
            metric.reset_state()
        for y_true, y_pred, weights in self._predictions():
            for metric in self.metrics:
                metric.update_state(y_true, y_pred, sample_weight=weights)
        for metric in self.metrics:
            result = metric.result()
            for name, x in (result if isinstance(result, dict) else {metric.name: result}).items():
                if (key := self.prefix + name) in logs:
                    raise ValueError(
                        f"{_OWNER}: the logs already hold {key!r}. Pass another prefix, or give "
                        "the metric another name=."
                    )
                logs[key] = to_numpy(x).tolist()

    def _predictions(self) -> Iterator[tuple[Any, Any, Any]]:
        model, batches = self.model, self.data
        if self._is_whole:
            x, y, weights = _unpacked(batches)
            yield y, model.predict(x, batch_size=self.batch_size, verbose=0), weights
            return
        if isinstance(batches, keras.utils.PyDataset):
            batches = map(batches.__getitem__, range(len(batches)))
        elif hasattr(batches, "as_numpy_iterator"):
            batches = batches.as_numpy_iterator()
        # One pass gives both, so a data set that shuffles keeps its labels with their inputs.
        x = None
        for x, y, weights in map(_unpacked, batches):
            yield y, model.predict_on_batch(x), weights
        if x is None:
            raise ValueError(f"{_OWNER}: data gave no batch. Pass a data set that is not empty.")


def _metric(metric: Any) -> Any:
    if hasattr(metric, "metric_class"):  # one of kerasx's functions
        return metric.metric_class()
    if not isinstance(metric, keras.metrics.Metric):
        raise TypeError(
            f"{_OWNER}: metrics must be metric objects, such as kerasx.F1Score(); got {metric!r}. "
            "Wrap a function in kerasx.WholeSetScore."
        )
    return metric


def _unpacked(batch: Any) -> tuple[Any, Any, Any]:
    if not isinstance(batch, tuple | list) or len(batch) not in (2, 3):
        raise TypeError(
            f"{_OWNER}: data must be (x, y) or (x, y, sample_weight), or yield such batches; got "
            f"a {type(batch).__name__} that is neither."
        )
    return batch[0], batch[1], batch[2] if len(batch) == 3 else None
