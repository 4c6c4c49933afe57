"""One of two torch processes, with data of its own. See test_torch_workers.py."""

import json
import sys
from pathlib import Path

import keras
import numpy as np

import kerasx

random = np.random.default_rng(0)
X, TOKENS = (
    random.normal(size=(2, 4, 2)).astype("float32"),
    random.normal(size=(2, 6, 4)).astype("float32"),
)
MASKS = np.zeros((2, 2, 6, 6, 1), "float32")
MASKS[0, :, 1, 1] = MASKS[1, 0, 1, 3] = MASKS[1, 1, 5, 1] = 1


class Shrink(kerasx.MultiOptimizerModel):
    def __init__(self):
        super().__init__()
        self.line = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        self.levels = kerasx.FakeQuantization(24, affine=True)

    def input_specs(self):
        return {"x": kerasx.TensorSpec((2,))}

    def objectives(self):
        return {"default": kerasx.Objective(self.size, self.line)}

    def size(self, batch, training):
        return keras.ops.mean(self.line(self.levels(batch["x"], training=training)) ** 2)


def listed(model):
    return [x.tolist() for x in model.get_weights()]


def data_parallel(x):
    shrink, gan = Shrink(), kerasx.GAN(keras.layers.Dense(2), keras.layers.Dense(1), 2)
    plain = keras.Sequential([keras.Input((2,)), kerasx.FakeQuantization(), keras.layers.Dense(1)])
    shrink.compile(keras.optimizers.SGD(0.25))
    gan.compile()
    plain.compile("sgd", "mse")
    shrink.fit(x, verbose=0)
    gan.fit(x, epochs=2, verbose=0)
    plain.fit(x, x[:, :1], verbose=0)
    return {"shrink": listed(shrink), "gan": listed(gan), "plain": listed(plain)}


def attention_and_surfaces():
    keras.utils.set_random_seed(0)
    x = inputs = keras.Input(TOKENS.shape[1:])
    for bias in None, kerasx.ALiBiBias(2), kerasx.RelativePositionBias(2):
        x = kerasx.SelfAttention(2, 4, causal=True, position_bias=bias)(x)
    attention = keras.Model(inputs, x)
    attention.compile("sgd", "mse")
    surfaces = keras.Sequential([keras.Input(MASKS.shape[2:]), keras.layers.Identity()])
    surfaces.compile(loss=kerasx.DiceLoss(), metrics=[kerasx.HausdorffDistance()])
    losses = attention.fit(TOKENS, TOKENS, epochs=2, shuffle=False, verbose=0).history["loss"]
    return {"losses": losses, "distance": surfaces.evaluate(*MASKS, verbose=0)[1]}


if __name__ == "__main__":
    import torch.distributed

    index = int(sys.argv[1])
    store = Path("store").absolute().as_uri()
    torch.distributed.init_process_group("gloo", store, rank=index, world_size=2)
    results = data_parallel(X[index])
    mesh = keras.distribution.DeviceMesh(
        (1, 2), ["batch", "model"], keras.distribution.list_devices("cpu")
    )
    layouts = keras.distribution.LayoutMap(mesh)
    layouts[".*(query|key|value)/kernel"] = (None, "model", None)
    parallel = keras.distribution.ModelParallel(
        layout_map=layouts, batch_dim_name="batch", auto_shard_dataset=False
    )
    with parallel.scope():
        results |= attention_and_surfaces()
    Path(sys.argv[2]).write_text(json.dumps(results))
    torch.distributed.destroy_process_group()
