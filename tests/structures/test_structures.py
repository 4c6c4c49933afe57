import collections
import dataclasses
import re

import keras
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from keras import ops

import kerasx
from kerasx import TensorSpec

Pair = collections.namedtuple("Pair", "left right")
TENSOR = ops.ones((2, 3))


@dataclasses.dataclass(frozen=True)
class Record:
    image: object
    notes: object = None


def structures(leaves):
    return st.recursive(
        leaves,
        lambda inner: (
            st.lists(inner, max_size=3)
            | st.tuples(inner, inner)
            | st.dictionaries(st.sampled_from("ab"), inner)
            | st.builds(Pair, inner, inner)
            | st.builds(Record, inner, inner)
        ),
        max_leaves=6,
    )


def replaced(x, old, new):
    """An independent walk."""
    if isinstance(x, Record):
        return Record(replaced(x.image, old, new), replaced(x.notes, old, new))
    if isinstance(x, dict):
        return {key: replaced(value, old, new) for key, value in x.items()}
    if isinstance(x, list | tuple):
        items = [replaced(item, old, new) for item in x]
        return Pair(*items) if isinstance(x, Pair) else type(x)(items)
    return new if x is old else x


@given(structures(st.sampled_from([..., "text", None, 3])))
def test_tensors_come_out_and_go_back(template):
    structure, count = replaced(template, ..., TENSOR), repr(template).count("Ellipsis")
    tensors, layout = kerasx.flatten_tensors(structure)
    assert len(tensors) == count
    assert kerasx.has_tensors(structure) == (count > 0)
    assert not kerasx.has_tensors(kerasx.to_numpy(structure))
    assert layout.pack([...] * count) == template
    kerasx.check_structure(structure, kerasx.infer_spec(structure))
    with pytest.raises(ValueError, match=f"holds {count} tensors"):
        layout.pack([*tensors, TENSOR])


def test_packing_keeps_the_order():
    tensors, layout = kerasx.flatten_tensors({"b": Record(TENSOR + 1, TENSOR + 2), "a": TENSOR})
    packed = layout.pack([float(x[0, 0]) for x in tensors])
    assert packed == {"b": Record(2, 3), "a": 1}
    assert not keras.tree.is_nested(Record(1))


def test_specs_of_every_kind_of_leaf():
    leaves = [TENSOR, np.zeros(2, "uint8"), 1, 0.5, True, "a", np.array(["a", "b"]), None]
    shapes = [(2, 3), (2,), (), (), (), (), (2,), ()]
    dtypes = ["float32", "uint8", "int32", "float32", "bool", "string", "string", None]
    assert kerasx.infer_spec(Record(leaves)).image == list(map(TensorSpec, shapes, dtypes))
    with pytest.raises(TypeError, match=r"image\[1\] is a set"):
        kerasx.infer_spec(Record([0, {1}]))


def test_one_error_lists_every_mismatch():
    specs = {
        "a": Record(TensorSpec((None, 3)), TensorSpec((), "int64")),
        "b": [TensorSpec((2,))] * 2,
    }
    good = {"a": Record(np.zeros((4, 5, 2, 3), "float32"), 7), "b": (TENSOR[:, :2], TENSOR[0, :2])}
    kerasx.check_structure({**good, "c": 1}, specs, allow_extra_fields=True)
    with pytest.raises(ValueError, match="does not match") as caught:
        kerasx.check_structure({"a": Record(np.zeros(3), [1]), "b": [TENSOR], "c": 1}, specs)
    assert str(caught.value).split("\n- ")[1:] == [
        "a.image has dtype float64, not float32",
        "a.image has shape (3,), which does not end in (None, 3)",
        "a.notes is a container, not a leaf",
        "b[0] has shape (2, 3), which does not end in (2,)",
        "b[1] is missing",
        "c is not in the specs",
    ]


def test_conversion():
    given = Pair(Record(np.arange(3.0)[::-1], "text"), [TENSOR, 2, np.uint8([7]), None])
    result = kerasx.to_tensors(given, device="cpu:0")
    assert result.right[0] is TENSOR
    specs = kerasx.infer_spec(result)
    assert specs.left == Record(TensorSpec((3,)), TensorSpec((), "string"))
    assert [spec.dtype for spec in specs.right] == ["float32", "int32", "uint8", None]
    assert kerasx.to_numpy(result).left.image.tolist() == [2, 1, 0]
    by_specs = kerasx.to_tensors({"x": [[1.0, 2.0]]}, {"x": TensorSpec((2,), "int64")})
    assert kerasx.to_numpy(by_specs)["x"].tolist() == [[1, 2]]


@pytest.mark.parametrize(
    ("value", "dtype", "message"),
    [
        (1.5, "int32", "x holds 1.5"),
        (np.nan, "int32", "x holds nan"),
        (np.int8(-1), "uint8", "x holds -1"),
        (2**40, "int32", f"x holds {2**40}"),
        (2**70, "int64", f"x holds {2**70}"),
        (2**24 + 1, "float32", "x holds 16777217"),
        (1e300, "float32", "x holds 1e+300"),
        (2, "bool", "x holds 2"),
        ([[1], [1, 2]], "int32", "x is not rectangular"),
        ("1", "int32", "x has dtype string"),
        (TENSOR, "int32", "x has dtype float32"),
    ],
)
def test_a_lossy_conversion_is_an_error(value, dtype, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        kerasx.to_tensors({"x": value}, {"x": TensorSpec((), dtype)})


def test_conversion_names_missing_and_extra_fields():
    with pytest.raises(ValueError, match="x is missing\n- y is not in the specs"):
        kerasx.to_tensors({"y": 1}, {"x": TensorSpec()})


def test_a_shape_is_no_spec():
    with pytest.raises(TypeError, match="is 3, not a TensorSpec"):
        kerasx.check_structure({"x": np.zeros(3)}, {"x": 3})
