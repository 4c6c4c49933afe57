"""Errors, R², correlations and ranks of real numbers; quantiles and ordered grades."""
