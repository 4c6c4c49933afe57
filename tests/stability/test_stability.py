"""Programs keep working, and saved models keep opening. `make stability` extends the records."""

import keras
import numpy as np
import pytest
from scipy.special import softmax
from sklearn import metrics
from stability import record, signatures
from support import close

import kerasx
import kerasx.testing

pytestmark = pytest.mark.each_backend

FILES = sorted(record.FOLDER.glob("*.keras"))


def test_no_public_name_or_argument_has_gone_and_all_are_listed():
    listed = signatures.read_listing(record.LISTING)
    current = signatures.signatures(kerasx, kerasx.extend, kerasx.testing)
    assert signatures.broken_promises(listed, current) == []
    assert current == listed, "run `make stability`"


@pytest.mark.parametrize(
    ("new", "faults"),
    [
        ("(a, b=1, d=0, *, c=2, e=3)", []),
        ("(a, b=1)", ["f: c is gone"]),
        ("(a, b=2, *, c=2)", ["f: b has another default"]),
        ("(a, *, b=1, c=2)", ["f: b has moved"]),
        ("(a, b=1, *, c=2, d)", ["f: d is new and required"]),
        (None, ["f: is gone"]),
    ],
)
def test_a_break_is_found(new, faults):
    current = {"f": new} if new else {}
    assert signatures.broken_promises({"f": "(a, b=1, *, c=2)"}, current) == faults


def test_only_what_the_newest_release_names_may_break():
    changelog = "# Changelog\n## 2\n- `f` lost `a`.\n- `g` is gone.\n## 1\n- `f` lost `b`."
    faults = [
        "kerasx.f: a is gone",
        "kerasx.g: is gone",
        "kerasx.f: b is gone",
        "kerasx.h: a is gone",
    ]
    assert signatures.unannounced(faults, changelog) == faults[2:]


def test_the_files_hold_every_registered_object():
    recorded = set().union(*map(record.names_in, FILES))
    assert record.registered_names() - recorded == set(), "run `make stability`"


def exact_rankings(arrays):
    """These were recorded with bins. They are exact now, which corrects them."""
    ids, logits = arrays["auroc.true"].ravel(), arrays["auroc.pred"].reshape(-1, 3)
    by_class = metrics.roc_auc_score(np.eye(3)[ids], softmax(logits.astype(float), 1), average=None)
    pair = (arrays[f"average_precision.{part}"].ravel() for part in ("true", "pred"))
    return {
        **{f"result.AUROC.auroc_{index}": value for index, value in enumerate(by_class)},
        # Keras's wrapper takes the mean of what the function returns.
        "result.auroc": by_class.mean(),
        "result.average_precision": metrics.average_precision_score(*pair),
    }


@pytest.mark.parametrize(
    "path",
    # JAX compiles each operation of each score on its own.
    [
        pytest.param(x, marks=[pytest.mark.full_matrix("jax")] * ("scorers" in x.name))
        for x in FILES
    ],
    ids=lambda path: path.name,
)
def test_a_file_loads_and_gives_its_results(path):
    arrays = dict(np.load(path.with_suffix(".npz")))
    results = record.results(keras.saving.load_model(path), arrays)
    assert set(results) == {key for key in arrays if key.startswith("result.")}
    if "result.auroc" in results:
        arrays |= exact_rankings(arrays)
    for key, value in results.items():
        close(value, arrays[key], atol=1e-5, rtol=1e-4)
