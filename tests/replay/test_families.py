"""Which families of models skip tracing, and that none of them does so after an edit."""

import pytest
import replay_edits as edits
import torch
from compiled_pickle import load_kernels, save_kernels
from replay_edits import is_same, outcome
from replay_families import FAMILIES, build

pytestmark = [
    *(pytest.mark.inductor, pytest.mark.ecosystem, pytest.mark.exhaustive),
    pytest.mark.since((2, 13)),
]

#: Dynamo compiles nothing of it.
TRACED = {"nn.LSTM"}


@pytest.fixture(scope="module", params=[name for name in FAMILIES if name not in TRACED])
def saved(request, tmp_path_factory):
    path = tmp_path_factory.mktemp("family") / "kernels"
    model, inputs = build(request.param)
    torch.compiler.reset()
    with torch.no_grad():
        compiled = torch.compile(model)
        compiled(**inputs)
    save_kernels(compiled, path, skip_tracing=True)
    return request.param, path


def test_a_new_process_with_other_weights_does_not_trace(saved, run_program, tmp_path):
    empty = {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "cache")}
    run_program("replay/start_family.py", *saved, torch.get_num_threads(), **empty)


@torch.no_grad()
def test_every_function_module_and_setting_is_changed_between_calls(saved, eager_on_a_miss):
    model, inputs = build(saved[0], seed=1)
    served = load_kernels(model, saved[1])
    eager = lambda: outcome(lambda: model(**inputs))
    stale, original, effective = [], eager(), 0
    for what, edit in [*edits.patches(eager), *edits.model_edits(model)]:
        with edit:
            found, expected = outcome(lambda: served(**inputs)), eager()
        effective += not is_same(expected, original)
        stale += [] if is_same(found, expected) else [what]
    assert not stale and effective > 10
    with torch.profiler.profile() as profile:
        served(**inputs)
    assert "aten::linear" not in {event.name for event in profile.events()}, "it ran eagerly"
