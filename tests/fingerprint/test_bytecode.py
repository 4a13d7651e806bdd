"""The quick decoder agrees with `dis`, on whichever Python runs the tests."""

import argparse
import dis
import inspect
import opcode

import pytest
import torch
from compiled_pickle._fingerprint import bytecode

MANY_NAMES = "def wide():\n" + "".join(f"    v{n} = g{n}.a{n} + {n}.5\n" for n in range(300))


@pytest.mark.parametrize(
    "source",
    [inspect.getsource(argparse), inspect.getsource(torch.nn.modules.module), MANY_NAMES],
    ids=["argparse", "torch", "many names"],
)
def test_instructions_are_those_of_dis(source):
    for code in bytecode.nested_codes(compile(source, "source", "exec")):
        expected = [each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG"]
        for raw, theirs in zip(bytecode.decoded(code), expected, strict=True):
            ours = bytecode.resolved(code, *raw)
            assert ours.opname == theirs.opname
            effect = dis.stack_effect(theirs.opcode, theirs.arg, jump=False)
            assert bytecode.stack_effect(*raw) == effect
            if theirs.opcode in opcode.hasname or theirs.opname == "LOAD_CONST":
                assert ours.argval == theirs.argval
            elif theirs.opcode in opcode.haslocal + opcode.hasfree:
                names = theirs.argval if type(theirs.argval) is tuple else (theirs.argval,)
                assert bytecode.variables_of(code, *raw) == names
