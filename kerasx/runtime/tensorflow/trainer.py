from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf


def descend(model: Any, optimizer: Any, variables: Sequence[Any], loss: Callable[[], Any]) -> Any:
    with tf.GradientTape(watch_accessed_variables=False) as tape:
        tape.watch([variable.value for variable in variables])
        results = loss()
        scaled = optimizer.scale_loss(results[0])
    optimizer.apply(tape.gradient(scaled, variables), variables)
    return results


def variable_scope(model: Any) -> Any:
    return model.distribute_strategy.scope()


def replica_count() -> int:
    return int(tf.distribute.get_strategy().num_replicas_in_sync)


def replica_index() -> Any:
    context = tf.distribute.get_replica_context()
    return 0 if context is None or replica_count() == 1 else context.replica_id_in_sync_group
