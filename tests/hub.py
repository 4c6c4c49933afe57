"""Pretrained models from huggingface.co, for the tests that compare with them."""

import httpx2
import pytest

# A refusal or a wrong name is an answer of the hub, and fails the test.
_NO_ANSWER = (ConnectionError, httpx2.NetworkError, httpx2.ProxyError, httpx2.TimeoutException)


def pretrained(loader_class, name, **options):
    """`loader_class.from_pretrained(name, **options)`, or a skip if the hub can't be reached."""
    try:
        return loader_class.from_pretrained(name, **options)
    except Exception as error:
        cause = error
        while cause is not None:
            if isinstance(cause, _NO_ANSWER):
                pytest.skip(f"The hub can't be reached to load {name}: {cause}")
            cause = cause.__cause__
        raise
