"""Generates small programs over Python's containers and reflection, and edits to what they read.

A program makes a subject, keeps it somewhere, passes it through a few steps and reads the result.
In each template `S` stands for what came before.
"""

import random
import re
import sys
import types
from typing import NamedTuple

PRELUDE = """
import argparse, collections, copy, dataclasses, functools, inspect, itertools, operator, types
import torch
from torch.utils import _pytree as pytree

def named(**given): return given
def optional(a=0, b=0, c=0, new=0, **others): return [a, b, c, new]
def same(value): return value
def attempt(function, *args):
    try:
        function(*args)
    except (AttributeError, LookupError):
        return "missing"
    return "found"
def has_new(value):
    try:
        return value.new
    except AttributeError:
        return "missing"
def has_a(value):
    try:
        value.a
    except AttributeError:
        return "missing"
def spread(*given): return list(given)
def matched(value):
    match value:
        case {"new": found}: return found
        case {"a": _, **rest}: return list(rest)
        case [first, _, _]: return first
def filled(value):
    for name, number in zip("abc", (1, 2, 3)):
        setattr(value, name, number)
    return value
def swap(value, name):
    held = getattr(value, name)
    delattr(value, name)
    setattr(value, name, held)

class Plain: pass
class Table(dict): pass
class Slotted:
    __slots__ = ("a", "b", "c", "new")
class Forwarding:
    def __init__(self): object.__setattr__(self, "held", {})
    def __setattr__(self, name, value): self.held[name] = value
    def __delattr__(self, name): del self.held[name]
    def __getattr__(self, name):
        if name not in self.held:
            raise AttributeError(name)
        return self.held[name]
@dataclasses.dataclass
class Config:
    a: int = 0
ABC = {"a": 1, "b": 2, "c": 3}
"""


class Kind(NamedTuple):
    subjects: list[str]
    steps: list[tuple[str, str]]  # each a template, and the kind of its result
    readings: list[str]
    edits: list[str]


def _to(kind, *templates):
    return [(template, kind) for template in templates]


