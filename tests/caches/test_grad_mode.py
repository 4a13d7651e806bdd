"""Some layers take another path without gradients, and give other values there."""

import contextlib

import compiled_pickle  # noqa: F401
import pytest
import torch
from corpora import saved


@pytest.mark.datasets
def test_the_callers_grad_mode_counts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = saved(range(3))

    def mode(row):
        return {"y": torch.is_grad_enabled() + 2 * torch.is_inference_mode_enabled()}

    for context, expected in (
        (contextlib.nullcontext, 1),
        (torch.no_grad, 0),
        (torch.inference_mode, 2),
    ):
        with context():
            assert list(rows.map(mode)["y"]) == [expected] * 3
