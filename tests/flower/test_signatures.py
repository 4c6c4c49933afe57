"""As tests/stability, for `kerasx.flower`. Run as a script, it extends the listing."""

from pathlib import Path

import pytest
from docstring_checks import run_example, undocumented
from stability import signatures

import kerasx.flower

LISTING = Path(__file__).with_name("signatures.txt")


def test_no_public_name_or_argument_has_gone_and_all_are_listed():
    listed, current = signatures.read_listing(LISTING), signatures.signatures(kerasx.flower)
    assert signatures.broken_promises(listed, current) == []
    assert current == listed, "run `make stability`"


if __name__ == "__main__":
    signatures.extend_listing(LISTING, kerasx.flower)


@pytest.mark.parametrize("name", kerasx.flower.__all__)
def test_the_docstring_lists_every_argument_and_its_example_runs(name):
    assert undocumented(getattr(kerasx.flower, name)) == []
    run_example(getattr(kerasx.flower, name))
