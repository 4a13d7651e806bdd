"""compiled-pickle inspect."""

import argparse
import json
from typing import Any

from .._checkpoint.files.contents import contents
from .._checkpoint.files.repair import FileError, blaming
from .output import complain, say

_MAX_KEYS_SHOWN = 20


def _show_compiled(entry: dict[str, Any]) -> None:
    arguments = entry["arguments"]
    if isinstance(arguments, dict):
        listed = ", ".join(f"{name}={value!r}" for name, value in arguments.items())
        how = f"{entry['kind']}({listed})"
    else:
        how = "arguments not recorded"
    say(f"  {entry['path'] or '(top level)'}: {entry['shape']}, {how}")


def _show_kernels(bundle: dict[str, Any]) -> None:
    verdict = "they fit this host" if bundle["fits"] else f"unusable here: {bundle['reason']}"
    say(f"kernels: {len(bundle['kernels'])} for {bundle['graphs']} graphs; {verdict}")
    for kernel in bundle["kernels"]:
        say(f"  {kernel['name']} ({kernel['bytes']} bytes)")


def _show(report: dict[str, Any]) -> None:
    say(f"{report['file']}: {report['format']}")
    if report["format_version"] is not None:
        say(f"format version: {report['format_version']}")
    say(f"compiled: {len(report['compiled']) or 'nothing'}")
    for entry in report["compiled"]:
        _show_compiled(entry)
    keys = report["prefixed_keys"]
    say(f"prefixed keys: {len(keys) or 'none'}")
    for key in keys[:_MAX_KEYS_SHOWN]:
        say(f"  {key}")
    if len(keys) > _MAX_KEYS_SHOWN:
        say(f"  and {len(keys) - _MAX_KEYS_SHOWN} more, which --json lists")
    for bundle in report["kernels"]:
        _show_kernels(bundle)


def run(options: argparse.Namespace) -> int:
    try:
        with blaming(options.path):
            report = contents(options.path)
    except FileError as error:
        complain(error)
        return 1
    if options.json:
        print(json.dumps(report, indent=2))
    else:
        _show(report)
    return 0
