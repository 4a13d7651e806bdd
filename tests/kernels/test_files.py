"""Kernels in a file of their own. Every warm start has empty caches and no compiler."""

import copy
import pickle
import shutil
import warnings
from pathlib import Path

import pytest
import shapes
import torch
from compiled_pickle import (
    _cli,
    compile_args,
    configure,
    fingerprint,
    is_compiled,
    load_kernels,
    save_kernels,
)
from compiled_pickle._kernels import archive, host
from kernel_models import Block, Stack, compiled_stack

X = torch.ones(2, 4)
STORED = Path(__file__).with_name("format-1.kernels")


def with_inductor(test):
    return pytest.mark.inductor(pytest.mark.since((2, 13))(test))


@pytest.fixture(scope="module")
def steps(steps_of):
    steps = steps_of("kernel_files.py")
    steps.run("build")
    return steps


@pytest.fixture
def saved(tmp_path):
    """Saves a model that has not run, so that the file says only how it is compiled."""

    def save(model, path=tmp_path / "kernels"):
        with pytest.warns(UserWarning, match="no kernels are saved.*(Run it first|needs torch)"):
            save_kernels(model, path)
        return path

    return save


@with_inductor
def test_a_plain_or_compiled_model_with_other_weights_starts_warm(steps):
    assert "compiled_pickle" not in steps.warm("load_every_way")


@with_inductor
@pytest.mark.exhaustive
def test_a_model_that_is_compiled_in_another_way_starts_warm(steps):
    assert "compiled_pickle" not in steps.warm("load_across_ways")


@with_inductor
def test_loading_imports_no_compiler_and_writes_nothing(steps):
    steps.warm("load_lightly", is_fresh=True)


@with_inductor
def test_a_warm_start_asks_linux_for_amx(steps):
    steps.warm("load_and_ask_for_amx")


@with_inductor
def test_kernels_for_the_cpu_serve_a_host_that_has_a_gpu(steps):
    assert "compiled_pickle" not in steps.warm("load_on_gpu_host")


@with_inductor
def test_kernels_that_are_not_trusted_are_not_unpacked(steps, tmp_path):
    assert "compiler" in steps.warm("load_without_trust", tmp_path, check=False).lower()
    assert not list(tmp_path.rglob("*.so"))


@with_inductor
def test_a_pickle_of_the_loaded_model_carries_the_kernels(steps):
    steps.warm("pickle_what_was_loaded")
    steps.warm("run_pickled")


@with_inductor
@pytest.mark.exhaustive
def test_an_edited_model_runs_its_new_code(steps):
    steps.run("load_whole", EDIT="5")


@with_inductor
def test_six_hosts_save_at_once_and_one_is_killed(steps):
    steps.warm("save_at_once")
    with (steps.folder / "shared").open("rb") as file:
        hosts = sorted(build.host["python"] for build in archive.read(file)[1:])
    assert hosts == [f"another {index}" for index in range(1, 6)]
    assert not list(steps.folder.glob("*.lock"))


@with_inductor
def test_processes_of_one_host_add_to_each_others_kernels(steps):
    steps.run("save_another_shape")
    steps.warm("load_two_shapes")


@with_inductor
@pytest.mark.exhaustive
def test_frozen_weights_are_neither_stored_nor_used(steps):
    steps.run("build_frozen")
    assert "compiled_pickle" not in steps.warm("load_frozen")


@with_inductor
@pytest.mark.ecosystem
@pytest.mark.exhaustive
def test_from_pretrained(steps):
    steps.run("build_pretrained")
    assert "compiled_pickle" not in steps.warm("load_pretrained")


@with_inductor
def test_the_fingerprint_is_that_of_the_compiled_model(steps):
    model = Stack()
    expected = fingerprint(torch.compile(copy.deepcopy(model), fullgraph=True))
    assert fingerprint(load_kernels(model, steps.folder / "whole")) == expected


@with_inductor
def test_inspect(steps, inspect, capsys):
    report = inspect(steps.folder / "blocks")
    assert (report["format"], report["format_version"]) == ("kernels", 1)
    assert [(e["path"], e["shape"], e["arguments"]) for e in report["compiled"]] == [
        (f"blocks.{index}", "wrapper", {"fullgraph": True}) for index in range(2)
    ]
    (payload,) = report["kernels"]
    assert payload["fits"] and payload["graphs"] == len(payload["kernels"]) == 1
    threads = torch.get_num_threads()
    for count, verdict in (
        (2, "they fit this host\n"),
        (1, "fit this host only after torch.set_num_threads(2)"),
    ):
        torch.set_num_threads(count)
        assert _cli.main(["inspect", str(steps.folder / "blocks")]) == 0
        assert verdict in capsys.readouterr().out
    torch.set_num_threads(threads)


@with_inductor
def test_another_host_warns_once_and_passes_the_kernels_on(steps, monkeypatch, tmp_path, inspect):
    path = shutil.copy(steps.folder / "blocks", tmp_path)
    with monkeypatch.context() as patch:
        elsewhere = host.this_host() | {"cpu": ["fpu"]}
        patch.setattr(host, "this_host", lambda: elsewhere)
        with pytest.warns(UserWarning, match="this CPU lacks") as said:
            model = load_kernels(Stack(), path)
        assert len(said) == 1 and is_compiled(model)
        for target in (path, tmp_path / "new"):
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                save_kernels(model, target)
            assert [payload["fits"] for payload in inspect(target)["kernels"]] == [False]
    for target in (path, tmp_path / "new"):
        assert [payload["fits"] for payload in inspect(target)["kernels"]] == [True]


