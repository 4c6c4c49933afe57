"""Federated training of a Keras model with Flower's Message API. Needs the extra `flower`."""

import io
import logging
import re
from collections.abc import Callable, Iterable, Sized
from typing import Any, TypeAlias

import keras
import numpy as np

from kerasx.base import parsers
from kerasx.base.rows_metric import RowsMetric
from kerasx.base.tensors import to_numpy
from kerasx.federated.metric_merging import merge_metric_states
from kerasx.federated.metric_state import flatten_metrics, metric_state
from kerasx.federated.model_weights import ModelWeights
from kerasx.federated.proximal import add_proximal_term
from kerasx.federated.weight_averaging import average_weights
from kerasx.training.raise_on_invalid import RaiseOnInvalidInput

try:
    from flwr.app import (
        Array,
        ArrayRecord,
        ConfigRecord,
        Context,
        Error,
        Message,
        MetricRecord,
        RecordDict,
    )
    from flwr.serverapp import strategy
except ModuleNotFoundError as error:
    if (error.name or "").partition(".")[0] != "flwr":
        raise
    raise ModuleNotFoundError(
        "kerasx.flower needs Flower 1.42 or later. Install it with: pip install 'kerasx[flower]'",
        name="flwr",
    ) from error

__all__ = [
    "FedAvg",
    "assign_record",
    "evaluate_handler",
    "metrics_aggregator",
    "train_handler",
    "weights_record",
]

BuildModel: TypeAlias = Callable[[], keras.Model]
LoadData: TypeAlias = Callable[[Context], Any]
Handler: TypeAlias = Callable[[Message, Context], Message]

# Flower's strategies weigh clients by this key.
_COUNT = "num-examples"
# Strategies allow one ArrayRecord in a reply, so metric state is in a ConfigRecord of this name.
_STATE = "kerasx"
# `QFedAvg` weighs them by this one.
_LOSS = "train_loss"
# With this key in its config, `FedAvg` asks a client that fails for a reply that is no error.
_NO_ERRORS = "kerasx-no-errors"
# Flower's code for an error that is none of its own.
_LEFT_OUT = 0
_LOG = logging.getLogger("flwr")


class _UnusableError(Exception):
    """A client's training ran, but gave nothing to average."""


def weights_record(model: keras.Model) -> ArrayRecord:
    """Returns the model's weights as Flower sends them, such as a strategy's `initial_arrays`.

    Args:
        model: A built model.

    Examples:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        >>> [x.shape for x in kerasx.flower.weights_record(model).to_numpy_ndarrays()]
        [(3, 1), (1,)]
    """
    arrays = ModelWeights.from_model(model).to_list()
    # Flower uses NumPy's file format, which knows no bfloat16.
    return ArrayRecord([x.astype(np.float32) if x.dtype.kind == "V" else x for x in arrays])


def assign_record(model: keras.Model, record: ArrayRecord) -> None:
    """Writes weights from Flower into the model: all, or none if any does not fit.

    Args:
        model: A built model.
        record: Arrays in the shapes of its `get_weights()`. They are in that order too, unless
            their keys are the weights' paths.

    Examples:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        >>> kerasx.flower.assign_record(model, kerasx.flower.weights_record(model))
    """
    arrays = [record[key].numpy() for key in _keys_in_order(record, model)]
    ModelWeights.from_list(arrays, like=model).assign_to(model)


def _keys_in_order(record: ArrayRecord, model: keras.Model) -> list[str]:
    """Keras numbers the names that it makes up, so those may differ between two equal models."""
    paths = [weight.path for weight in getattr(model, "weights", ())]
    for shorten in (str, lambda path: re.sub(r"_\d+(?=/)", "", path)):
        keys, wanted = {shorten(key): key for key in record}, list(map(shorten, paths))
        if len(keys) == len(record) and sorted(wanted) == sorted(keys):
            return [keys[path] for path in wanted]
    return list(record)


