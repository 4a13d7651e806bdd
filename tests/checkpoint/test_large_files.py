"""`repair` and `inspect` read a pickle of any make in little memory, or refuse it in one line."""

import io
import json
import os
import pickle
import pickletools
import tracemalloc
import zipfile

import pytest
import torch
from checkpoint.test_command_line import load, prefixed
from checkpoint.test_state_dicts import build
from compiled_pickle import _core
from hypothesis import given
from hypothesis import strategies as st

COUNT = 200_000
BULK = {
    "numbers": lambda: list(range(5 * COUNT)),
    "a tuple": lambda: tuple(map(float, range(COUNT))),
    "texts": lambda: list(map(str, range(COUNT))),
    "rows": lambda: [{"id": number, "span": (number, 1)} for number in range(COUNT // 4)],
    "a vocabulary": lambda: {str(number): number for number in range(COUNT)},
}


def zipped(path, data, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", compression) as archive:
        archive.writestr("archive/data.pkl", data)


@pytest.mark.parametrize("is_zip", [True, False])
@pytest.mark.parametrize("name", BULK)
def test_plain_data_beside_prefixed_keys_is_not_built(run, name, is_zip):
    bulk = BULK[name]()
    torch.save({"bulk": bulk, "model": prefixed()}, "a.pt", _use_new_zipfile_serialization=is_zip)
    run("repair", "--dry-run", "a.pt")
    tracemalloc.start()
    try:
        run("inspect", "a.pt")
        run("repair", "a.pt")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    repaired = load("a.pt")
    assert peak < 20 << 20 and list(repaired["model"]) == ["a"] and repaired["bulk"] == bulk


def test_what_lies_among_plain_data_is_found(run):
    numbers = list(range(2500))
    torch.save([*numbers, build("doubly")], "model.pt")
    assert json.loads(run("inspect", "--json", "model.pt").out)["compiled"][0]["path"] == "2500"

    words = list(map(str, numbers))
    torch.save([words, {**dict.fromkeys(words), "_orig_mod.1234": torch.ones(1)}], "words.pt")
    assert "would both become '1234'" in run("repair", "words.pt", status=1).err


@pytest.mark.parametrize("protocol", range(1, 6))
def test_every_protocol_in_an_archive_that_was_compressed_again(run, protocol):
    value = [bytes(1 << 20), prefixed(), ("_orig_mod.a",) * 20, {1, 2}, 1 << 80, 1.5]
    torch.save(value, saved := io.BytesIO(), pickle_protocol=protocol)
    with zipfile.ZipFile(saved) as old, zipfile.ZipFile("a.pt", "w", zipfile.ZIP_DEFLATED) as new:
        for name in old.namelist():
            new.writestr(name, old.read(name))
    run("repair", "a.pt")
    first, state, names, *rest = load("a.pt")
    assert (first, list(state), names, rest) == (value[0], ["a"], ("a",) * 20, value[3:])


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text() | st.binary(),
    lambda inner: st.lists(inner) | st.tuples(inner, inner) | st.dictionaries(st.text(), inner),
    max_leaves=10,
)


@given(VALUES, st.integers(0, 5))
def test_the_scanner_ends_where_the_pickle_does(value, protocol):
    data = pickle.dumps(value, protocol)
    assert _core.skim_pickle(io.BytesIO(b"x" + data * 2), 1, 2 * len(data)) == (len(data), False)
    with pytest.raises(EOFError):
        _core.skim_pickle(io.BytesIO(data), 0, len(data) - 1)


def test_the_scanner_knows_every_opcode_of_this_python():
    for opcode in pickletools.opcodes:
        data = opcode.code.encode("latin-1") + bytes(8) + b"\n\n"
        if opcode.arg is None or opcode.arg.n >= 0:
            data = data[: 1 + (opcode.arg.n if opcode.arg else 0)]
        elif opcode.arg.n != pickletools.UP_TO_NEWLINE:
            data = data[: 1 + {-2: 1, -3: 4, -4: 4, -5: 8}[opcode.arg.n]]
        elif not opcode.arg.name.endswith("pair"):
            data = data[:-1]
        data += b"" if opcode.name == "STOP" else b"."
        assert _core.skim_pickle(io.BytesIO(data), 0, len(data))[0] == len(data), opcode.name


NAME = pickle.dumps("_orig_mod.a", 2)[:-1]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (lambda: NAME + b"r\xff\xff\xff\x3f.", "limit of 400 MiB"),
        (lambda: NAME + b"2" * 2_100_000 + b".", "limit of 2 million"),
        (lambda: NAME + b"\x85" * 11_000 + b".", "limit of 10,000 levels"),
        (lambda: NAME + b"\x8d" + b"\xff" * 8 + b".", "truncated or damaged"),
        (lambda: NAME + b"h\x09.", "truncated or damaged"),
        (lambda: NAME + b"e.", "truncated or damaged"),
    ],
)
def test_a_pickle_past_a_limit(run, data, cause):
    zipped("a.pt", data())
    (line,) = run("inspect", "a.pt", status=1).err.splitlines()
    assert cause in line


def test_a_pickle_of_more_than_a_gibibyte(run):
    with open("a.pkl", "wb") as file:  # sparse, and so free to make
        file.write(b"\x80\x04B" + (1 << 30).to_bytes(4, "little"))
        file.seek(1 << 30, os.SEEK_CUR)
        file.write(b".")
    assert "limit of 1 GiB" in run("inspect", "a.pkl", status=1).err


@pytest.mark.parametrize("name", ["model.pt", "model.index.json"])
@pytest.mark.parametrize("command", ["inspect", "repair"])
def test_a_named_pipe(run, command, name):
    os.mkfifo(name)
    assert run(command, name, status=1).err.endswith(f"{name}: it is not a regular file\n")
    torch.save(prefixed(), "beside.pt")
    run("repair", "beside.pt")
