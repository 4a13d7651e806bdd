"""Random object graphs, with sharing and cycles."""

import copy
import pickle

import numpy as np
import torch
from compiled_pickle import explain, fingerprint
from hypothesis import given, settings
from hypothesis import strategies as st
from pairs import Plain

ATOMS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(), st.binary())
KEYS = st.recursive(
    st.one_of(st.integers(), st.text(max_size=3)),
    lambda inner: st.tuples(inner, inner) | st.frozensets(inner, max_size=3),
    max_leaves=4,
)


def linear(values):
    layer = torch.nn.Linear(1, len(values), bias=False)
    layer.weight.data[:, 0] = torch.tensor(values)
    return layer


LEAVES = {
    "tensor": lambda values: torch.tensor(values * 2)[::2].clone(),
    "array": lambda values: np.array(values * 2)[::2],
    "module": linear,
    "compiled": lambda values: torch.compile(linear(values), backend="eager"),
}


@st.composite
def graphs(draw):
    """The root, and every mutable part. Each is reachable, and may be referred to from anywhere."""
    kinds = draw(st.lists(st.sampled_from([list, dict, Plain, set, *LEAVES]), max_size=8))
    numbers = st.lists(st.integers(-9, 9), min_size=1, max_size=3)
    parts = [[]] + [LEAVES[kind](draw(numbers)) if kind in LEAVES else kind() for kind in kinds]
    values = ATOMS | st.sampled_from(range(len(parts))).map(parts.__getitem__)
    values |= st.tuples(values, values)

    def add(holder, value, name):
        if isinstance(holder, list):
            holder.append(value)
        elif isinstance(holder, dict):
            holder[name, draw(KEYS)] = value
        else:
            setattr(holder, name, value)

    holders = []
    for index, part in enumerate(parts):
        if holders:
            add(holders[draw(st.integers(0, len(holders) - 1))], part, f"part{index}")
        if isinstance(part, set):
            part.update(draw(st.lists(KEYS, max_size=4)))
        elif isinstance(part, list | dict | Plain):
            holders.append(part)
            for position, value in enumerate(draw(st.lists(values, max_size=3))):
                add(part, value, f"value{position}")
    return parts


def mutate(part, way):
    if isinstance(part, list | dict) and part and way:
        part.popitem() if isinstance(part, dict) else part.pop()
    elif isinstance(part, list):
        part.insert(0, None)
    elif isinstance(part, dict):
        part["new"] = None
    elif isinstance(part, set):
        part.add(None)
    elif isinstance(part, Plain):
        part.new = None
    elif isinstance(part, torch.nn.Module):
        part.eval() if way else part.weight.data.add_(1)
    else:
        part[-1] += 1


@settings(max_examples=150)
@given(graphs())
def test_a_copy_has_the_same_fingerprint(parts):
    expected = fingerprint(parts[0])
    assert fingerprint(copy.deepcopy(parts[0])) == expected
    assert fingerprint(pickle.loads(pickle.dumps(parts[0]))) == expected


@settings(max_examples=150)
@given(graphs(), st.integers(0, 8), st.booleans())
def test_any_one_mutation_changes_it(parts, index, way):
    before = copy.deepcopy(parts[0])
    mutate(parts[index % len(parts)], way)
    assert fingerprint(parts[0]) != fingerprint(before)
    assert "has no path" not in explain(before, parts[0])[0]
