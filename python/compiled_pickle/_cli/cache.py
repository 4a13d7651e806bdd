"""compiled-pickle cache list and prune."""

import argparse
import contextlib
import datetime
import json
import math
import re
from pathlib import Path
from typing import Any

from .._settings import parse_size
from .output import complain, say

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def _size(text: str) -> int:
    try:
        return parse_size(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None


def _age(text: str) -> float:
    if (match := re.fullmatch(r"(\d{1,30}(?:\.\d{1,30})?) ?([smhdw]?)", text)) is None:
        raise argparse.ArgumentTypeError(f"{text!r} is not an age; write it as 30d, 12h or 90m")
    return float(match[1]) * _SECONDS[match[2] or "d"]


def add_parser(commands: Any) -> None:
    summary = "show or remove the stored rows of map and filter"
    actions = commands.add_parser("cache", help=summary, description=summary).add_subparsers(
        required=True, metavar="ACTION"
    )
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument(
        "folder", nargs="?", type=Path, metavar="FOLDER", help="Datasets' cache, if not the default"
    )
    summary = "show each transform's rows, size and last use"
    action = actions.add_parser("list", parents=[common], help=summary, description=summary)
    action.add_argument("--json", action="store_true", help="print a JSON list")
    action.set_defaults(run=run, act=_list)

    summary = "remove the least recently used rows, except those that a job is using"
    action = actions.add_parser("prune", parents=[common], help=summary, description=summary)
    action.add_argument("--older-than", type=_age, metavar="AGE", help="such as 30d or 12h")
    action.add_argument("--max-size", type=_size, metavar="SIZE", help="such as 5GB; 0 removes all")
    action.add_argument("--dry-run", action="store_true", help="say what would go; remove nothing")
    action.set_defaults(run=run, act=_prune)


def _format_size(size: float) -> str:
    power = min(int(math.log(max(size, 1), 1000)), 4)
    return f"{size / 1000**power:.1f} {'_kMGT'[power]}B" if power else f"{size} B"


def _transforms(entries: list[Any]) -> list[dict[str, Any]]:
    """Sum up the stored files for each transform, most recently used first."""
    from .._caches.rows import files

    found: dict[Path, dict[str, Any]] = {}
    for entry in reversed(entries):
        time = datetime.datetime.fromtimestamp(entry.last_use).astimezone()
        row = {"transform": "?", "key": entry.path.parent.name.partition("-")[2], "rows": 0}
        row |= {"bytes": 0, "last_use": time.isoformat(timespec="seconds")}
        row = found.setdefault(entry.path.parent, row)
        row["bytes"] += entry.size
        with contextlib.suppress(OSError, ValueError), entry.path.open("rb") as file:
            for frame in files.frames_of(file.fileno()):
                row["transform"] = frame.header.get("name", row["transform"])
                row["rows"] += frame.header.get("rows", 0)
    return list(found.values())


def _print_table(transforms: list[dict[str, Any]]) -> None:
    lines = [("TRANSFORM", "KEY", "ROWS", "SIZE", "LAST USE")]
    for each in transforms:
        numbers = f"{each['rows']:,}", _format_size(each["bytes"])
        time = each["last_use"][:16].replace("T", " ")
        lines.append((each["transform"], each["key"][:8], *numbers, time))
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = zip(line, "<<>><", widths, strict=True)
        say("  ".join(f"{text:{side}{width}}" for text, side, width in cells).rstrip())


def _list(cache: str, options: argparse.Namespace) -> int:
    from .._caches.rows import store

    transforms = _transforms(store.entries(cache))
    if options.json:
        print(json.dumps(transforms, indent=2))
        return 0
    if transforms:
        _print_table(transforms)
    say(f"{_format_size(sum(each['bytes'] for each in transforms))} of stored rows in {cache}")
    return 0


def _prune(cache: str, options: argparse.Namespace) -> int:
    from .._caches.rows import store

    if options.older_than is None and options.max_size is None:
        complain("say what to prune, with --older-than or --max-size")
        return 2
    max_size = math.inf if options.max_size is None else options.max_size
    max_age = math.inf if options.older_than is None else options.older_than
    removed, left = store.prune(cache, max_size=max_size, max_age=max_age, is_dry=options.dry_run)
    if options.dry_run and removed:
        _print_table(_transforms(removed))
    verb = "would remove" if options.dry_run else "removed"
    freed = sum(each.size for each in removed)
    say(f"{verb} {_format_size(freed)}, which leaves {_format_size(left)}")
    return 0


def run(options: argparse.Namespace) -> int:
    from .._caches.rows import store

    if options.folder is not None and not options.folder.is_dir():
        complain(f"{options.folder} is not a folder")
        return 1
    return int(options.act(str(options.folder or store.default_cache()), options))