KINDS = {
    "mapping": Kind(
        [
            *("dict(ABC)", "collections.OrderedDict(ABC)", "collections.defaultdict(int, ABC)"),
            *("Table(ABC)", "collections.UserDict(ABC)", "collections.ChainMap(dict(ABC))"),
        ],
        [
            *_to("mapping", "S.copy()", "dict(S)", "{**S}", "named(**S)", "(S | {'z': 0})"),
            *_to("mapping", "({'z': 0} | S)", "same(S)", "copy.copy(S)", "[S][0]", "dict(*[S])"),
            *_to("mapping", "collections.OrderedDict(S)", "types.MappingProxyType(S)"),
            *_to("mapping", "dict.fromkeys(S, 1)", "pytree.tree_map(same, S)", "dict(z=0, **S)"),
            *_to("mapping", "functools.partial(named, **S)()", "{k: v for k, v in S.items()}"),
            *_to("sequence", "list(S)", "[*S.values()]", "spread(*S)", "optional(**S)"),
            *_to("sequence", "list(reversed(S))", "pytree.tree_leaves(S)", "list(zip(S, 'xyzw'))"),
            *_to("namespace", "types.SimpleNamespace(**S)"),
        ],
        [
            *("list(S.items())", "len(S)", "bool(S)", "S['a']", "S.get('new')", "'new' in S"),
            *("S.get('a') is None", "S.get('ne' + same('w'), 0)", "attempt(lambda: S['a'])"),
            *("attempt(lambda: S['new'])", "str(S)", "S == ABC", "next(iter(S))", "S.popitem()"),
            *("S.pop('a', 0)", "S.setdefault('new', 5)", "matched(S)", "'{a}'.format(**S)"),
            *("list(map(S.get, ['a', 'new']))", "S", "(S['b'], list(*[S]))", "'-'.join(S)"),
        ],
        [
            *("S['a'] = S.pop('a')", "S['new'] = 4", "del S['a']", "S['a'] = 7", "S.clear()"),
            *("S['new'] = S.pop('c')", "S.move_to_end('a')", "S.default_factory = float"),
        ],
    ),
    "sequence": Kind(
        ["[1, 2, 3]", "collections.deque([1, 2, 3])", "collections.deque([1, 2, 3], 3)"],
        [
            *_to("sequence", "list(S)", "[*S]", "S.copy()", "spread(*S)", "sorted(S)", "S[1:]"),
            *_to("sequence", "(S + S)", "list(itertools.chain(S))", "(S.append(9) or S)"),
            *_to("mapping", "dict(zip('abcd', S))"),
            *_to("set", "set(S)"),
        ],
        ["list(S)", "len(S)", "S[-1]", "2 in S", "S.maxlen", "S.index(2)", "matched(S)", "S"],
        [
            *("S.append(4)", "S.pop()", "S.reverse()", "S[0] = 7", "S.clear()"),
            *("S.__init__(list(S), 4)", "S.__init__(list(S), 3)"),
        ],
    ),
    "set": Kind(
        ["{1, 9, 2}"],
        [
            *_to("set", "S.copy()", "(S | {5})", "(S & {1, 4, 9})", "frozenset(S)", "same(S)"),
            *_to("sequence", "sorted(S)"),
        ],
        ["sorted(S)", "len(S)", "4 in S", "1 in S", "S <= {1, 2, 9}", "S.isdisjoint({4})"],
        ["S.add(4)", "S.discard(1)", "S.clear()", "S.discard(1); S.add(4)"],
    ),
    "namespace": Kind(
        [
            f"filled({made})"
            for made in (
                *("Plain()", "argparse.Namespace()", "types.SimpleNamespace()", "Config()"),
                *("Slotted()", "Forwarding()", "torch.nn.Module()", "types.ModuleType('plugins')"),
                *("type('Made', (), {})", "type('Made', (), {})()", "lambda: 0", "torch.ones(2)"),
            )
        ],
        [
            *_to("mapping", "vars(S)", "S.__dict__", "getattr(S, '__di' + same('ct__'))"),
            *_to("mapping", "object.__getattribute__(S, '__dict__')", "vars(type(S))"),
            *_to("namespace", "same(S)", "copy.copy(S)", "type(S)"),
            *_to("sequence", "dir(S)"),
        ],
        [
            *("S.a", "has_a(S)", "has_new(S)", "hasattr(S, 'new')", "getattr(S, 'new', 0)"),
            *("hasattr(S, 'ne' + same('w'))", "getattr(S, f'n{same(\"e\")}w', 0)", "S.__doc__"),
            *("hasattr(S, 'n' + same('2'))", "getattr(S, 'n' + same('2'), 0)"),
            *("attempt(getattr, S, 'n' + same('2'))", "getattr(*[S, 'n' + same('2'), 0])"),
            "attempt(operator.attrgetter('n' + same('2')), S)",
            "attempt(lambda: S.__getattribute__('n' + same('2')))",
            "attempt(lambda: object.__getattribute__(S, 'n' + same('2')))",
            "inspect.getattr_static(S, 'n' + same('2'), 0)",
            "[hasattr(S, name) for name in 'abcd']",
        ],
        [
            *("S.new = 4", "S.n2 = 4", "del S.a", "S.a = 7", "swap(S, 'a')", "S.__doc__ = 'new'"),
            *("type(S).n2 = 4", "type(S).new = 4"),
        ],
    ),
}

#: How the function comes by the subject: what it is given, and how it then names the subject.
PLACES = [
    ("SUBJECT", "given"),
    ("None", "SUBJECT"),
    ("{'held': SUBJECT}", "given['held']"),
    ("[SUBJECT]", "given[0]"),
    ("types.SimpleNamespace(held=SUBJECT)", "given.held"),
    ("lambda held=SUBJECT: held", "given()"),
]


def _around(template, inner):
    return re.sub(r"\bS\b", lambda _: inner, template)


class Program(NamedTuple):
    kind: str
    subject: str
    given: str
    expression: str

    def run(self, edit="pass"):
        """Return the program's module, as a new process would have it after the edit."""
        module = sys.modules["generated"] = types.ModuleType("generated")
        source = (
            f"{PRELUDE}\nSUBJECT = {self.subject}\nGIVEN = {self.given}\n"
            "def function(x, given):\n"
            f"    return x + 1, {self.expression}, torch.compiler.is_compiling()\n"
            f"{_around(edit, 'SUBJECT')}\n"
        )
        exec(compile(source, "generated.py", "exec"), vars(module))
        return module

    def edits(self):
        """Those of a class are left out unless the program defines that class."""
        is_own = type(self.run().SUBJECT).__module__ == "generated"
        return [edit for edit in KINDS[self.kind].edits if is_own or "type(S)" not in edit]


def generate(seed):
    choose = random.Random(seed).choice
    first = kind = choose(["mapping"] * 4 + ["namespace"] * 6 + ["sequence"] * 2 + ["set"])
    given, expression = choose(PLACES)
    for _ in range(choose([0, 0, 1, 1, 2])):
        step, kind = choose(KINDS[kind].steps)
        expression = _around(step, expression)
    reading = _around(choose(KINDS[kind].readings), expression)
    return Program(first, choose(KINDS[first].subjects), given, reading)