def _under_keys_of(received: ArrayRecord, weights: ArrayRecord, model: keras.Model) -> ArrayRecord:
    """Strategies such as `FedAdam` find each array by the key under which they sent it."""
    by_key = dict(zip(_keys_in_order(received, model), weights.values(), strict=True))
    return ArrayRecord({key: by_key[key] for key in received})


def train_handler(build_model: BuildModel, load_data: LoadData, **fit_options: Any) -> Handler:
    """A function for `ClientApp.train()`, which fits the server's weights to the client's data.

    The reply holds the new weights, the number of examples, and the last epoch's metric state and
    mean loss, which is the "train_loss" that `QFedAvg` needs.
    The keys "epochs", "batch-size" and "learning-rate" of the strategy's `train_config` override
    the options and the optimizer's rate, and `FedProx`'s "proximal-mu" adds its term to the loss.
    A client that fails, has no examples, or ends with weights or a loss that are not finite, is
    left out of the round.

    Args:
        build_model: Returns a new model, built and compiled.
        load_data: Takes Flower's `Context`. Returns a tuple `(x, y)` or `(x, y, sample_weight)`
            of arrays, or a dataset of such batches.
        **fit_options: For `fit()`, but for validation, which would replace the metric state.

    Examples:
        >>> from flwr.clientapp import ClientApp
        >>> def build_model():
        ...     model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        ...     model.compile("sgd", "mse")
        ...     return model
        >>> def load_data(context):
        ...     return np.ones((8, 3)), np.ones((8, 1))
        >>> _ = ClientApp().train()(kerasx.flower.train_handler(build_model, load_data))
    """
    if refused := [name for name in fit_options if name.startswith("validation_")]:
        raise ValueError(f"train_handler: drop {refused[0]}, and validate with evaluate_handler.")

    def trained(message: Message, context: Context) -> RecordDict:
        model = _received_model(build_model, message, "train_handler")
        options = {"verbose": 0, **fit_options}
        options |= _settings(message, parsers.integer(1), "epochs", "batch-size")
        for rate in _settings(message, parsers.non_negative, "learning-rate").values():
            model.optimizer.learning_rate = rate
        for mu in _settings(message, parsers.non_negative, "proximal-mu").values():
            add_proximal_term(model, mu)
        reply = _run(model, model.fit, load_data(context), options, context)
        if not _count(reply):
            # Flower's own strategies would divide by 0, or take the unchanged weights for a result.
            raise _UnusableError(_empty(context.node_id))
        received = _only_record(message, "train_handler")
        reply["arrays"] = _under_keys_of(received, weights_record(model), model)
        if not _has_finite_weights(reply):
            raise _UnusableError(_diverged(context.node_id))
        loss = float(to_numpy(model.get_metrics_result().get("loss", 0.0)))
        if not np.isfinite(loss):
            raise _UnusableError(f"Client {context.node_id} has a loss of {loss}, and is left out.")
        reply["metrics"][_LOSS] = loss
        return reply

    def train(message: Message, context: Context) -> Message:
        try:
            return Message(trained(message, context), reply_to=message)
        except Exception as error:
            if _settings(message, parsers.flag, _NO_ERRORS):
                _LOG.exception("Training failed.")
                return Message(_failure(message, error), reply_to=message)
            if not isinstance(error, _UnusableError):
                raise
            reason = (
                f"{error} Flower's DifferentialPrivacy wrappers drop the whole round for this, "
                "unless they wrap kerasx.flower.FedAvg."
            )
            return Message(Error(_LEFT_OUT, reason), reply_to=message)

    return train


def _failure(message: Message, error: Exception) -> RecordDict:
    """A reply that does not count. Clipping needs arrays, and would divide by an update of 0."""
    received = _only_record(message, "train_handler")
    arrays = {key: Array(np.full(x.shape, np.nan, np.float32)) for key, x in received.items()}
    return RecordDict(
        {
            "arrays": ArrayRecord(arrays),
            "metrics": MetricRecord({_COUNT: 0}),
            _STATE: ConfigRecord({"failure": str(error) or repr(error)}),
        }
    )


