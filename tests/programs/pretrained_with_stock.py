"""Runs the programs that save and load Hugging Face models, without the package."""

import sys
from pathlib import Path

import pretrained

wrong = [run.__name__ for run in pretrained.RIGHT_IN_STOCK if not run(Path(run.__name__).resolve())]
assert not wrong, wrong
assert "compiled_pickle" not in sys.modules
