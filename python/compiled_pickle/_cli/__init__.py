"""The command line."""

import argparse
import signal
import sys
from pathlib import Path

from . import cache, doctor, inspect, repair


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="compiled-pickle", description="Repair and examine the files of compiled models."
    )
    commands = parser.add_subparsers(required=True, metavar="COMMAND")

    summary = "remove torch.compile's prefix from the keys of checkpoints"
    command = commands.add_parser("repair", help=summary, description=summary)
    command.add_argument("paths", nargs="+", type=Path, metavar="PATH", help="a file or a folder")
    command.add_argument(
        "-o", "--output", type=Path, help="write to this file or folder, and leave PATH as it is"
    )
    command.add_argument("--dry-run", action="store_true", help="list the renames; write nothing")
    command.set_defaults(run=repair.run)

    summary = "show what is compiled in a file, without running code from it"
    command = commands.add_parser("inspect", help=summary, description=summary)
    command.add_argument(
        "path", type=Path, metavar="PATH", help="a checkpoint, a pickle or kernels"
    )
    command.add_argument("--json", action="store_true", help="print one JSON object")
    command.set_defaults(run=inspect.run)

    cache.add_parser(commands)

    summary = "test each hook, and print the versions for a bug report"
    commands.add_parser("doctor", help=summary, description=summary).set_defaults(run=doctor.run)
    return parser


def main(arguments: list[str] | None = None) -> int:
    options = _parser().parse_args(arguments)
    # Leaving by an exception removes a file that is half written.
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        return options.run(options)
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        sys.stdout = None
        return 1
    finally:
        signal.signal(signal.SIGTERM, previous)
