"""Which families of models skip tracing, and that none of them does so after an edit."""

import pytest
import replay_edits as edits
import torch
from compiled_pickle import load_kernels, save_kernels
from replay_edits import is_same, outcome
from replay_families import FAMILIES, build, generate

pytestmark = [
    *(pytest.mark.inductor, pytest.mark.ecosystem, pytest.mark.exhaustive),
    pytest.mark.since((2, 13)),
]

#: Dynamo compiles nothing of it.
TRACED = {"nn.LSTM"}
#: It has a graph break in a callee.
NEEDS_DYNAMO = {"T5"}


def bare(folder):
    return {"CXX": "/nonexistent", "TORCHINDUCTOR_CACHE_DIR": str(folder / "cache")}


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
    done = run_program("replay/start_family.py", *saved, torch.get_num_threads(), **bare(tmp_path))
    assert ("without Dynamo" in done.stdout) == (saved[0] not in NEEDS_DYNAMO), done.stderr


def test_a_decoder_generates_with_a_static_cache(run_program, tmp_path):
    model, inputs = build("Llama")
    torch.compiler.reset()
    model.forward = torch.compile(model.forward, fullgraph=True)
    generate(model, inputs)
    save_kernels(model, tmp_path / "kernels", skip_tracing=True)
    arguments = "Llama", tmp_path / "kernels", torch.get_num_threads(), "generate"
    done = run_program("replay/start_family.py", *arguments, **bare(tmp_path))
    assert "without Dynamo" in done.stdout, done.stderr


class _Subject:
    def __init__(self, name, path):
        self.name = name
        self.model, self.inputs = build(name, seed=1)
        # The wrapper is a module too, so a patch on nn.Module would act once more on its call.
        self.served = load_kernels(self.model, path).forward
        self.original = self.run(self.model)
        self.edits = [*edits.patches(lambda: self.run(self.model)), *edits.model_edits(self.model)]

    def run(self, model):
        return outcome(lambda: model(**self.inputs))

    def is_replayed(self):
        """Dynamo gives up at once, so only a stored frame can run one of Inductor's graphs."""
        ran = edits.functions_run(lambda: self.run(self.served))
        layers = {torch.nn.Linear.forward.__code__, torch.nn.Conv2d.forward.__code__}
        if self.name in NEEDS_DYNAMO:  # the code around its graph breaks is eager
            return any(code.co_name == "call" and "empty_strided_cpu" in ran[code] for code in ran)
        return layers.isdisjoint(ran)


@torch.no_grad()
def test_every_function_module_and_setting_is_changed_between_calls(saved, eager_on_a_miss):
    subject, stale, effective = _Subject(*saved), [], 0
    for index in range(len(subject.edits)):
        if not subject.is_replayed():  # the last edit had a lasting effect, such as a new hook
            torch.compiler.reset()
            subject = _Subject(*saved)
            assert subject.is_replayed()
        what, edit = subject.edits[index]
        with edit:
            found, expected = subject.run(subject.served), subject.run(subject.model)
        effective += not is_same(expected, subject.original)
        if not is_same(found, expected):
            stale.append(what)
    print(f"{saved[0]}: {len(subject.edits)} edits, {effective} of which change the result")
    assert not stale and effective > 10
