"""Ordinary programs, through real caches, against the same script on an empty cache.

tests/programs/caches holds the programs. Each defines `value(x)`, and is edited by changing every
`K` in it from 2 to 5. It runs unedited, unedited in a process with another hash seed, and edited.
Its code is in the script, in a helper that is imported by name, or in a module that the script
reads an attribute of. CACHE_PROGRAMS=all runs every program in every place through every cache.

A program must give the rows that it gives on an empty cache, which are those of a direct call, and
its second run must hit, unless its heading says otherwise:

    recomputes          it need not hit
    stateful            the edit is to the first split's rows
    beside unreadable   it need not hit, unless its code is in a helper
    unreadable          the same; in a helper the unreadable part counts by its type, so may be stale
"""

import itertools
import json
import os
import re
from pathlib import Path
from typing import NamedTuple

import pytest
import shapes
import warm_parent
from sample import marks_of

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
    """Each program is in the script under `map`, and in at least one other combination."""
    others = itertools.cycle(itertools.product(CACHES, PLACES[1:]))
    for program in read_programs():
        word, _, version = program.kind.partition(" ")
        if word in ("since", "until"):
            release = tuple(map(int, version.split(".")))
            if release > shapes.TORCH if word == "since" else release <= shapes.TORCH:
                continue
        combinations = [("map", "script"), next(others)]
        if "unreadable" in program.kind:
            combinations[1:] = [("map", "helper"), ("map", "module"), ("joblib", "script")]
        elif program.kind == "stateful":
            combinations[1:] = [("map", "helper"), ("joblib", "script")]
        if os.environ.get("CACHE_PROGRAMS") == "all":
            combinations = list(itertools.product(CACHES, PLACES))
        for index, (cache, place) in enumerate(combinations):
            is_core = index == 0 and program.kind != "ecosystem"
            marks = [pytest.mark.datasets if is_core else pytest.mark.ecosystem]
            marks += (
                marks_of(program.name)
                if index == 0 or program.kind == "stateful"
                else [pytest.mark.exhaustive]
            )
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
def test_a_script_ends_as_on_an_empty_cache(tmp_path, program, cache, place):
    def runs(name, cache, *steps):
        folder = tmp_path / name
        return [outcome(each, folder, program, cache, place, edit) for each, edit in steps]

    [(direct, _)] = runs(
        "direct", "direct filter" if cache == "filter" else "direct", ("stock", False)
    )
    [(edited, _)] = runs("empty", cache, ("first", True))
    ours = runs("ours", cache, ("first", False), ("later", False), ("later", True))
    (before, _), (again, computed), (after, _) = ours
    assert isinstance(before, list), before
    assert before != edited or cache == "filter"
    if not (place == "helper" and program.kind == "unreadable"):
        assert [before, again, after] == [direct, before, edited]
    is_unreadable = "unreadable" in program.kind and place != "helper"
    if not (is_unreadable or program.kind == "recomputes"):
        assert computed == 0, (tmp_path / "ours" / "main.py.err").read_text()
