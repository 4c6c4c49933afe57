import keras
import numpy as np
import pytest
from keras import layers, ops
from support import BACKEND, array, close

import kerasx
from kerasx import Objective, TensorSpec
from kerasx.testing.common import mixed_policy, through_file

pytestmark = pytest.mark.each_backend

random = np.random.default_rng(0)
X = random.normal(size=(10, 3)).astype("float32")
Y = (X[:, 0] > 0).astype("int64")
ONES = np.ones((1, 1), "float32")


def scalar_layer(**options):
    return layers.Dense(1, use_bias=False, kernel_initializer="ones", **options)


class Game(kerasx.MultiOptimizerModel):
    def __init__(self, g=None, d=None):
        super().__init__()
        self.g, self.d = g or scalar_layer(), d or scalar_layer()

    def input_specs(self):
        return {"z": TensorSpec((1,)), "real": TensorSpec((1,))}

    def objectives(self):
        return {"d": Objective(self.d_loss, self.d), "g": Objective(self.g_loss, [self.g])}

    def default_optimizers(self):
        return {"d": keras.optimizers.SGD(0.1), "g": keras.optimizers.SGD(0.1)}

    def d_loss(self, batch, training):
        fake, real = self.d(self.g(batch["z"])), self.d(batch["real"])
        return {"fake": ops.mean(fake), "real": -ops.mean(real)}

    def g_loss(self, batch, training):
        return -ops.mean(self.d(self.g(batch["z"])))


def weights_of(game):
    return [array(layer.kernel).item() for layer in (game.d, game.g)]


@pytest.mark.parametrize("jit", [False, True])
def test_objectives_step_in_order_and_move_only_their_own(jit):
    game = Game()
    game.compile(jit_compile=jit)
    batch = {"z": ONES, "real": 2 * ONES}
    logs = game.fit(batch, validation_data=(ONES, 2 * ONES), verbose=0).history
    close(weights_of(game), [1.1, 1.11])
    expected = {"loss": -2.1, "d_loss": -1, "fake": 1, "real": -2, "g_loss": -1.1}
    after = {"loss": -2.2, "d_loss": -0.979, "fake": 1.221, "real": -2.2, "g_loss": -1.221}
    expected |= {f"val_{name}": value for name, value in after.items()}
    assert {name: values[0] for name, values in logs.items()} == pytest.approx(expected, rel=1e-5)
    assert game.input_names == ["z", "real"]


def test_regularisation_counts_for_each_call_and_for_the_owner_of_the_weights():
    penalty = keras.regularizers.L2(0.5)
    game = Game(
        scalar_layer(kernel_regularizer=penalty), scalar_layer(activity_regularizer=penalty)
    )
    game.compile()
    logs = game.train_on_batch([ONES, 2 * ONES], return_dict=True)
    # d minimises -d + (d^2 + 4 d^2) / 2. Then g minimises -d g + (d g)^2 / 2 + g^2 / 2.
    close([logs["d_loss"], logs["g_loss"]], [1.5, -0.6 + 0.18 + 0.5])
    close(weights_of(game), [0.6, 1 - 0.1 * (-0.6 + 0.36 + 1)])


def test_layers_and_terms_of_one_mode():
    def g_loss(self, batch, training):
        if training:
            return {"own": ops.mean(self.g(batch["z"]))}
        return {"seen": ops.mean(self.d(batch["z"]))}

    game = game_with(g_loss=g_loss, d_loss=lambda self, batch, _: ops.mean(self.d(batch["z"])))
    game.compile()
    logs = game.fit(ONES, ONES, validation_data=(ONES, ONES), verbose=0).history
    close(weights_of(game), [0.9, 0.9])
    close([logs["own"], logs["val_seen"]], [[1], [0.9]])
    assert not {"seen", "val_own"} & set(logs)


def test_a_refused_batch_costs_no_weights():
    game = Game()
    game.compile()
    game.fit(ONES, 2 * ONES, verbose=0)
    for run in (game.fit, game.evaluate):
        with pytest.raises(Exception, match=r"z has shape \(1, 3\)|axis 1 of z has size 3"):
            run(X[:1], ONES, verbose=0)
        close(weights_of(game), [1.1, 1.11])
    game.fit(ONES, 2 * ONES, verbose=0)
    close(weights_of(game)[0], 1.189)


