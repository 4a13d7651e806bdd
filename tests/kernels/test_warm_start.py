"""Every warm start here has empty caches, its own temp folder and no compiler on its PATH."""

import json
import os
import pickle
import pickletools
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest
import shapes
import torch
from compiled_pickle import _cli, _core, configure, fingerprint, keep_kernels
from compiled_pickle._kernels import bundle, host, keeping, serving

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

PRELUDE = """
import io, pickle, sys, warnings
import compiled_pickle, torch
from kernel_models import *
torch.set_num_threads(2)
X = torch.ones(2, 4)
def load(name): return pickle.load(open(f"{sys.argv[1]}/{name}", "rb"))
def save(value, name): pickle.dump(value, open(f"{sys.argv[1]}/{name}", "wb"))
"""

BUILD = """
    import cloudpickle, dill
    from kernel_decorated import Decorated, total
    early = compiled_pickle.keep_kernels(torch.compile(other))
    check(early, X)
    model = torch.compile(Branching())
    before = compiled_pickle.fingerprint(model)
    check(model, X, backward=True)
    check(model, -X, backward=True)
    graphs = torch._dynamo.utils.counters["stats"]["unique_graphs"]
    assert compiled_pickle.keep_kernels(model) is model
    assert compiled_pickle.fingerprint(model) == before
    save(model, "model")
    torch.save(model, f"{sys.argv[1]}/model.pt")
    save([library.dumps(early) for library in (pickle, dill, cloudpickle)], "others")
    save(early, "other")

    # This one compiles nothing itself: it runs the first one's graphs.
    second = torch.compile(Branching())
    check(second, X)
    save(compiled_pickle.keep_kernels(second), "second")
    check(early, X)
    assert torch._dynamo.utils.counters["stats"]["unique_graphs"] == graphs

    hidden = [compiled_pickle.keep_kernels(Decorated()), compiled_pickle.keep_kernels(total)]
    check(hidden[0], X)
    check(total, torch.ones(100_000))
    save(hidden, "hidden")

    uncached = compiled_pickle.keep_kernels(torch.compile(conditional))
    assert uncached(X)[1]
    save(uncached, "uncached")

    import kernel_extensions
    extended = [compiled_pickle.keep_kernels(torch.compile(f)) for f in kernel_extensions.FUNCTIONS]
    kernel_extensions.check_all(extended)
    save(extended, "extended")
"""