def evaluate_handler(
    build_model: BuildModel, load_data: LoadData, **evaluate_options: Any
) -> Handler:
    """A function for `ClientApp.evaluate()`, which replies with metric state, not with scores.

    "batch-size" in the strategy's `evaluate_config` overrides the option.

    Args:
        build_model: As for `train_handler`.
        load_data: Likewise.
        **evaluate_options: For `evaluate()`.

    Examples:
        >>> from flwr.clientapp import ClientApp
        >>> def build_model():
        ...     model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        ...     model.compile("sgd", "mse")
        ...     return model
        >>> def load_data(context):
        ...     return np.ones((8, 3)), np.ones((8, 1))
        >>> _ = ClientApp().evaluate()(kerasx.flower.evaluate_handler(build_model, load_data))
    """

    def evaluate(message: Message, context: Context) -> Message:
        model = _received_model(build_model, message, "evaluate_handler")
        options = {"verbose": 0, **evaluate_options}
        options |= _settings(message, parsers.integer(1), "batch-size")
        reply = _run(model, model.evaluate, load_data(context), options, context)
        return Message(reply, reply_to=message)

    return evaluate


def metrics_aggregator(
    model: keras.Model, example: tuple[Any, ...]
) -> Callable[[list[RecordDict], str], MetricRecord]:
    """A strategy's `evaluate_metrics_aggr_fn` or `train_metrics_aggr_fn`, which sums states.

    It returns the loss and metrics of all clients' examples together, and "num-examples". A client
    whose state is not finite is left out, and named in Flower's log.

    Args:
        model: A model compiled as the clients' are. Its weights do not matter.
        example: A batch `(x, y)`, since Keras makes a model's metrics only when it sees one. A
            made-up example will do, and counts nowhere.

    Examples:
        >>> from flwr.serverapp.strategy import FedAdam
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> example = np.ones((1, 3)), np.ones((1, 1))
        >>> aggregate = kerasx.flower.metrics_aggregator(model, example)
        >>> strategy = FedAdam(evaluate_metrics_aggr_fn=aggregate)
    """
    _check_compiled(model, "metrics_aggregator")
    if not isinstance(example, tuple):
        raise TypeError(
            f"metrics_aggregator: example must be a tuple (x, y); got a {type(example).__name__}."
        )
    model.test_on_batch(*example)
    _state_to_send(model)  # Refuses a metric that cannot be merged before any client trains.

    def aggregate(replies: list[RecordDict], weighted_by_key: str = _COUNT) -> MetricRecord:
        if not all(_STATE in reply.config_records for reply in replies):
            raise ValueError(
                "metrics_aggregator: a reply has no metric state. Make the clients' functions "
                "with train_handler and evaluate_handler."
            )
        _refuse_other_weighting(weighted_by_key, "metrics_aggregator")
        replies = _usable(replies)
        if not replies:
            return MetricRecord({_COUNT: 0})
        names = [reply[_STATE]["node"] for reply in replies]
        merge_metric_states(map(_state, replies), into=model, names=names)
        results: dict[str, Any] = {_COUNT: sum(map(_count, replies))}
        for path, result in keras.tree.flatten_with_path(model.get_metrics_result()):
            values = to_numpy(result).astype(float)
            results[path[-1]] = values.ravel().tolist() if values.ndim else float(values)
        return MetricRecord(results)

    return aggregate


