"""Extends the records that test_stability.py holds kerasx to. It changes no recorded model."""

import json
import zipfile
from pathlib import Path

import keras
import numpy as np
from stability.signatures import extend_listing

import kerasx
import kerasx.testing

FOLDER = Path(__file__).parent
LISTING = FOLDER / "signatures.txt"


def registered_names():
    return {name for name in keras.saving.get_custom_objects() if name.startswith("kerasx>")}


def names_in(path):
    with zipfile.ZipFile(path) as archive:
        text = json.dumps(json.loads(archive.read("config.json")))
    return {name for name in registered_names() if f'"{name}"' in text}


def results(model, arrays):
    """What a loaded model gives on the recorded arrays, by name."""
    compiled = keras.saving.deserialize_keras_object(model.get_compile_config() or {})
    scorers = {**(compiled.get("loss") or {}), **(compiled.get("metrics") or {})}
    if scorers:
        found = {key: x(arrays[f"{key}.true"], arrays[f"{key}.pred"]) for key, x in scorers.items()}
    elif isinstance(model, kerasx.GAN):
        found = {"samples": model(arrays["latents"]), "state": model.optimizer.variables}
    else:
        found = model({name: arrays[name] for name in model.input})
    return {
        ".".join(map(str, ("result", *path))): keras.ops.convert_to_numpy(value)
        for path, value in keras.tree.flatten_with_path(found)
    }


def _is_new(subject, missing):
    text = json.dumps(keras.saving.serialize_keras_object(subject))
    return any(f'"{name}"' in text for name in missing)


def _scorers(missing):
    """A model with an output for each loss and metric, and for each function."""
    from examples_by_class import EXAMPLES, SPOTS

    ready = ("combined_bce_rmse", "combined_dice_rmse", "combined_f1_rmse")
    entries = {name: (getattr(kerasx, name), SPOTS) for name in ready}
    for name, (options, batch) in EXAMPLES.items():
        if name == "WholeSetScore":
            options = {"function": kerasx.mean_absolute_error}  # The file must need only kerasx.
        entries[name] = (subject := getattr(kerasx, name)(**options), batch)
        if isinstance(subject, keras.Metric):
            function = getattr(kerasx, subject.name)
            entries[subject.name] = (keras.metrics.MeanMetricWrapper(function, **options), batch)
    entries = {key: x for key, x in entries.items() if _is_new(x[0], missing)}
    if not entries:
        return None, {}
    inputs, arrays = keras.Input((1,)), {}
    model = keras.Model(inputs, {key: keras.layers.Identity(name=key)(inputs) for key in entries})
    for key, (_, batch) in entries.items():
        arrays[f"{key}.true"], arrays[f"{key}.pred"] = batch
    loss, metrics = (
        {key: subject for key, (subject, _) in entries.items() if isinstance(subject, kind)}
        for kind in (keras.Loss, keras.Metric)
    )
    model.compile("sgd", loss, metrics=metrics)
    model.optimizer.build([])
    return model, arrays


def _layers(missing):
    from examples_by_class import LAYER_EXAMPLES

    inputs, outputs, arrays = {}, {}, {}
    for name, (options, examples, _) in LAYER_EXAMPLES.items():
        if f"kerasx>{name}" in missing:
            own = {f"{name}_{index}": x for index, x in enumerate(examples)}
            for key, x in own.items():
                dtype = "float32" if x.dtype.kind == "f" else "int32"
                inputs[key] = keras.Input(x.shape[1:], dtype=dtype, name=key)
            layer = getattr(kerasx, name)(**options)
            outputs[name] = layer(*map(inputs.get, own))
            if name == "SpanHead":  # In a model, decoding is a registered layer too.
                outputs["spans"], outputs["span_scores"] = layer.decode(outputs[name], 3)
            arrays |= own
    if not outputs:
        return None, {}
    model = keras.Model(inputs, outputs)
    for weight in model.trainable_weights:
        weight.assign(np.random.normal(scale=0.5, size=weight.shape))
    return model, arrays


def _gan(missing):
    if "kerasx>GAN" not in missing:
        return None, {}
    gan, latents = kerasx.GAN(keras.layers.Dense(3), keras.layers.Dense(1), 2), np.eye(2)
    gan.compile()
    gan.train_on_batch(np.ones((2, 3)))
    return gan, {"latents": latents.astype("float32")}


def record_new_objects():
    keras.utils.set_random_seed(0)
    recorded = list(FOLDER.glob("*.keras"))
    missing = registered_names().difference(*map(names_in, recorded))
    for make in (_scorers, _layers, _gan):
        model, arrays = make(missing)
        if model is not None:
            path = FOLDER / f"{len(recorded) + 1:02}{make.__name__}.keras"
            model.save(path)
            _compress(path)
            expected = results(model, arrays)
            np.savez_compressed(path.with_suffix(".npz"), **arrays, **expected)
            recorded.append(path)


def _compress(path):
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)


if __name__ == "__main__":
    extend_listing(LISTING, kerasx, kerasx.extend, kerasx.testing)
    record_new_objects()
