"""A generated program with stored frames does, after any edit, what it does eagerly."""

import re
import sys

import pytest
import torch
from compiled_pickle import keep_kernels, load_kernels, save_kernels
from replay_programs import Program, generate

pytestmark = [
    *(pytest.mark.inductor, pytest.mark.since((2, 13))),
    pytest.mark.filterwarnings("ignore:compiled_pickle"),
]

X = torch.ones(4)


@pytest.fixture(autouse=True)
def without_the_program():
    yield
    torch.compiler.reset()
    sys.modules.pop("generated", None)


def call(function, module):
    """Return what the program reads, and whether it ran compiled. That is None if it raised."""
    try:
        _, value, is_compiled = function(X, module.GIVEN)
    except Exception as error:
        return type(error).__name__, None
    return re.sub("0x[0-9a-f]+", "", repr(value)), is_compiled


def eagerly(program, edit="pass"):
    module = program.run(edit)
    return call(module.function, module)[0]


def served_edits(program, path, is_asked_first=False):
    """Return the edits after which a stored frame ran, and fail if it was wrong."""
    torch.compiler.reset()
    module = program.run()
    compiled = torch.compile(module.function, fullgraph=True)
    if is_asked_first:
        keep_kernels(compiled, skip_tracing=True)
    if call(compiled, module) != (eagerly(program), True):
        return []  # Dynamo cannot trace it, or is wrong even in this process
    path.unlink(missing_ok=True)
    save_kernels(compiled, path, skip_tracing=True)
    torch.compiler.reset()
    served = []
    for edit in ["pass", *program.edits()]:
        try:
            module = program.run(edit)
        except (AttributeError, TypeError):
            continue  # it is not for this subject
        with torch._dynamo.config.patch(recompile_limit=0):
            found, is_compiled = call(load_kernels(module.function, path), module)
        if is_compiled:
            assert found == eagerly(program, edit), (program, edit)
            served.append(edit)
    return served


@pytest.mark.parametrize(
    "seeds",
    [
        range(20),
        *(
            pytest.param(range(at, at + 100), marks=pytest.mark.exhaustive)
            for at in range(20, 1020, 100)
        ),
    ],
    ids=str,
)
def test_no_edit_gives_a_stale_result(seeds, tmp_path):
    served = [served_edits(generate(seed), tmp_path / "kernels", seed % 2) for seed in seeds]
    assert sum("pass" in each for each in served) > len(seeds) / 2


@pytest.mark.parametrize(
    ("kind", "subject", "expression"),
    [
        ("mapping", "dict(ABC)", "list(named(**given).values())"),
        ("mapping", "dict(ABC)", "(given['b'], list({**given}))"),
        ("namespace", "filled(argparse.Namespace())", "optional(**vars(given))"),
        ("namespace", "filled(types.ModuleType('m'))", "getattr(given, 'n' + same('2'), 0)"),
        ("namespace", "torch.ones(2)", "has_new(given)"),
        ("sequence", "collections.deque([1, 2, 3])", "given.maxlen"),
    ],
)
def test_what_dynamo_does_not_guard_is_served_until_it_changes(kind, subject, expression, tmp_path):
    assert "pass" in served_edits(Program(kind, subject, "SUBJECT", expression), tmp_path / "k")


def test_a_dict_that_is_read_by_constant_keys_may_gain_others(tmp_path):
    program = Program(
        "mapping", "dict(ABC)", "SUBJECT", "(given['a'], given.get('z'), 'b' in given)"
    )
    served = served_edits(program, tmp_path / "kernels")
    assert {"S['new'] = 4", "S['a'] = S.pop('a')"} <= set(served)
