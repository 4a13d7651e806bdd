"""The classes and code by which the C core recognises modules and wrappers.

The core is bound before torch is imported, so it is given these containers, which are filled as
torch and then Dynamo are imported. They only ever grow, as the core borrows their items.
"""

from types import CodeType

module_types: list[type] = []  # nn.Module alone
module_defaults: set[str] = set()  # the attributes of every nn.Module
wrapper_types: list[type] = []
#: A function wrapper's code, and the indices of its cells that hold its original and its context.
wrapper_codes: list[tuple[CodeType, int, int | None]] = []
inline_codes: list[CodeType] = []  # of the frame that torch adds around what Dynamo would skip


def add_wrapper_code(code: CodeType, original: str, context: str | None) -> None:
    """Register a function wrapper's code. `original` and `context` name its closure variables."""
    cells = code.co_freevars
    context_cell = None if context is None else cells.index(context)
    wrapper_codes.append((code, cells.index(original), context_cell))