def start(source, folder, *, cold=None, first="", **environment):
    """`cold` is a folder for a process with no caches and no compiler."""
    if cold is not None:
        empty = {"PATH": "", "TMPDIR": str(cold), "TORCHINDUCTOR_CACHE_DIR": str(cold / "cache")}
        environment = empty | environment
    return subprocess.Popen(
        [sys.executable, "-c", first + PRELUDE + textwrap.dedent(source), folder],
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
    finish(start(BUILD, folder))
    return folder


@pytest.fixture
def warm(built, tmp_path):
    def run(source, **environment):
        cold = Path(tempfile.mkdtemp(dir=tmp_path))
        return finish(start(source, built, cold=cold, **environment))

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
    errors = warm("""
        model = torch.load(f"{sys.argv[1]}/model.pt", weights_only=False)
        functions = list(map(pickle.loads, load("others")))
        assert "torch._dynamo" not in sys.modules
        check(model, -X, backward=True)
        check(model, X, backward=True)
        check(functions[1], X)
        from kernel_extensions import check_all
        check_all(load("extended"))
    """)
    assert "compiled_pickle" not in errors


def test_templates_that_a_warm_start_left_unparsed_still_render(warm):
    warm("""
        check(load("other"), X)
        from torch._inductor.codegen.common import KernelTemplate
        assert KernelTemplate._template_from_string("{{ n + 1 }}").render(n=1) == "2"
    """)


def test_the_order_of_imports_does_not_matter(warm):
    warm("check(load('other'), X)", first="import multiprocessing")


def test_without_kernels_such_a_process_cannot_start(built, tmp_path):
    source = "compiled_pickle.configure(load_kernels=False); check(load('other'), X)"
    assert "compiler" in start(source, built, cold=tmp_path).communicate()[1].lower()
    assert not list(tmp_path.rglob("*.so"))


def test_a_pickle_has_its_own_models_kernels_only(built, kernels_in):
    model, other, second = (kernels_in(built / name) for name in ("model", "other", "second"))
    assert model["fits"] and len(names(other)) == 1 and len(names(model)) > 3
    assert not names(model) & names(other)
    assert names(second) == names(model) == names(kernels_in(built / "model.pt"))


def test_functions_that_a_pickle_only_names_and_another_thread_count(warm):
    errors = warm("""
        module, function = load("hidden")
        check(module, X)
        torch.set_num_threads(1)
        check(function, torch.ones(100_000))
        try:
            check(load("other"), X)
        except Exception as error:
            assert "compiler" in str(error).lower()
    """)
    assert errors.count("built for [2] threads, and torch uses 1") == 1


def test_saving_again_keeps_the_old_kernels_and_adds_the_new(built, warm, kernels_in):
    finish(
        start("f = load('other'); check(f, X); check(f, torch.ones(7, 4)); save(f, 'more')", built)
    )
    assert names(kernels_in(built / "other")) < names(kernels_in(built / "more"))
    # The size that was dynamic comes first, though a new process has never seen it change.
    warm("f = load('more'); check(f, torch.ones(9, 4)); check(f, X)")


def test_a_worker_pool_starts_warm(built, warm):
    warm("""
        import multiprocessing
        with multiprocessing.get_context("spawn").Pool(1, torch.set_num_threads, [2]) as pool:
            pool.apply(check_on_ones, [load("other")])
    """)


def test_source_is_generated_anew_where_no_entry_serves(warm):
    source = """
        output, is_compiled = load("uncached")(-X)
        assert is_compiled and output.allclose(X.cos())
        check(load("other"), X)
    """
    warm(source, CXX="another-compiler")


def test_changed_code_never_runs_a_stale_kernel(built):
    source = """
        check(load("model"), X)
        from kernel_extensions import check_all
        check_all(load("extended"))
    """
    finish(start(source, built, EDIT="5"))


def test_a_later_process_never_builds_source_that_is_meant_for_another_cpu(built, tmp_path):
    scalar = {"cold": tmp_path, "ATEN_CPU_CAPABILITY": "default"}
    finish(start("check(load('other'), X)", built, **scalar))
    source = """
        import contextlib
        with contextlib.suppress(Exception):  # it has no compiler
            check(torch.compile(other), X)
        counts = torch._dynamo.utils.counters["inductor"]
        assert counts["fxgraph_cache_miss"] and not counts["fxgraph_cache_hit"], counts
    """
    finish(start(source, built, **scalar))


def test_eight_processes_share_one_folder_and_one_is_killed(built, tmp_path):
    source = """
        import os, signal, torch._dynamo, torch._inductor.compile_fx
        def run(index):
            if index == 0:  # dies with a kernel half unpacked
                os.fsync = lambda fd: (os.ftruncate(fd, 100), os.kill(os.getpid(), signal.SIGKILL))
            os.read(gate, 1)
            check(load("other"), X)
        import multiprocessing
        gate, opener = os.pipe()
        workers = [multiprocessing.get_context("fork").Process(target=run, args=[i]) for i in range(8)]
        for worker in workers:
            worker.start()
        os.write(opener, bytes(8))
        for worker in workers:
            worker.join()
        assert [worker.exitcode for worker in workers[1:]] == [0] * 7
        check(load("other"), X)
    """
    finish(start(source, built, cold=tmp_path))
    (library,) = (tmp_path / "cache" / "compiled_pickle").glob("*.so")
    library.write_bytes(b"damaged")
    finish(start("check(load('other'), X)", built, cold=tmp_path))


def test_nothing_is_unpacked_where_others_can_write(built, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    errors = start("check(load('other'), X)", built, cold=tmp_path).communicate()[1]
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
    build = """
        model = compiled_pickle.keep_kernels(torch.compile(Branching().cuda()))
        check(model, X.cuda(), backward=True)
        save(model, "model")
    """
    use = """
        check(load("model"), X.cuda(), backward=True)
        counters = torch._dynamo.utils.counters
        assert counters["inductor"]["fxgraph_cache_hit"] and not counters["inductor"]["fxgraph_cache_miss"]
    """
    finish(start(build, tmp_path))
    finish(start(use, tmp_path, cold=tmp_path, PATH=os.environ["PATH"]))
