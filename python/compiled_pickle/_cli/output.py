"""Prints lines that hold text from users' files."""

import sys


def _printable(line: object) -> str:
    """Escape what could break the line, or send commands to the terminal."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in str(line))


def say(line: object) -> None:
    encoding = sys.stdout.encoding or "utf-8"
    print(_printable(line).encode(encoding, "backslashreplace").decode(encoding))


def complain(error: object) -> None:
    print(f"compiled-pickle: {_printable(error)}", file=sys.stderr)