def test_a_frozen_objective_is_logged_and_stays():
    game = Game(g=scalar_layer(trainable=False))
    game.compile()
    close(game.train_on_batch([ONES, 2 * ONES], return_dict=True)["g_loss"], -1.1)
    close(weights_of(game), [1.1, 1])


def test_loss_scaling_skips_an_overflow_and_then_takes_the_true_step():
    with mixed_policy("float16"):
        game = Game()
        game.compile()
    game.train_on_batch([ONES, 2 * ONES])
    close(weights_of(game), [1, 1.1], atol=1e-3)  # 2 x 32768 is too much for float16
    assert [float(x.dynamic_scale.numpy()) for x in game.optimizers.values()] == [2**14, 2**15]
    game.train_on_batch([ONES, 2 * ONES])
    close(weights_of(game)[0], 1.09, atol=1e-3)


class Classifier(kerasx.MultiOptimizerModel):
    def __init__(self, body):
        super().__init__()
        self.body, self.unused = body, layers.Dense(1)
        self.f1 = kerasx.F1Score(from_logits=True, name="inside")

    def input_specs(self):
        return {"x": TensorSpec((3,)), "y": TensorSpec((), "int32")}

    def objectives(self):
        return {"default": Objective(self.crossentropy, self.body.trainable_variables)}

    def call(self, x):
        return self.body(x)

    def crossentropy(self, batch, training):
        logits = self(batch["x"], training=training)
        self.f1.update_state(batch["y"], logits)
        return kerasx.weighted_categorical_crossentropy(batch["y"], logits, from_logits=True)


@pytest.mark.full_matrix
def test_one_objective_trains_as_keras_does():
    def body():
        keras.utils.set_random_seed(0)
        parts = [layers.BatchNormalization(momentum=0.5), layers.Dropout(0.3, seed=1)]
        return keras.Sequential([*parts, layers.Dense(2, kernel_regularizer="l2")])

    ours, plain = Classifier(body()), body()
    plain.build(X.shape)
    ours.compile(keras.optimizers.Adam(0.1), metrics=[kerasx.Recall(from_logits=True)])
    ours.body.set_weights(plain.get_weights())
    metrics = [kerasx.F1Score(from_logits=True, name="inside"), kerasx.Recall(from_logits=True)]
    loss = keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    plain.compile(keras.optimizers.Adam(0.1), loss, metrics=metrics)
    options = {"batch_size": 6, "epochs": 2, "shuffle": False, "verbose": 0}
    logs, expected = (m.fit(X, Y, validation_data=(X, Y), **options).history for m in (ours, plain))
    for key in ("loss", "inside", "val_loss", "val_inside", "val_recall"):
        close(logs[key], expected[key])
    for actual, wanted in zip(ours.body.get_weights(), plain.get_weights(), strict=True):
        close(actual, wanted, atol=1e-5)


def small_gan():
    generator = keras.Sequential([layers.Dense(3, use_bias=False), layers.BatchNormalization()])
    return kerasx.GAN(
        generator, keras.Sequential([layers.Dropout(0.2, seed=1), layers.Dense(1)]), 2
    )


def test_a_gan_resumes_from_a_file_as_if_never_stopped():
    gan = small_gan()
    gan.compile({"generator": keras.optimizers.SGD(0.1, momentum=0.9)})
    gan.train_on_batch(X)
    state = [*gan.weights, gan.seed_generator.state, *gan.optimizer.variables]
    before = [x.numpy().tolist() for x in state]
    gan.evaluate(X, verbose=0)
    assert [x.numpy().tolist() for x in state] == before
    loaded = through_file(gan)
    assert [type(x).__name__ for x in loaded.optimizers.values()] == ["Adam", "SGD"]
    assert int(loaded.optimizer.iterations.numpy()) == 1
    for model in (loaded, gan):
        model.train_on_batch(X)
    for actual, expected in zip(loaded.get_weights(), gan.get_weights(), strict=True):
        close(actual, expected)
    assert all(x.numpy().tolist() != old for x, old in zip(state[:5], before, strict=False))
    assert gan.predict_on_batch(X[:, :2]).shape == (10, 3)


