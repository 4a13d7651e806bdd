import pytest
import torch


@pytest.fixture
def eager_on_a_miss():
    """Dynamo gives up at once and runs a frame eagerly, so that a guard which fails costs no
    compilation. A stored frame that ran although it was stale would still show."""
    torch.compiler.reset()
    with torch._dynamo.config.patch(recompile_limit=0):
        yield
    torch.compiler.reset()
