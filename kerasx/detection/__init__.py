"""Spot detection on a grid of cells, and the matching of points."""
