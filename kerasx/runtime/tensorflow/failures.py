from collections.abc import Sequence
from typing import Any

import tensorflow as tf

from kerasx.runtime import deferred
from kerasx.runtime.backend import Tensor
from kerasx.runtime.findings import Finding, raise_first_failure
from kerasx.runtime.tensorflow.execution import is_fused


def may_be_deferred() -> bool:
    return True


def _assertion(finding: Finding) -> Any:
    text = finding.message
    if finding.value is not None:
        text = tf.strings.format(text, [finding.value] * text.count("{}"))
    return tf.raw_ops.Assert(condition=finding.passed, data=[text])


def _first_failure_asserts(findings: Sequence[Finding]) -> Tensor:
    earlier: list[Any] = []
    for finding in findings:
        with tf.control_dependencies(earlier):
            earlier = [_assertion(finding)]
    with tf.control_dependencies(earlier):
        return tf.constant(False)


def enforce(
    findings: Sequence[Finding], guarded: Sequence[Tensor]
) -> tuple[Sequence[Tensor], Tensor | None]:
    if tf.executing_eagerly():
        raise_first_failure(findings)
        return guarded, None
    passed = tf.reduce_all([finding.passed for finding in findings])
    if is_fused():
        deferred.leave(deferred.first_failure(findings))
        return [tf.where(passed, x, tf.stop_gradient(x)) for x in guarded], passed
    asserted = tf.cond(passed, lambda: tf.constant(True), lambda: _first_failure_asserts(findings))
    with tf.control_dependencies([asserted]):
        # Its value still counts: XLA drops the assertions if it compiles this graph later.
        return [tf.identity(x) for x in guarded], asserted
