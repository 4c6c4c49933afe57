"""Hypothesis strategies, and checks that hold any loss, metric or layer to kerasx's promises.

These checks are for losses, metrics and layers alike:

- `config`: It comes back from JSON with the same config and result.
- `file`: A saved model loads without `custom_objects`, and gives the same result.
- `jit`: The trainer, with `jit_compile` off and on, gives the eager value, and a loss's gradient.
- `unknown_sizes`: On TensorFlow, it traces with only the last axis known.
- `mixed_precision`: float16 and bfloat16 input gives the result of the same values in float32, or
  for a layer one within 5%.
- `ignored_content`: A weight of 0, a mask and an ignored label leave a position out alike, whatever
  it holds.
- `ragged`: TensorFlow's ragged input gives what a mask does.
- `data_format`: `image_data_format` is followed, and saved with the object.
- `repeated_call`: On JAX, the same eager call compiles nothing the second time.

These are for losses and metrics:

- `label_forms`: Lists, tensors, odd array layouts, ids, one-hot rows and channels first agree.
- `minus_infinity`: A logit of `-inf` at a class that is not true counts as a very low one.
- `remedies`: After each of the usual mistakes, the message names only options that the object has,
  and they work.
- `wholly_ignored`: A sample whose labels are all ignored is left out, and not scored as empty.
- `copy`: `copy.deepcopy` keeps the options and the state. So does pickling, if the class can be
  imported.
- `empty_batch`: A batch without samples gives 0.

The others each say what they are for:

- `gradient`: A loss's or layer's gradient is finite, and matches finite differences.
- `large_logits`: A loss and its gradient are finite for logits 50 and 100 apart.
- `batch_splits`: A metric's or layer's result does not depend on the batches.
- `merging`: A metric's `merge_state`, and adding its variables, give the pooled result.
- `reset`: A metric's result is 0 before any data and after a reset.

Channels first and masks are tried if the config has `channel_axis`, and ignored labels if it has
`ignore_class`. `wholly_ignored`, `ragged`, `data_format`, `copy`, `empty_batch`, `minus_infinity`,
`remedies` and `repeated_call` apply only to objects that are built on kerasx's classes.
"""

from kerasx.testing.layer_checks import LAYER_CHECKS, check_layer
from kerasx.testing.loss_checks import LOSS_CHECKS, check_loss
from kerasx.testing.metric_checks import METRIC_CHECKS, check_metric
from kerasx.testing.strategies import (
    LABEL_FORMS,
    LabelPair,
    PaddedSequences,
    images,
    label_pairs,
    masks,
    padded_sequences,
)

__all__ = [
    "LABEL_FORMS",
    "LAYER_CHECKS",
    "LOSS_CHECKS",
    "METRIC_CHECKS",
    "LabelPair",
    "PaddedSequences",
    "check_layer",
    "check_loss",
    "check_metric",
    "images",
    "label_pairs",
    "masks",
    "padded_sequences",
]
