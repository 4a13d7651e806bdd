"""Ordinary programs, through real caches, with and without the import, against a direct call.

tests/programs/caches holds the programs. Each defines `value(x)`, and is edited by changing every
`K` in it from 2 to 5. It runs unedited, unedited in a process with another hash seed, and edited.
Its code is in the script, in a helper that is imported by name, or in a module that the script
reads an attribute of. CACHE_PROGRAMS=all runs every program in every place through every cache.

A program must give the direct call's rows and hit its cache, unless its heading says otherwise:

    recomputes          it need not hit
    stateful            the same, and the edit is to the first split's rows
    beside unreadable   it need not hit where stock Datasets would have looked
    unreadable          the same; elsewhere it need only be as right as it is without the import
    misses in the script    it need not hit in the script under Datasets, where stock does not

Whatever the heading, it must be right wherever it is right without the import.
"""

import itertools
import json
import os
import re
import zlib
from pathlib import Path
from typing import NamedTuple

import pytest
import shapes
import warm_parent

PROGRAMS = Path(__file__).parents[1] / "programs" / "caches"
PLACES = ["script", "helper", "module"]
CACHES = ["map", "joblib", "filter", "from_generator"]


class Program(NamedTuple):
    name: str
    kind: str
    files: dict


def read_programs():
    for path in sorted(PROGRAMS.glob("[!_]*.py")):
        for section in re.split(r"^# program: ", path.read_text(), flags=re.M)[1:]:
            heading, _, body = section.partition("\n")
            name, kind = re.fullmatch(r"(.*?)(?: \((.*)\))?", heading).groups("")
            main, *others = re.split(r"^# file: (.*)\n", body, flags=re.M)
            yield Program(
                name, kind, {"": main, **dict(zip(others[::2], others[1::2], strict=True))}
            )


def cases():
    """Each program is in the script under `map`, and in one other combination. By default,
    half of the programs run in one of the two, and those with state or something unreadable in
    all of theirs. The rest runs with --exhaustive."""
    others = itertools.cycle(itertools.product(CACHES, PLACES[1:]))
    for number, program in enumerate(read_programs()):
        word, _, version = program.kind.partition(" ")
        if word in ("since", "until"):
            release = tuple(map(int, version.split(".")))
            if release > shapes.TORCH if word == "since" else release <= shapes.TORCH:
                continue
        combinations = [("map", "script"), next(others)]
        if "unreadable" in program.kind or program.kind == "misses in the script":
            combinations[1:] = [("map", "helper"), ("map", "module"), ("joblib", "script")]
        elif program.kind == "stateful":  # where stock does not see the state
            combinations[1:] = [("map", "helper"), ("joblib", "script")]
        if os.environ.get("CACHE_PROGRAMS") == "all":
            combinations = list(itertools.product(CACHES, PLACES))
        is_sampled = zlib.crc32(program.name.encode()) % 2 == 0  # the same as others are added
        for index, (cache, place) in enumerate(combinations):
            is_core = index == 0 and program.kind != "ecosystem"
            marks = [pytest.mark.datasets if is_core else pytest.mark.ecosystem]
            if len(combinations) == 2 and (index == (number % 3 > 0) or not is_sampled):
                marks.append(pytest.mark.exhaustive)
            yield pytest.param(
                program, cache, place, id=f"{program.name}: {cache}, {place}", marks=marks
            )


CASES = list(cases())


def write(folder, program, place, factor):
    beginning, ending = ((PROGRAMS / f"_{name}.py").read_text() for name in ("beginning", "ending"))
    files, prefix = dict(program.files), "program." * (place == "module")
    code = beginning + files.pop("")
    ending = ending.replace("VALUE", f"{prefix}value").replace("BETWEEN", f"{prefix}between")
    if place == "script":
        files["main.py"] = code + ending
    else:
        imports = "import program" if prefix else "from program import between, value"
        files |= {"program.py": code, "main.py": f"import torch\n{imports}\n{ending}"}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(re.sub(r"\bK\b", str(factor), text))
    return folder / "main.py"


def outcome(parent, folder, program, cache, place, is_edited):
    """The rows and the number of calls. No rows if the program fails."""
    edits_rows = program.kind == "stateful"
    script = write(folder, program, place, 5 if is_edited and not edits_rows else 2)
    rows = [3.0, 4.0] if is_edited and edits_rows else [1.0, 2.0]
    done = warm_parent.shared(parent).run(script, cache, json.dumps(rows), check=False)
    return json.loads(done.stdout.splitlines()[-1]) if done.returncode == 0 else [done.stderr, 1]


@pytest.mark.parametrize(("program", "cache", "place"), CASES)
def test_never_worse_than_stock(tmp_path, program, cache, place):
    def runs(name, cache, *steps):
        folder = tmp_path / name
        return [outcome(each, folder, program, cache, place, edit) for each, edit in steps]

    directly = "direct filter" if cache == "filter" else "direct"
    (before, _), (after, _) = runs("direct", directly, ("stock", False), ("stock", True))
    assert isinstance(before, list), before
    assert before != after or cache == "filter"
    ours = runs("ours", cache, ("first", False), ("later", False), ("later", True))
    if [found for found, _ in ours] == [before, before, after] and ours[1][1] == 0:
        return  # it is right and it hits, so nothing that stock does could be better
    stock = runs("stock", cache, ("stock", False), ("stock", False), ("stock", True))

    is_unseen = place == "helper" and "unreadable" in program.kind
    is_lenient = program.kind == "stateful" or (is_unseen and program.kind == "unreadable")
    fails_anyway = cache == "from_generator" and isinstance(stock[0][0], str)
    for expected, (theirs, _), (found, _) in zip([before, before, after], stock, ours, strict=True):
        if theirs == expected or not (is_lenient or (fails_anyway and isinstance(found, str))):
            assert found == expected
    may_miss = program.kind in ("recomputes", "stateful", "unreadable", "beside unreadable") or (
        program.kind == "misses in the script" and place == "script" and cache != "joblib"
    )
    if is_unseen or not may_miss:
        assert ours[1][1] == 0 or fails_anyway, (tmp_path / "ours" / "main.py.err").read_text()


def test_there_are_enough_programs():
    assert len(list(read_programs())) >= 150
