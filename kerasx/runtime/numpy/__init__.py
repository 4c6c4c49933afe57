"""The runtime on Keras's NumPy backend, which predicts and evaluates but does not train."""
