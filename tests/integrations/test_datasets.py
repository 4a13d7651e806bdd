import json

import pairs
import pytest
import shapes
import torch
from compiled_pickle import configure, fingerprint

pytestmark = pytest.mark.datasets


@pytest.fixture
def Hasher():
    from datasets.fingerprint import Hasher

    return Hasher


@pytest.fixture
def transforms(tmp_path, monkeypatch):
    import transforms

    monkeypatch.chdir(tmp_path)
    return transforms


def test_shapes_hit_the_cache_in_a_new_process(fork_program, names):
    first, second = (
        json.loads(fork_program("map_every_shape.py", warm, *names, parent=parent).stdout)
        for warm, parent in ((False, "stock"), (True, "later"))
    )
    assert len(first) == len(names) * 18
    assert [key for key, (_, who) in second.items() if who != "nobody"] == []
    assert {key: rows for key, (rows, _) in second.items()} == {
        key: rows for key, (rows, _) in first.items()
    }
    assert all(first[f"{name}: map by closure"][1] == "parent" for name in names[:5])


def test_workers_run_shapes_compiled_and_their_results_are_cached(fork_program, names):
    first, second = (
        json.loads(fork_program("map_in_workers.py", *names, parent=parent).stdout)
        for parent in ("stock", "later")
    )
    assert {who for _, who in first.values()} == {"workers"}
    assert second == {name: [rows, "nobody"] for name, (rows, _) in first.items()}
    assert first["function"][0][0]["y"] == pytest.approx(shapes.scale(shapes.X).sum().item())


@pytest.mark.inductor
def test_forking_after_inductor_has_run(run_program):
    run_program("fork_after_inductor.py")


def test_a_change_recomputes(transforms):
    def mapped(model):
        return transforms.watched(lambda: transforms.rows().map(transforms.Transform(model)))

    def decorator(amount):
        source = f"""if True:
            @functools.wraps(inner)
            def f(x): return inner(x) + {amount}"""
        return pairs.define(
            source, inner=transforms.build("function"), functools=__import__("functools")
        )

    model = transforms.build("module")
    results = [mapped(model)]
    assert mapped(model) == (results[0][0], "nobody")
    model.linear.bias.data.add_(1)
    results.append(mapped(model))
    model.register_forward_hook(shapes.add_hook)
    results += [mapped(model), mapped(decorator(1)), mapped(decorator(2))]
    assert len({rows[0]["y"] for rows, _ in results}) == len(results)
    assert mapped(shapes.build("module", backend=transforms.noting, dynamic=True))[1] == "parent"


def test_an_edited_imported_helper_recomputes(fork_program, tmp_path):
    for factor in (2, 30):
        (tmp_path / "steps.py").write_text(f"def scale(x): return x * {factor}")
        assert int(fork_program("map_with_helper.py").stdout) == factor


def test_compiling_with_default_arguments_keeps_the_hash(Hasher):
    def uses_torch(x):
        return torch.sin(x)

    def updated(value):
        hasher = Hasher()
        hasher.update(value)
        return hasher.hexdigest()

    for value in (uses_torch, shapes.Net()):
        assert Hasher.hash(torch.compile(value)) == Hasher.hash(value) == fingerprint(value)
        assert updated(torch.compile(value)) == updated(value)


def test_which_values_get_our_fingerprint(Hasher):
    def imports_torch():
        import torch  # noqa: F401

    values = {"data": {"a": [1]}, "code": lambda row: row, "torch": imports_torch}
    for mode, ours in (("torch", ["torch"]), ("all", ["code", "torch"]), ("off", [])):
        with configure(datasets=mode):
            assert [k for k, v in values.items() if Hasher.hash(v) == fingerprint(v)] == ours


def test_values_without_torch_keep_datasets_own_hash(run_program):
    outputs = {
        run_program("hashes_without_torch.py", mode, seed=0).stdout
        for mode in ("stock", "before", "after")
    }
    assert len(outputs) == 1


def test_a_value_without_a_fingerprint_is_shown_in_a_warning(transforms):
    lines = (line for line in "ab")

    def transform(row):
        return {"y": torch.ones(1), "line": next(lines)}

    with pytest.warns(UserWarning, match=r"transform.__closure__\['lines'\] \(generator\)"):
        assert list(transforms.rows().map(transform)["line"]) == ["a", "b"]


def test_a_class_that_datasets_was_taught_to_pickle(Hasher):
    from datasets.utils._dill import pklregister

    class Handle:
        def __init__(self, name):
            self.name, self.live = name, (x for x in "a")

    pklregister(Handle)(
        lambda pickler, handle: pickler.save_reduce(str, (handle.name,), obj=handle)
    )
    a, b, c = (Hasher.hash([torch, Handle(name)]) for name in "aab")
    assert a == b != c


def test_a_miss_explains_itself(transforms, capsys):
    model = transforms.build("module")

    def said(**arguments):
        with configure(explain_misses=True):
            transforms.rows().map(transforms.Transform(model), **arguments)
        return capsys.readouterr().err

    assert "no record of an earlier run" in said()
    assert said() == ""
    model.linear.weight.data.add_(1)
    assert said().splitlines()[1:] == ["  Transform.model.linear.weight: values differ"]
    assert "arguments['remove_columns']: only in the second" in said(remove_columns=["n"])
