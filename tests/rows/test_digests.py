"""A row's digest depends on its value, and not on how Arrow has laid it out."""

import datetime
import decimal

import numpy
import pyarrow as pa
import pytest
from compiled_pickle import _core
from hypothesis import given, settings
from hypothesis import strategies as st

pytestmark = pytest.mark.datasets

SMALL, TEXT = st.integers(0, 2), st.sampled_from(["", "a", "ab", "long enough for a buffer"])
LEAVES = [
    (pa.bool_(), st.booleans()),
    (pa.int8(), SMALL),
    (pa.uint16(), SMALL),
    (pa.float32(), SMALL),
    (pa.int64(), SMALL),
    (pa.string(), TEXT),
    (pa.large_string(), TEXT),
    (pa.binary(2), st.sampled_from([b"ab", b"ba"])),
    (pa.decimal128(5, 1), SMALL.map(decimal.Decimal)),
    (pa.decimal256(50, 1), SMALL.map(decimal.Decimal)),
    (pa.date32(), SMALL.map(lambda n: datetime.date(2000, 1, n + 1))),
    (pa.timestamp("s", "UTC"), SMALL),
]


def nested(inner):
    def ways(pair):
        kind, values = pair[0], st.none() | pair[1]
        return st.sampled_from(
            [
                (pa.list_(kind), st.lists(values, max_size=2)),
                (pa.large_list(kind), st.lists(values, max_size=2)),
                (pa.list_(kind, 2), st.lists(values, min_size=2, max_size=2)),
                (
                    pa.struct({"a": kind, "b": kind}),
                    st.fixed_dictionaries({"a": values, "b": values}),
                ),
            ]
        )

    return inner.flatmap(ways)


def digests(array):
    batch = pa.RecordBatch.from_arrays([array], ["x"])
    found = _core.digest_rows(batch.__arrow_c_array__(), b"salt", numpy.arange(len(array)))
    return [found[at : at + 16] for at in range(0, len(found), 16)]


@settings(max_examples=200)
@given(st.recursive(st.sampled_from(LEAVES), nested, max_leaves=3), st.data())
def test_equal_rows_and_no_others_have_equal_digests(column, data):
    kind, values = column[0], data.draw(st.lists(st.none() | column[1], min_size=3, max_size=12))
    found = digests(array := pa.array(values, kind))
    assert digests(array[2:]) == found[2:]
    assert [digests(pa.array([each], kind))[0] for each in values] == found
    assert len(set(found)) == len(set(map(repr, array.to_pylist())))


def test_dictionaries_and_views_count_by_their_values():
    words = ["b", None, "a", "long enough for a buffer", "b"]
    encoded = digests(pa.array(words).dictionary_encode())
    assert encoded[::-1] == digests(pa.array(words[::-1]).dictionary_encode())
    assert len(set(encoded)) == 4
    assert digests(pa.array(words, pa.string_view())) == digests(pa.array(words))


def test_other_layouts_and_positions_are_refused():
    union = pa.UnionArray.from_sparse(pa.array([0], pa.int8()), [pa.array([1])])
    with pytest.raises(TypeError, match="format"):
        digests(union)
    exported = pa.RecordBatch.from_arrays([pa.array([1])], ["x"]).__arrow_c_array__()
    with pytest.raises(IndexError):
        _core.digest_rows(exported, b"", numpy.array([1]))
