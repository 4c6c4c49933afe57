"""Counts, averaging and histograms, and the bases of losses and metrics that score classes."""
