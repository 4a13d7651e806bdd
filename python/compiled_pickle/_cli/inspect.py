"""compiled-pickle inspect."""

import argparse
import json
from typing import Any

from .._checkpoint.files.repair import FileError, blaming
from .contents import contents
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


def _verdict(payload: dict[str, Any]) -> str:
    """Say whether kernels can run here. Unlike "fits" in the JSON, this checks the thread count."""
    if not payload["fits"]:
        return f"unusable here: {payload['reason']}"
    import torch

    counts, here = payload.get("needs_threads"), torch.get_num_threads()
    if counts and here not in counts:
        return f"they fit this host only after torch.set_num_threads({counts[-1]}), from {here}"
    return "they fit this host"


def _show_kernels(payload: dict[str, Any]) -> None:
    if "frames" in payload:
        say(f"frames that skip tracing: {len(payload['frames'])}; {_verdict(payload)}")
        for name in payload["frames"]:
            say(f"  {name}")
        for reason in payload.get("traced", ()):
            say(f"  traced as usual: {reason}")
        return
    say(f"kernels: {len(payload['kernels'])} for {payload['graphs']} graphs; {_verdict(payload)}")
    for gpu in payload.get("gpus", ()):
        say(f"  Triton's, for {gpu['name']} with Triton {gpu['triton'] or '(not recorded)'}")
    for kernel in payload["kernels"]:
        say(f"  {kernel['name']} ({kernel['bytes']} bytes)")


def _show(report: dict[str, Any]) -> None:
    say(f"{report['file']}: {report['format']}")
    if report["format_version"] is not None:
        say(f"format version: {report['format_version']}")
    say(f"compiled: {len(report['compiled']) or 'nothing'}")
    for entry in report["compiled"]:
        _show_compiled(entry)
    keys = report["prefixed_keys"]
    if report["format"] != "kernels":
        say(f"prefixed keys: {len(keys) or 'none'}")
    for key in keys[:_MAX_KEYS_SHOWN]:
        say(f"  {key}")
    if len(keys) > _MAX_KEYS_SHOWN:
        say(f"  and {len(keys) - _MAX_KEYS_SHOWN} more, which --json lists")
    for payload in report["kernels"]:
        _show_kernels(payload)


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