def test_the_losses_of_a_gan():
    generator = layers.Dense(1, kernel_initializer="zeros", bias_initializer="ones")
    gan = kerasx.GAN(generator, scalar_layer(), 2)
    gan.compile()
    logs = gan.test_on_batch(2 * ONES, return_dict=True)
    real, fake = 1 / (1 + np.exp([-2, -1]))
    close([logs["discriminator_loss"], logs["generator_loss"]], -np.log([real * (1 - fake), fake]))


def game_with(**methods):
    return type("Game", (Game,), methods)()


def trained_on(*batch):
    game = Game()
    game.compile(run_eagerly=BACKEND == "tensorflow")
    game.train_on_batch(*batch)


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: Game().compile("adam"), r"each of the objectives \['d', 'g'\]"),
        (lambda: Game().compile(dict.fromkeys("dg", keras.optimizers.SGD())), "cannot share"),
        (lambda: game_with(g_loss=lambda *a: a[1]["z"]).compile(), "scalar"),
        (lambda: game_with(g_loss=Game.d_loss).compile(), "two results are named 'fake'"),
        (lambda: game_with(input_specs=lambda _: {"z": (1,)}).compile(), "TensorSpec"),
        (lambda: trained_on({"z": X, "other": X}), r"z has shape.*\n.*real is missing\n.*other"),
        (lambda: trained_on([ONES, ONES.astype("uint8")]), "real has dtype"),
        (lambda: trained_on([ONES, ONES[None]]), "one batch axis"),
        (lambda: trained_on([ONES] * 3), "got 3 inputs"),
        (lambda: trained_on(ONES, ONES, ONES[0]), "sample_weight is not in the specs"),
        (lambda: kerasx.GAN(scalar_layer(), scalar_layer(activation="sigmoid"), 1), "logits"),
    ],
)
def test_bad_use(mistake, message):
    with pytest.raises((TypeError, ValueError), match=message):
        mistake()


def test_a_callback_changes_every_learning_rate_by_one_factor():
    gan = kerasx.GAN(keras.layers.Dense(1), keras.layers.Dense(1), 1)
    gan.compile(
        {"discriminator": keras.optimizers.SGD(0.1), "generator": keras.optimizers.SGD(0.4)}
    )
    for rate in 0.0, 0.04:
        gan.optimizer.learning_rate = rate
    halve = keras.callbacks.ReduceLROnPlateau("loss", 0.5, patience=1, min_delta=1e9)
    gan.fit(np.ones((2, 1)), epochs=2, callbacks=[halve], verbose=0)
    close([array(x.learning_rate) for x in gan.optimizers.values()], [0.02, 0.08])
    with pytest.raises(ValueError, match=r"model.optimizers\[name\]"):
        gan.optimizer.learning_rate = keras.optimizers.schedules.CosineDecay(0.1, 10)


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(keras.optimizers, "MultiOptimizer"), reason="Keras is too old")
def test_a_gan_swaps_in_its_averaged_weights():
    gan = kerasx.GAN(keras.layers.Dense(1, use_bias=False), keras.layers.Dense(1), 1)
    averaging = keras.optimizers.SGD(1.0, use_ema=True, ema_momentum=0.5)
    gan.compile({"generator": averaging})
    steps, epochs = [], []
    watch = keras.callbacks.LambdaCallback()
    watch.on_train_batch_end = lambda *_, **__: steps.append(
        watch.model.generator.kernel.numpy().item()
    )
    watch.on_epoch_end = lambda *_, **__: epochs.append(watch.model.generator.kernel.numpy().item())
    swap = keras.callbacks.SwapEMAWeights(swap_on_epoch=True)
    gan.fit(np.ones((4, 1)), batch_size=2, callbacks=[swap, watch], verbose=0)
    assert steps[0] != steps[1]
    close(epochs, [np.mean(steps)])
