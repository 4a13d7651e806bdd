import json
import pickle

import cloudpickle
import pytest
import shapes


def test_the_import_loads_no_heavy_library_and_no_unused_feature(run_program):
    done = run_program("heavy_imports.py")
    assert done.stdout.splitlines() == ["['patches']", "[]"]


def test_every_shape_loads_in_a_process_that_never_imported_the_package(run_program, tmp_path):
    originals = {name: shapes.build(name) for name in shapes.NAMES}
    (tmp_path / "stored").write_bytes(cloudpickle.dumps(originals))
    done = run_program("observe_stored.py")
    expected = {name: list(shapes.observe(value)) for name, value in originals.items()}
    assert json.loads(done.stdout) == expected


def test_loading_is_lazy_and_the_first_call_is_safe_under_threads(fork_program, run_program):
    fork_program("store_light.py")
    run_program("load_lazily.py")


def test_objects_compiled_before_the_import(fork_program):
    fork_program("compile_before_import.py")


@pytest.mark.since((2, 5))
def test_stock_pickles_still_load(fork_program, tmp_path):
    fork_program("store_with_stock.py")
    loaded = pickle.loads((tmp_path / "stored").read_bytes())
    assert shapes.observe(loaded)[1] == 1
    assert shapes.observe(pickle.loads(pickle.dumps(loaded))) == shapes.observe(loaded)


@pytest.mark.parametrize(
    "runner",
    [[], pytest.param(["in_ipython.py"], marks=pytest.mark.ecosystem)],
    ids=["script", "IPython"],
)
def test_what_is_defined_in_main_travels_by_value(fork_program, tmp_path, runner):
    fork_program(*runner, "defined_in_main.py", IPYTHONDIR=str(tmp_path))
    expected, *stored = pickle.loads((tmp_path / "stored").read_bytes())
    for data in stored:
        assert b"dynamo" not in data
        assert [shapes.observe(value) for value in pickle.loads(data)] == expected


@pytest.mark.parametrize(
    ("library", "method"),
    [
        ("multiprocess", "fork"),
        ("multiprocessing", "fork"),
        ("multiprocessing", "spawn"),
        pytest.param("multiprocess", "spawn", marks=pytest.mark.exhaustive),
    ],
)
def test_pools_run_shapes_compiled(fork_program, library, method, names):
    fork_program("shapes_in_pool.py", library, method, *names)


def test_settings_reach_workers(fork_program):
    fork_program("settings_in_pool.py")


def test_the_apply_of_an_autograd_function_travels_with_its_class(fork_program):
    fork_program("autograd_functions.py", "store")
    fork_program("autograd_functions.py", "load")
