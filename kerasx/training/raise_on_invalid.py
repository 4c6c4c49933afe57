"""The callback that raises a failed check after the very batch, and in `predict()`."""

from typing import Any

import keras

from kerasx.checks import compiled


class RaiseOnInvalidInput(keras.callbacks.Callback):  # type: ignore[misc]
    """Raises `ValueError` right after a batch in which a check of a loss, metric or layer failed.

    Under XLA and on JAX, `fit()` and `evaluate()` may otherwise go on until the epoch ends, and
    `predict()` gives NaN. It makes the host wait for each batch. Put it before callbacks that act
    on a batch's logs.

    Examples:
        >>> model = keras.Sequential([keras.Input((2,)), keras.layers.Dense(3, "softmax")])
        >>> model.compile("sgd", kerasx.FocalLoss())
        >>> callbacks = [kerasx.RaiseOnInvalidInput()]
        >>> model.fit(np.eye(2), np.array([0, 1]), callbacks=callbacks, verbose=0).epoch
        [0]
    """

    # It is kept, since reading `self.model` makes JAX's trainer hand all variables back.
    _watch: compiled.Watch | None = None

    def __init__(self) -> None:
        super().__init__()

    def on_train_begin(self, logs: Any = None) -> None:
        self._watch = compiled.watch(self.model)

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        if self._watch is not None:
            self._watch.look()

    on_test_begin, on_test_batch_end = on_train_begin, on_train_batch_end

    def on_predict_begin(self, logs: Any = None) -> None:
        self.on_train_begin()
        if self._watch is None:
            return
        self._watch.restart()
        if not self._watch.hears_predictions:
            self._watch.hears_predictions = True
            self.model.make_predict_function(force=True)

    def on_predict_batch_end(self, batch: int, logs: Any = None) -> None:
        # Reading the outputs waits for the checks.
        keras.tree.map_structure(keras.ops.convert_to_numpy, logs)
        self.on_train_batch_end(batch)
