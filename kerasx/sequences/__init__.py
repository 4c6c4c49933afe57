"""Attention, position biases, pooling and classification heads."""