@with_inductor
@pytest.mark.parametrize("damage", [lambda data: data[:-99], lambda data: data[:-1] + b"?"])
def test_damaged_kernels_are_left_aside(steps, tmp_path, inspect, damage):
    (path := tmp_path / "kernels").write_bytes(damage((steps.folder / "blocks").read_bytes()))
    with pytest.warns(UserWarning, match="damaged") as said:
        model = load_kernels(Stack(), path)
    assert len(said) == 1 and compile_args(model) == {"fullgraph": True}
    assert b"CPKERNEL" not in pickle.dumps(model)
    assert "damaged" in inspect(path)["kernels"][0]["reason"]


def test_a_damaged_header_leaves_the_model_as_it_is(saved, capsys):
    path = saved(compiled_stack("blocks", backend="eager"))
    path.write_bytes(path.read_bytes().replace(b"blocks.1", b"blocks.0"))
    with pytest.warns(UserWarning, match="is damaged"):
        assert not is_compiled(load_kernels(Stack(), path))
    assert _cli.main(["inspect", str(path)]) == 1 and "damaged" in capsys.readouterr().err
    with pytest.warns(UserWarning) as said:
        save_kernels(compiled_stack("blocks", backend="eager"), path)
    assert "written afresh" in str(said[0].message) and is_compiled(load_kernels(Stack(), path))


def test_a_missing_file_or_folder(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent"):
        load_kernels(Stack(), tmp_path / "absent")
    with pytest.raises(FileNotFoundError, match=r"no such folder.*absent"):
        save_kernels(compiled_stack("whole"), tmp_path / "absent" / "kernels")


def test_a_file_of_another_kind_is_neither_loaded_nor_overwritten(tmp_path):
    torch.save(Stack().state_dict(), path := tmp_path / "weights.pt")
    before = path.read_bytes()
    with pytest.raises(ValueError, match=r"weights\.pt: save_kernels did not write it"):
        load_kernels(Stack(), path)
    for target in (path, tmp_path):
        with pytest.raises(ValueError, match="not overwriting"):
            save_kernels(compiled_stack("whole"), target)
    assert path.read_bytes() == before and list(tmp_path.iterdir()) == [path]


def test_a_newer_format(saved, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(archive, "_ENVELOPE", archive._ENVELOPE._replace(version=2))
        path = saved(compiled_stack("whole"))
    with pytest.raises(ValueError, match="needs a newer compiled_pickle"):
        load_kernels(Stack(), path)


def test_a_file_for_another_model(saved):
    path = saved(compiled_stack("blocks", backend="eager"))
    with pytest.raises(ValueError, match=r"another model.*it has no blocks\.0"):
        load_kernels(Block(), path)
    with pytest.warns(UserWarning, match=r"another model.*it has no blocks\.1"):
        assert is_compiled(load_kernels(Stack(depth=1), path))


def test_wrong_arguments(tmp_path):
    with pytest.raises(ValueError, match="not compiled"):
        save_kernels(Stack(), tmp_path / "kernels")
    with pytest.raises(TypeError, match="not a str"):
        load_kernels(str(STORED), Stack())
    assert not list(tmp_path.iterdir())


@pytest.mark.since((2, 13))
@pytest.mark.parametrize("way", ["whole", "blocks", "forward"])
def test_other_arguments_give_way_to_those_that_were_saved(saved, way):
    path = saved(compiled_stack(way, backend="eager"))
    model, calls = compiled_stack(way, backend="aot_eager"), []
    (model.blocks[0] if way == "blocks" else model).register_forward_hook(
        lambda *_: calls.append(None)
    )
    with pytest.warns(UserWarning, match="other arguments.*aot_eager") as said:
        model = load_kernels(model, path)
    assert len(said) == 1 and compile_args(model) == {"backend": "eager"}
    model(X)
    assert len(calls) == 1


def test_an_argument_that_is_code_needs_trust(saved):
    path = saved(torch.compile(shapes.Net(), backend=shapes.counting))
    load_kernels(shapes.Net(), path)(shapes.X)
    assert len(shapes.GRAPHS) == 1
    with configure(load_kernels=False), pytest.raises(ValueError, match="backend"):
        load_kernels(shapes.Net(), path)


def test_on_load_applies(saved):
    path = saved(compiled_stack("blocks"))
    with configure(on_load="eager"):
        assert not is_compiled(load_kernels(Stack(), path))
    with configure(on_load={"backend": "eager"}):
        assert compile_args(load_kernels(Stack(), path)) == {"backend": "eager"}


def test_a_link_and_the_mode_of_the_file_stay(saved, tmp_path):
    (path := saved(compiled_stack("whole"))).chmod(0o640)
    (link := tmp_path / "link").symlink_to(path)
    saved(compiled_stack("whole", dynamic=True), link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert compile_args(load_kernels(Stack(), path)) == {"dynamic": True}


def test_a_block_that_refers_back_to_its_owner(saved):
    models = compiled_stack("forward", backend="eager"), Stack()
    for model in models:
        model.blocks[0].owner = model
    assert is_compiled(load_kernels(models[1], saved(models[0])))


def test_the_stored_file_of_format_1(inspect):
    """Two hosts wrote it, and neither exists: their torch is 0.0."""
    with pytest.warns(UserWarning, match="built for torch 0.0|too old"):
        model = load_kernels(Stack(), STORED)
    assert [compile_args(block) for block in model.blocks] == [{"fullgraph": True}] * 2
    assert pickle.dumps(model).count(b"CPKERNEL") == 2
    found = inspect(STORED)["kernels"]
    assert [payload["built_on"]["cpu"] for payload in found] == [["avx2"], ["sve"]]
    assert [payload["kernels"] for payload in found] == [[{"name": "kernel", "bytes": 7}]] * 2
