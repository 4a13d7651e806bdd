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


def test_every_shape_hits_the_cache_in_a_new_process(python):
    first, second = (
        json.loads(python(f"import transforms; transforms.report({warm})", seed=seed).stdout)
        for warm, seed in ((False, 1), (True, 2))
    )
    assert len(first) == len(shapes.NAMES) * 18
    assert [key for key, (_, who) in second.items() if who != "nobody"] == []
    assert {key: rows for key, (rows, _) in second.items()} == {
        key: rows for key, (rows, _) in first.items()
    }
    assert all(first[f"{name}: map by closure"][1] == "parent" for name in shapes.NAMES[:5])


def test_workers_run_every_shape_compiled_and_their_results_are_cached(python):
    script = """
        import json, datasets, shapes, transforms
        found = {}
        for index, name in enumerate(shapes.NAMES):
            model = transforms.build(name)
            ways = list(transforms.ways_to_pass(model).values())
            function, arguments = ways[index % len(ways)]
            rows = transforms.rows()
            found[name] = transforms.watched(lambda: rows.map(function, fn_kwargs=arguments, num_proc=2))
        found["filter"] = transforms.watched(
            lambda: rows.filter(lambda row: transforms.keeps(function, row, **arguments), num_proc=2)
        )
        def generate(shards):
            for n in shards:
                yield transforms.value_of(model, {"n": n})
        found["from_generator"] = transforms.watched(
            lambda: datasets.Dataset.from_generator(generate, gen_kwargs={"shards": [1, 2]}, num_proc=2)
        )
        print(json.dumps(found))
    """
    first, second = (json.loads(python(script, seed=seed).stdout) for seed in (1, 2))
    assert {who for _, who in first.values()} == {"workers"}
    assert second == {name: [rows, "nobody"] for name, (rows, _) in first.items()}
    assert first["function"][0][0]["y"] == pytest.approx(shapes.scale(shapes.X).sum().item())


@pytest.mark.inductor
def test_forking_after_inductor_has_run(python):
    python("""
        import compiled_pickle, torch, transforms

        @torch.compile
        def kernel(x):
            return (x.sin() + 1).sum(), torch.compiler.is_compiling()

        def transform(row):
            total, compiled = kernel(torch.ones(2_000_000) * row["n"])
            other = kernel(torch.ones(2_000_000, dtype=torch.float64))[1]
            return {"total": total.item(), "compiled": compiled and other}

        torch.set_num_threads(2)
        expected = kernel(torch.ones(2_000_000))[0].item()
        mapped = transforms.rows().map(transform, num_proc=2)
        assert list(mapped["compiled"]) == [True, True] and mapped[0]["total"] == expected
    """)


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


def test_an_edited_imported_helper_recomputes(python, tmp_path):
    script = """
        import compiled_pickle, torch, steps, transforms
        print(transforms.rows().map(lambda row: {"y": steps.scale(torch.tensor(row["n"]))})[0]["y"])
    """
    for factor in (2, 30):
        (tmp_path / "steps.py").write_text(f"def scale(x): return x * {factor}")
        assert int(python(script, PYTHONDONTWRITEBYTECODE="1").stdout) == factor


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


def test_values_without_torch_keep_datasets_own_hash(python):
    script = """
        import sys
        if sys.argv[1] == "before":
            import compiled_pickle
        import dataclasses, datasets, numpy, re, threading, torch
        from datasets.fingerprint import Hasher
        if sys.argv[1] == "after":
            import compiled_pickle

        @dataclasses.dataclass
        class Settings:
            size: int

        settings, pattern = Settings(3), re.compile("a")

        def clean(row):
            return Settings, settings, pattern, numpy.ones(2), eval("row")

        data = datasets.Dataset.from_dict({"text": ["a"]})
        values = [clean, settings, {"b": {1, 2}, "a": threading.Lock()}, data.features, numpy.arange(3)]
        print([Hasher.hash(value) for value in values], data._fingerprint, data.map(lambda row: row)._fingerprint)
        assert (len(Hasher.hash(torch.ones(1))) == 32) == (sys.argv[1] != "stock")
    """
    outputs = {python(script, mode, seed=0).stdout for mode in ("stock", "before", "after")}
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
