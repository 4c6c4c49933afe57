"""Finds what a docstring lacks, and runs its example."""

import doctest
import inspect
import re

import keras
import numpy as np

import kerasx


def undocumented(function, described_in=None):
    text = inspect.getdoc(described_in or function) or ""
    bodies = "".join(re.findall(r"(?m)^(?:Args|Call arguments):\n((?:    .*\n?)+)", text))
    entries = re.findall(r"(?m)^    \**(\w+): \S", bodies)
    return [x for x in inspect.signature(function).parameters if x not in {"self", *entries}]


def example_of(value):
    names = {"keras": keras, "kerasx": kerasx, "np": np}
    text = inspect.getdoc(value)
    return doctest.DocTestParser().get_doctest(text, names, value.__name__, None, 0)


def run_example(value):
    results = doctest.DocTestRunner().run(example_of(value))
    assert results.attempted
    assert not results.failed
