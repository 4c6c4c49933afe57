"""Weights and metric state as arrays that can travel between machines."""
