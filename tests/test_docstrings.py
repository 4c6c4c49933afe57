"""Every public docstring lists each argument, gives shapes, and has an example that runs."""

import inspect

import keras
import pytest
from docstring_checks import example_of, run_example, undocumented
from stability.signatures import own_members

import kerasx
import kerasx.testing

PUBLIC = {
    f"{module.__name__}.{name}": value
    for module in (kerasx, kerasx.extend, kerasx.testing)
    for name in module.__all__
    if callable(value := getattr(module, name))
}
# As in Keras, a layer's class describes the arguments of its `call`.
METHODS = {
    f"{path}.{name}": (method, cls if name == "call" else method)
    for path, cls in PUBLIC.items()
    if inspect.isclass(cls)
    for name in own_members(cls)
    if inspect.isroutine(method := getattr(cls, name))
}


def test_every_argument_has_an_entry():
    missing = {path: undocumented(value) for path, value in PUBLIC.items()}
    missing |= {path: undocumented(*pair) for path, pair in METHODS.items()}
    assert {path: names for path, names in missing.items() if names} == {}


def test_an_option_without_a_doc_is_found():
    class Undescribed(kerasx.DiceLoss):
        smooth: float = kerasx.extend.option(1.0)
        power: float = kerasx.extend.option(1.0)

    assert undocumented(Undescribed) == ["power"]


def test_losses_metrics_and_layers_say_what_goes_in_and_comes_out():
    for name in set(kerasx.__all__) - {"MultiOptimizerModel"}:  # Its subclasses define the call.
        cls = getattr(kerasx, name)
        if inspect.isclass(cls) and issubclass(cls, keras.Loss | keras.Metric | keras.Layer):
            assert "\nCall arguments:\n" in inspect.getdoc(cls), name
            assert "\nReturns:\n" in inspect.getdoc(cls), name


# A loss's or metric's function shows the example of its class.
EXAMPLES = {
    tuple(x.source for x in example_of(PUBLIC[path]).examples): path for path in reversed(PUBLIC)
}


@pytest.mark.parametrize("path", sorted(EXAMPLES.values()))
def test_example(path):
    run_example(PUBLIC[path])
