"""Runs the cells of the program that is named, which `# %%` divides, in IPython."""

import sys
from pathlib import Path
from IPython.core.interactiveshell import InteractiveShell

for cell in Path(__file__).with_name(sys.argv[1]).read_text().split("\n# %%\n"):
    InteractiveShell.instance().run_cell(cell).raise_error()
