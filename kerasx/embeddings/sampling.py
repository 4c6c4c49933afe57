"""Batches that hold several samples of each of their classes."""

import random
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from kerasx.base import parsers
from kerasx.base.tensors import to_numpy
from kerasx.checks import Checks

_OWNER = "balanced_batches"


def balanced_batches(
    labels: Any,
    classes_per_batch: int,
    samples_per_class: int,
    *,
    num_batches: int | None = None,
    seed: int | None = None,
) -> NDArray[np.intp]:
    """Draws batches of so many classes with so many samples each, as `TripletLoss` needs them.

    All classes come equally often, whatever their size, and so do the samples of one class. A class
    with too few samples gives all that it has, and repeats them.

    Args:
        labels: Each sample's class, as a whole number or a string: `(samples,)` or `(samples, 1)`.
        classes_per_batch: The number of different classes in a batch.
        samples_per_class: The number of samples of each. They lie next to each other.
        num_batches: By default, just enough to hold as many samples as `labels` does.
        seed: The same seed gives the same batches. None gives new ones in each call, which follow
            `keras.utils.set_random_seed`.

    Returns:
        Indices into `labels`, `(num_batches, classes_per_batch * samples_per_class)`.

    Examples:
        >>> labels = np.array([0, 0, 0, 0, 1, 1, 1, 1])
        >>> np.sort(labels[kerasx.balanced_batches(labels, 2, 2, seed=0)]).tolist()
        [[0, 0, 1, 1], [0, 0, 1, 1]]
    """
    count, size = parsers.integer(1), parsers.optional(parsers.integer(1))
    classes_per_batch = parsers.parse(_OWNER, "classes_per_batch", classes_per_batch, count)
    samples_per_class = parsers.parse(_OWNER, "samples_per_class", samples_per_class, count)
    num_batches = parsers.parse(_OWNER, "num_batches", num_batches, size)
    seed = parsers.parse(_OWNER, "seed", seed, parsers.optional(parsers.integer(0)))
    members = _members_by_class(labels)
    if len(members) < classes_per_batch:
        raise Checks(_OWNER).error(
            f"classes_per_batch is {classes_per_batch}, but labels holds {len(members)} classes. "
            "Lower it, and raise samples_per_class to keep the batch size."
        )
    batch_size = classes_per_batch * samples_per_class
    num_batches = num_batches or -(-sum(map(len, members)) // batch_size)
    generator = np.random.default_rng(random.getrandbits(64) if seed is None else seed)
    classes = _hands(np.arange(len(members)), classes_per_batch, generator)
    samples = [_hands(x, samples_per_class, generator) for x in members]
    batches = np.empty((num_batches, batch_size), np.intp)
    for batch in batches:
        batch[:] = np.concatenate([next(samples[x]) for x in next(classes)])
    return batches


def _members_by_class(labels: Any) -> list[NDArray[np.intp]]:
    labels, error = to_numpy(labels), Checks(_OWNER).error
    if not labels.size or labels.shape[1:] not in ((), (1,)) or not labels.ndim:
        raise error(
            f"labels must hold one class per sample, (samples,); got shape {labels.shape}. Take "
            "the argmax of one-hot labels."
        )
    try:
        names, ids, sizes = np.unique(labels.ravel(), return_inverse=True, return_counts=True)
        are_classes = all(float(x).is_integer() for x in names.tolist() if isinstance(x, float))
    except TypeError:  # None or NaN among strings has no order.
        are_classes = False
    if not are_classes:
        raise error("labels must be all whole numbers or all strings. Drop unlabelled samples.")
    return np.split(np.argsort(ids, kind="stable"), np.cumsum(sizes)[:-1])


def _hands(
    items: NDArray[np.intp], size: int, generator: np.random.Generator
) -> Iterator[NDArray[np.intp]]:
    """Deals `size` items at a time from a deck, which is shuffled anew whenever it runs out.

    A hand holds an item twice only if it holds all of them.
    """
    whole_decks, rest = divmod(size, len(items))
    always, deck = np.tile(items, whole_decks), items[:0]
    while True:
        if len(deck) < rest:
            fresh = generator.permutation(items)
            # The cards that complete this hand must differ from those in it.
            fill = np.flatnonzero((fresh[:rest, None] != deck).all(axis=1))[: rest - len(deck)]
            deck = np.concatenate([deck, fresh[fill], np.delete(fresh, fill)])
        hand, deck = deck[:rest], deck[rest:]
        yield np.concatenate([always, hand])
