"""What `dist_check.py` runs in each new environment: train, save and reload a model."""

import importlib.util
import sys
import time
from pathlib import Path

import keras
import numpy as np

start = time.perf_counter()
import kerasx  # noqa: E402 (it is timed)

milliseconds = 1000 * (time.perf_counter() - start)

installed = [name for name in ("jax", "tensorflow", "torch") if importlib.util.find_spec(name)]
assert installed == [keras.config.backend()], installed
assert Path(kerasx.__file__).is_relative_to(sys.prefix), kerasx.__file__
assert Path(kerasx.__file__).with_name("py.typed").exists()

keras.utils.set_random_seed(0)
x = np.random.default_rng(0).normal(size=(32, 6, 4))
y = (x[..., 0] > 0).astype(int)
inputs = keras.Input((None, 4))
attended = kerasx.SelfAttention(2, 2, position_bias=kerasx.RelativePositionBias(2))(inputs)
states = keras.layers.Masking()(inputs + attended)
model = keras.Model(inputs, kerasx.TokenClassificationHead(2)(states))
model.compile(
    keras.optimizers.Adam(0.1),
    kerasx.DiceLoss(from_logits=True) + kerasx.FocalLoss(from_logits=True),
    metrics=[kerasx.DiceScore(), kerasx.AUROC(from_logits=True)],
)
model.fit(x, y, epochs=30, verbose=0)
model.save("model.keras")
before, after = (
    each.evaluate(x, y, verbose=0, return_dict=True)
    for each in (model, keras.saving.load_model("model.keras"))
)
assert before == after, (before, after)
assert after["dice_score"] > 0.9, after
print(f"Trained, saved and reloaded. Importing kerasx after Keras took {milliseconds:.0f} ms.")
