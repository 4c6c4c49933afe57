"""Keras layers, one family a file."""
