"""What holds without Flower. The tests that need it are in tests/flower."""

import importlib
import sys

import pytest


def test_the_error_names_the_extra(monkeypatch):
    for name in ("flwr", "flwr.app"):
        monkeypatch.setitem(sys.modules, name, None)
    monkeypatch.delitem(sys.modules, "kerasx.flower", raising=False)
    with pytest.raises(ModuleNotFoundError, match=r"pip install 'kerasx\[flower\]'"):
        importlib.import_module("kerasx.flower")
