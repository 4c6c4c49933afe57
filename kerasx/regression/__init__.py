"""Losses for quantiles and for ordered grades."""
