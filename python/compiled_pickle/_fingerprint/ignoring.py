"""Matches configure(ignore=...) against every path that leads to each part of a value.

A graph with sharing has too many paths to list, so the patterns run over it as an automaton, and
each node is visited once for each state in which it can be reached.
"""

import re
from collections.abc import Callable
from typing import Any

from .paths import Step, step_text

#: Patterns with these prefixes name outside inputs, and not parts of a value.
_OUTSIDE = ("file:", "env:", "package:")

#: Paths are full of brackets, so they stand for themselves. fnmatch's escapes for them work too.
_TOKEN = re.compile(r"\[[][]\]|.", re.DOTALL)
_ENDS_OF_KEYS = ["*"], ["?"], ["[]]"]

#: How far each pattern can have got: pairs of its index and a position in it.
State = frozenset[tuple[int, int]]


def for_paths(patterns: tuple[str, ...]) -> list[str]:
    return [pattern for pattern in patterns if not pattern.startswith(_OUTSIDE)]


class Matcher:
    """A lazily built automaton for glob patterns over paths."""

    def __init__(self, patterns: list[str], key_text: Callable[[object], str]) -> None:
        # A wildcard is itself, and a literal character is in brackets.
        self._patterns = [
            [t if t in "*?" or len(t) > 1 else f"[{t}]" for t in _TOKEN.findall(pattern)]
            for pattern in patterns
        ]
        self._key_text = key_text if any("#" in pattern for pattern in patterns) else repr
        self._ends = frozenset((i, len(tokens)) for i, tokens in enumerate(self._patterns))
        self._start = self._skipping_stars({(index, 0) for index in range(len(patterns))})
        self._moves: dict[tuple[State, str], State] = {}

    def _token(self, index: int, position: int) -> str:
        return "".join(self._patterns[index][position : position + 1])

    def _skipping_stars(self, places: set[tuple[int, int]]) -> State:
        for index, position in list(places):
            while self._token(index, position) == "*":
                position += 1
                places.add((index, position))
        return frozenset(places)

    def _move(self, state: State, character: str) -> State:
        places = set()
        for index, position in state:
            token = self._token(index, position)
            if token in ("*", "?", f"[{character}]"):
                places.add((index, position + (token != "*")))
        return self._skipping_stars(places)

    def _after(self, state: State, text: str) -> State:
        for character in text:
            if (state, character) not in self._moves:
                self._moves[state, character] = self._move(state, character)
            state = self._moves[state, character]
        return state

    def _after_step(self, state: State, step: int, name: Any) -> State:
        if step != Step.KEY:
            return self._after(
                self._start if step == Step.IMPORTED else state, step_text(step, name)
            )
        # `explain` shows some keys as digests, and the user may write either form.
        plain = repr(name) if type(name) in (str, int) else type(name).__name__
        texts = {plain} if self._key_text is repr else {plain, self._key_text(name)}
        return frozenset().union(*(self._after(state, step_text(step, text)) for text in texts))

    def find(
        self, roots: list[tuple[int, list[str]]], labels: list[Any], omitted: dict[int, set[Any]]
    ) -> list[int]:
        """Add the labels that match to `omitted`, and return the nodes that have new ones.

        `roots` pairs nodes with their names. `labels` has a list for each node: the step, name and
        target node of each of its parts.
        """
        pending: list[tuple[int, State]] = [
            (root, frozenset().union(*(self._after(self._start, name) for name in names)))
            for root, names in roots
        ]
        seen, holders, key = set(pending), set(), int(Step.KEY)
        while pending:
            node, state = pending.pop()
            parts = labels[node]
            if not any(self._patterns[index][-1:] in _ENDS_OF_KEYS for index, _ in state):
                # A vocabulary has very many such keys, and none can end a pattern.
                parts = [each for each in parts if each[2] >= 0 or each[0] != key]
            for step, name, target in parts:
                after = self._after_step(state, step, name)
                if step != Step.HIDDEN and not after.isdisjoint(self._ends):
                    if (step, name) not in omitted.setdefault(node, set()):
                        omitted[node].add((step, name))
                        holders.add(node)
                elif target >= 0 and (target, after) not in seen:
                    seen.add((target, after))
                    pending.append((target, after))
        return sorted(holders)
