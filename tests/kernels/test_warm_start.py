"""Every warm start here has empty caches, its own temp folder and no compiler on its PATH."""

import json
import os
import pickle
import pickletools
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
import shapes
import torch
from compiled_pickle import _cli, _core, configure, fingerprint, keep_kernels
from compiled_pickle._kernels import bundle, host, keeping, serving

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

PROGRAM = Path(__file__).parents[1] / "programs" / "warm_start.py"


def start(scenario, folder, *, cold=None, **environment):
    """`cold` is a folder for a process with no caches and no compiler."""
    if cold is not None:
        empty = {"PATH": "", "TMPDIR": str(cold), "TORCHINDUCTOR_CACHE_DIR": str(cold / "cache")}
        environment = empty | environment
    return subprocess.Popen(
        [sys.executable, PROGRAM, folder, scenario],
        env=os.environ | environment,
        stderr=subprocess.PIPE,
        text=True,
    )


def finish(process):
    errors = process.communicate(timeout=300)[1]
    assert process.returncode == 0, errors
    return errors


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    folder = tmp_path_factory.mktemp("built")
    finish(start("build", folder))
    return folder


@pytest.fixture
def warm(built, tmp_path):
    def run(scenario, **environment):
        cold = Path(tempfile.mkdtemp(dir=tmp_path))
        return finish(start(scenario, built, cold=cold, **environment))

    return run


@pytest.fixture
def kernels_in(capsys):
    def inspect(path):
        assert _cli.main(["inspect", "--json", str(path)]) == 0
        (found,) = json.loads(capsys.readouterr().out)["kernels"]
        return found

    return inspect


def names(found):
    return {kernel["name"] for kernel in found["kernels"]}


def test_every_branch_and_the_backward_pass_start_warm(warm):
    errors = warm("every_branch")
    assert "compiled_pickle" not in errors


def test_templates_that_a_warm_start_left_unparsed_still_render(warm):
    warm("render_template")


def test_the_order_of_imports_does_not_matter(warm):
    warm("run_other", IMPORT_FIRST="multiprocessing")


def test_without_kernels_such_a_process_cannot_start(built, tmp_path):
    assert "compiler" in start("ignore_kernels", built, cold=tmp_path).communicate()[1].lower()
    assert not list(tmp_path.rglob("*.so"))


def test_a_pickle_has_its_own_models_kernels_only(built, kernels_in):
    model, other, second = (kernels_in(built / name) for name in ("model", "other", "second"))
    assert model["fits"] and len(names(other)) == 1 and len(names(model)) > 3
    assert not names(model) & names(other)
    assert names(second) == names(model) == names(kernels_in(built / "model.pt"))


def test_functions_that_a_pickle_only_names_and_another_thread_count(warm):
    errors = warm("named_functions")
    assert errors.count("built for [2] threads, and torch uses 1") == 1


def test_saving_again_keeps_the_old_kernels_and_adds_the_new(built, warm, kernels_in):
    finish(start("add_a_shape", built))
    assert names(kernels_in(built / "other")) < names(kernels_in(built / "more"))
    # The size that was dynamic comes first, though a new process has never seen it change.
    warm("run_added_shape")


def test_a_worker_pool_starts_warm(built, warm):
    warm("pool")


def test_source_is_generated_anew_where_no_entry_serves(warm):
    warm("uncached", CXX="another-compiler")


def test_changed_code_never_runs_a_stale_kernel(built):
    finish(start("edited", built, EDIT="5"))


def test_a_later_process_never_builds_source_that_is_meant_for_another_cpu(built, tmp_path):
    scalar = {"cold": tmp_path, "ATEN_CPU_CAPABILITY": "default"}
    finish(start("run_other", built, **scalar))
    finish(start("compile_afresh", built, **scalar))


def test_eight_processes_share_one_folder_and_one_is_killed(built, tmp_path):
    finish(start("eight_at_once", built, cold=tmp_path))
    (library,) = (tmp_path / "cache" / "compiled_pickle").glob("*.so")
    library.write_bytes(b"damaged")
    finish(start("run_other", built, cold=tmp_path))


def test_nothing_is_unpacked_where_others_can_write(built, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    errors = start("run_other", built, cold=tmp_path).communicate()[1]
    assert "other users can write to" in errors
    assert not list(tmp_path.rglob("*.so"))


def test_weights_only_never_loads_them(built, tmp_path):
    import kernel_models

    with torch.serialization.safe_globals([kernel_models.Branching, torch.nn.Linear]):
        model = torch.load(built / "model.pt", weights_only=True)
    assert b"CPKERNEL" not in pickle.dumps(model)
    assert fingerprint(model) == fingerprint(pickle.loads((built / "model").read_bytes()))


def flip_a_byte(data):
    at = data.index(b"CPKERNEL") + 2000
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"torch": "2.99"}, "built for torch {}.{}".format(*shapes.TORCH)),
        ({"python": "cpython-399"}, "built for the Python ABI"),
        ({"cpu": ["fpu"]}, "this CPU lacks"),
        (flip_a_byte, "damaged"),
    ],
)
def test_kernels_that_do_not_fit_are_left_aside(
    built, monkeypatch, tmp_path, kernels_in, change, reason
):
    import kernel_models

    data = (built / "other").read_bytes()
    if callable(change):
        data = change(data)
    else:
        elsewhere = host.this_host() | change
        monkeypatch.setattr(host, "this_host", lambda: elsewhere)
    monkeypatch.setattr(serving, "_said", set())
    with pytest.warns(UserWarning, match=reason) as said:
        twins = [pickle.loads(data) for _ in range(3)]
    assert len(said) == 1
    kernel_models.check(twins[0], torch.ones(2, 4))
    (tmp_path / "stored").write_bytes(data)
    assert reason in kernels_in(tmp_path / "stored")["reason"]


def test_kernels_that_do_not_link_are_left_aside(built):
    import kernel_models

    graphs = [
        graph._replace(
            threads=torch.get_num_threads(),
            libraries=tuple((key, b"not a library") for key, _ in graph.libraries),
        )
        for _, payload, _ in pickletools.genops((built / "other").read_bytes())
        if isinstance(payload, bytes)
        for graph in bundle.unpack(payload)
    ]
    record = shapes.Stored(keeping.load_kernels, _core.Record("compile", {}), bundle.pack(graphs))
    twin = pickle.loads(pickle.dumps(shapes.Stored(_core._function, record, kernel_models.other)))
    with pytest.warns(UserWarning, match=r"recompiling.*\.so"):
        kernel_models.check(twin, torch.ones(2, 4))


def test_kernels_for_another_gpu_do_not_fit():
    payload = bundle.pack([bundle.Stored("forward", False, 1, "/sm_11", (), (), b"")])
    assert "GPU architecture /sm_11" in bundle.describe(payload)["reason"]


def test_only_what_is_compiled_has_kernels():
    with pytest.raises(ValueError, match="not compiled"):
        keep_kernels(shapes.Net())


def test_loading_eagerly_ignores_them(built):
    with configure(on_load="eager"):
        assert pickle.loads((built / "other").read_bytes())(shapes.X)[1] is False


@pytest.mark.cuda
def test_triton_kernels_start_warm(tmp_path):
    finish(start("build_on_gpu", tmp_path))
    finish(start("run_on_gpu", tmp_path, cold=tmp_path, PATH=os.environ["PATH"]))
