"""Renders the table of patches for the manual. Run it to rewrite the table in docs/contributing/patches.md."""

import itertools
from pathlib import Path

from compiled_pickle import _patching

PAGE = Path(__file__).parents[2] / "docs" / "contributing" / "patches.md"
HEADER = "| Feature | Target | When | Why |\n|---|---|---|---|\n"


def target(patch):
    item = "" if patch.key is None else f"[{getattr(patch.key, '__name__', patch.key)}]"
    return f"`{patch.target.replace(':', '.')}{item}`"


def when(patch):
    conditions = [f"`{patch.after}` is imported"] if patch.after else []
    conditions += [patch.event] if patch.event else []
    conditions += ["torch {}.{} and later".format(*patch.since)] if patch.since else []
    conditions += ["torch before {}.{}".format(*patch.before)] if patch.before else []
    return "; ".join(conditions)


def render():
    """Patches of one feature that have the same reason and conditions share a line."""
    lines = []
    for feature, state in _patching.features.items():
        shared = {}
        for patch in state.patches:
            shared.setdefault((when(patch), patch.reason), []).append(target(patch))
        names = itertools.chain([f"`{feature}`"], itertools.repeat(""))
        for name, (rest, targets) in zip(names, shared.items(), strict=False):
            lines.append(f"| {name} | {', '.join(targets)} | {' | '.join(rest)} |\n")
    return HEADER + "".join(lines)


if __name__ == "__main__":
    PAGE.write_text(PAGE.read_text().partition(HEADER)[0] + render())
