"""Imports tensorflow-addons, which needs Keras 2. `make addons` installs both."""

import os
import sys
import warnings


def import_addons():
    """Returns the package, and the Keras that it runs on."""
    os.environ["TF_USE_LEGACY_KERAS"] = "1"
    import tensorflow as tf
    import tf_keras

    tf.keras = tf_keras
    sys.modules["keras.src.engine"] = tf_keras.src.engine
    with warnings.catch_warnings(action="ignore"):
        import tensorflow_addons

    return tensorflow_addons, tf_keras
