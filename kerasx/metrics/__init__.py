"""Metrics: thin Keras objects over `kerasx.ops`."""
