"""Losses and metrics that need the shape of a mask: boundaries, surfaces and instances."""