class FedAvg(strategy.FedAvg):  # type: ignore[misc]
    """Flower's `FedAvg` with `average_weights` for the weights and summed state for the metrics.

    Unlike Flower's own, it does not average integer weights. Clients count by their number of
    examples, so `weighted_by_key` can be no other key.

    Args:
        model: As for `metrics_aggregator`.
        example: Likewise.
        **options: For Flower's class, such as `fraction_train` or `min_available_nodes`.

    Examples:
        >>> model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> example = np.ones((1, 3)), np.ones((1, 1))
        >>> kerasx.flower.FedAvg(model, example, fraction_train=0.5).fraction_train
        0.5

    References:
        McMahan et al., "Communication-efficient learning of deep networks", 2017.
    """

    def __init__(self, model: keras.Model, example: tuple[Any, ...], **options: Any) -> None:
        _refuse_other_weighting(options.get("weighted_by_key", _COUNT), "FedAvg")
        aggregate = metrics_aggregator(model, example)
        defaults = {"train_metrics_aggr_fn": aggregate, "evaluate_metrics_aggr_fn": aggregate}
        super().__init__(**(defaults | options))

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Any
    ) -> Iterable[Message]:
        """Returns Flower's messages, which also ask `train_handler` never to reply with an error.

        Flower's differential-privacy wrappers would drop the whole round for one.

        Args:
            server_round: The round's number.
            arrays: The weights to send.
            config: The settings to send.
            grid: Flower's `Grid` of clients.
        """
        config = ConfigRecord({**config, _NO_ERRORS: True})
        return list(super().configure_train(server_round, arrays, config, grid))

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord | None, MetricRecord | None]:
        """Returns the mean weights and the pooled training metrics of the clients that answered.

        Args:
            server_round: The round's number.
            replies: The clients' messages. Those with an error, or with weights or metrics that are
                not finite, are logged and left out. If none is left, the weights stay as they are.
        """
        answers = {}
        for reply in replies:
            node = str(reply.metadata.src_node_id)
            if reply.has_error():
                _LOG.warning("Client %s failed: %s", node, reply.error.reason)
            elif failure := reply.content.get(_STATE, {}).get("failure"):
                _LOG.warning("Client %s failed: %s", node, failure)
            else:
                answers[node] = reply.content
        usable = set(map(id, _usable(list(answers.values()))))
        # The result must not depend on who answered first.
        names = sorted(name for name, content in answers.items() if id(content) in usable)
        if not names:
            return None, None
        contents = [answers[name] for name in names]
        weights = (content["arrays"].to_numpy_ndarrays() for content in contents)
        mean = average_weights(weights, list(map(_count, contents)), names=names)
        arrays = ArrayRecord(dict(zip(contents[0]["arrays"], map(Array, mean), strict=True)))
        return arrays, self.train_metrics_aggr_fn(contents, self.weighted_by_key)


def _refuse_other_weighting(key: str, owner: str) -> None:
    if key != _COUNT:
        raise ValueError(
            f"{owner}: weighted_by_key must be {_COUNT!r}, the only weight that kerasx's handlers "
            f"send; got {key!r}. To weigh the examples, give the clients' data a sample_weight."
        )


def _usable(replies: list[RecordDict]) -> list[RecordDict]:
    """The replies that count. Flower's log names the clients of all others."""
    usable = []
    for reply in replies:
        node = reply.get(_STATE, {}).get("node", "without a name")
        if not _count(reply):
            _LOG.warning(_empty(node))
        elif not _has_finite_weights(reply):
            _LOG.warning(_diverged(node))
        elif _STATE in reply and not _is_finite(_state(reply).values()):
            _LOG.warning("Client %s has NaN or infinity in its metrics, and is left out.", node)
        else:
            usable.append(reply)
    if replies and not usable:
        _LOG.warning("No client is left, so this round is left out.")
    return usable


def _empty(node: Any) -> str:
    return f"Client {node} has 0 examples, and is left out."


def _diverged(node: Any) -> str:
    return (
        f"Client {node} has NaN or infinity in its weights, and is left out. Check its data and "
        "learning rate."
    )


