"""Writes a layer's options that are layers or functions into its config, and reads them back.

Only while it saves or loads a file does Keras know that two configs name the same object. So for
`Model.from_config` and `clone_model`, a shared layer's config also lists the layers that hold it.
"""

import weakref
from typing import Any, NamedTuple

import keras

_HOLDERS = "kerasx_shared_by"


class _Rebuilt(NamedTuple):
    layer: weakref.ref[keras.Layer]
    waiting: set[str]  # the names of the holders that have yet to be rebuilt


_holders: weakref.WeakKeyDictionary[keras.Layer, tuple[str, ...]] = weakref.WeakKeyDictionary()
_rebuilt: dict[tuple[str, ...], _Rebuilt] = {}


def note_holder(value: Any, holder: str) -> None:
    if isinstance(value, keras.Layer) and holder not in _holders.get(value, ()):
        _holders[value] = (*_holders.get(value, ()), holder)


def serialized(value: Any) -> Any:
    if not callable(value):
        return value
    # Keras marks an object as shared only on its second serialization. It then marks the first
    # config too, but that may have been copied already. Serializing twice marks every object.
    keras.saving.serialize_keras_object(value)
    config = keras.saving.serialize_keras_object(value)
    holders = _holders.get(value, ()) if isinstance(value, keras.Layer) else ()
    if len(holders) > 1 and "shared_object_id" not in config:
        config[_HOLDERS] = list(holders)
    return config


def deserialized(value: Any, holder: str | None) -> Any:
    if not (isinstance(value, dict) and "class_name" in value):
        return value
    if holder is None or _HOLDERS not in value:
        return keras.saving.deserialize_keras_object(value)
    key = (value["config"]["name"], *value[_HOLDERS])
    earlier = _rebuilt.get(key)
    # A holder that comes a second time belongs to another copy of the model.
    layer = earlier.layer() if earlier and holder in earlier.waiting else None
    if layer is None:
        layer = keras.saving.deserialize_keras_object(value)
        _rebuilt[key] = _Rebuilt(weakref.ref(layer), set(value[_HOLDERS]))
        _holders[layer] = tuple(value[_HOLDERS])
    _rebuilt[key].waiting.discard(holder)
    return layer
