"""Tools around `compile()` and `fit()`."""
