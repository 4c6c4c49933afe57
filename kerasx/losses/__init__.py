"""Losses: thin Keras objects over `kerasx.ops`."""
