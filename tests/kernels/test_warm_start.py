"""Every warm start here has empty caches, its own temp folder and no compiler on its PATH."""

import pickle
import pickletools

import pytest
import shapes
import torch
from compiled_pickle import _core, configure, fingerprint, keep_kernels
from compiled_pickle._kernels import bundle, host, keeping

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]


@pytest.fixture(scope="module")
def steps(steps_of):
    steps = steps_of("warm_start.py")
    steps.run("build")
    return steps


@pytest.fixture
def built(steps):
    return steps.folder


@pytest.fixture
def kernels_in(inspect):
    def only_payload(path):
        (found,) = inspect(path)["kernels"]
        return found

    return only_payload


def names(found):
    return {kernel["name"] for kernel in found["kernels"]}


def test_every_branch_and_the_backward_pass_start_warm(steps):
    """So do the functions of kernel_extensions, whatever the order of imports. Templates that the
    start left unparsed still render."""
    errors = steps.warm("every_branch", is_fresh=True, IMPORT_FIRST="multiprocessing")
    assert "compiled_pickle" not in errors


def test_without_kernels_such_a_process_cannot_start(steps, tmp_path):
    assert "compiler" in steps.warm("ignore_kernels", tmp_path, check=False).lower()
    assert not list(tmp_path.rglob("*.so"))


def test_a_pickle_has_its_own_models_kernels_only(built, kernels_in):
    model, other, second = (kernels_in(built / name) for name in ("model", "other", "second"))
    assert model["fits"] and len(names(other)) == 1 and len(names(model)) > 3
    assert not names(model) & names(other)
    assert names(second) == names(model) == names(kernels_in(built / "model.pt"))


def test_functions_that_a_pickle_only_names_and_another_thread_count(steps):
    errors = steps.warm("named_functions")
    assert errors.count("built for [2] threads, and torch uses 1") == 1


def test_saving_again_keeps_the_old_kernels_and_adds_the_new(steps, built, kernels_in):
    steps.run("add_a_shape")
    assert names(kernels_in(built / "other")) < names(kernels_in(built / "more"))
    # The size that was dynamic comes first, though a new process has never seen it change.
    steps.warm("run_added_shape")


@pytest.mark.exhaustive
def test_a_worker_pool_starts_warm(steps):
    steps.warm("pool", is_fresh=True)


def test_source_is_generated_anew_where_no_entry_serves(steps):
    steps.warm("another_compiler")


@pytest.mark.exhaustive
def test_a_graph_that_torch_cannot_cache(steps):
    steps.run("build_uncached")
    steps.warm("uncached")


def test_changed_code_never_runs_a_stale_kernel(steps):
    steps.run("edited", EDIT="5")


@pytest.mark.exhaustive
def test_every_kind_of_code_that_a_graph_only_names(steps_of):
    steps = steps_of("warm_start.py")
    steps.run("build_extended", ALL_EXTENSIONS="1")
    assert "compiled_pickle" not in steps.warm("run_extended", ALL_EXTENSIONS="1")
    steps.run("run_extended", ALL_EXTENSIONS="1", EDIT="5")


def test_a_later_process_never_builds_source_that_is_meant_for_another_cpu(steps, tmp_path):
    steps.warm("run_other", tmp_path, ATEN_CPU_CAPABILITY="default")
    steps.warm("compile_afresh", tmp_path, ATEN_CPU_CAPABILITY="default")


def test_eight_processes_share_one_folder_and_one_is_killed(steps, tmp_path):
    steps.warm("eight_at_once", tmp_path)
    (library,) = (tmp_path / "cache" / "compiled_pickle").glob("*.so")
    library.write_bytes(b"damaged")
    steps.warm("run_other", tmp_path)


def test_nothing_is_unpacked_where_others_can_write(steps, tmp_path):
    (tmp_path / "cache").mkdir()
    (tmp_path / "cache").chmod(0o777)
    errors = steps.warm("run_other", tmp_path, check=False)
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
