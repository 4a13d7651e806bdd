"""What counts of a program that a run starts: its executable, and the files it is given."""

import os
import shlex
import shutil
from collections.abc import Iterator
from typing import Any

from .. import _outside


def _words_of(command: str) -> list[str]:
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split, lexer.commenters = True, ""
    try:
        return list(lexer)
    except ValueError:  # a quotation mark is not closed
        return command.split()


def events_of(audited: tuple[Any, ...]) -> Iterator[tuple[int, bytes]]:
    """Yield the events for a started program, given the arguments of its audit event: READ for each
    executable, and RUN_PROGRAM for each argument, as a path that it may read or write."""
    executable, given = (audited[0], audited[1]) if len(audited) > 1 else ("sh", ["-c", audited[0]])
    folder = os.fsdecode(audited[2] or "") if len(audited) == 4 else ""  # only Popen has a `cwd`
    environment = audited[-1] if len(audited) > 2 else None
    search = os.pathsep.join(os.get_exec_path(environment))
    arguments = [os.fsdecode(each) for each in given]
    commands, words = [os.fsdecode(executable)], arguments[1:]
    if "-c" in arguments[:-1]:  # a shell's command line, in which any word may be a program
        script = _words_of(arguments[arguments.index("-c") + 1])
        commands, words = commands + script, words + script
    for command in commands:
        if path := shutil.which(
            os.path.join(folder, command) if "/" in command else command, path=search
        ):
            yield _outside.READ, os.fsencode(path)
    for name in dict.fromkeys(each for word in words for each in (word, word.partition("=")[2])):
        if name and len(name) < 4096 and "\0" not in name:
            yield _outside.RUN_PROGRAM, os.fsencode(os.path.join(folder, name))
