"""Keeps torch's autocast from changing dtypes halfway through attention."""

from kerasx.backend import Function, per_backend


@per_backend
def autocast_once(function: Function) -> Function:
    """Gives `function` its queries, keys and values in autocast's dtype, and turns autocast off.

    Autocast would also round biases and logits, and so make infinity of what hides a key.
    """
    return function
