"""Reads `y_true` and `y_pred` in every label form, for all class-wise losses and metrics."""