def _has_finite_weights(reply: RecordDict) -> bool:
    return all(_is_finite(x.to_numpy_ndarrays()) for x in reply.array_records.values())


def _is_finite(arrays: Iterable[Any]) -> bool:
    return all(np.isfinite(x).all() for x in arrays if x.dtype.kind == "f")


def _state(reply: RecordDict) -> Any:
    return np.load(io.BytesIO(reply[_STATE]["state"]), allow_pickle=False)


def _check_compiled(model: Any, owner: str) -> None:
    if not getattr(model, "compiled", False):
        raise ValueError(
            f"{owner}: expected a compiled model; got {model!r}. Call compile(), then return it."
        )


def _only_record(message: Message, owner: str) -> ArrayRecord:
    records = list(message.content.array_records.values())
    if len(records) != 1:
        raise ValueError(
            f"{owner}: the message must hold one ArrayRecord, the weights; got {len(records)}."
        )
    return records[0]


def _received_model(build_model: BuildModel, message: Message, owner: str) -> keras.Model:
    record, model = _only_record(message, owner), build_model()
    _check_compiled(model, owner)
    assign_record(model, record)
    return model


def _settings(message: Message, parser: parsers.Parser, *keys: str) -> dict[str, Any]:
    """Those of `keys` that the server set for this round, under Keras's names."""
    return {
        key.replace("-", "_"): parsers.parse("kerasx.flower", key, config[key], parser)
        for config in message.content.config_records.values()
        for key in keys
        if key in config
    }


def _run(
    model: keras.Model, method: Any, data: Any, options: dict[str, Any], context: Context
) -> RecordDict:
    """Calls `fit` or `evaluate`, and returns what was counted."""
    if isinstance(data, list | dict) or hasattr(data, "shape"):
        raise TypeError(
            "kerasx.flower: load_data must return a tuple such as (x, y), or a dataset; got a "
            f"{type(data).__name__}."
        )
    arguments, count = {"x": data}, None
    if isinstance(data, tuple):
        x, y, sample_weight = keras.utils.unpack_x_y_sample_weight(data)
        arguments = {"x": x, "y": y, "sample_weight": sample_weight}
        count = len(keras.tree.flatten(x)[0])
    state = io.BytesIO()
    if count == 0 or _is_empty(data):
        count = 0
    else:
        callbacks = [RaiseOnInvalidInput(), *keras.tree.flatten(options.get("callbacks") or [])]
        method(**arguments, **{**options, "callbacks": callbacks})
        arrays = _state_to_send(model)
        np.savez_compressed(state, **arrays)
        if count is None:
            count = _examples_seen(model)
    return RecordDict(
        {
            "metrics": MetricRecord({_COUNT: count}),
            _STATE: ConfigRecord({"node": str(context.node_id), "state": state.getvalue()}),
        }
    )


def _examples_seen(model: keras.Model) -> int:
    """Keras weighs each batch's loss by its size, so the loss has counted the examples."""
    for metric in model.metrics:
        if metric.name == "loss" and (count := int(to_numpy(getattr(metric, "count", 0)))):
            return count
    raise ValueError(
        "kerasx.flower: the model's loss counted no example of the dataset. If it has some, let "
        "load_data return arrays."
    )


def _is_empty(dataset: Any) -> bool:
    try:
        return isinstance(dataset, Sized) and len(dataset) == 0
    except (TypeError, NotImplementedError):  # Its length is unknown.
        return False


def _count(reply: RecordDict) -> int:
    return int(reply["metrics"][_COUNT])


def _state_to_send(model: keras.Model) -> dict[str, Any]:
    for metric in flatten_metrics(model, "kerasx.flower"):
        if isinstance(metric, RowsMetric):
            raise ValueError(
                f"kerasx.flower: {metric.name!r} keeps rows of the client's own data, which must "
                "not leave it. Take it out of compile(), and call it on the client."
            )
    return metric_state(model)
