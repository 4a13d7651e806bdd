"""Why a file cannot be read. Each message is one line, which follows the file's name."""


class FormatError(Exception):
    """A file is damaged, or is not what it should be."""


class ForeignError(FormatError):
    """The file is not a checkpoint at all."""


class LimitError(FormatError):
    """The file may be sound, but is past one of the limits that docs/repair.md lists."""
