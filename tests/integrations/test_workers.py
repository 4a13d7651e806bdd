import pytest
import shapes
from compiled_pickle import compile_args, is_compiled

pytestmark = pytest.mark.ecosystem


@pytest.mark.parametrize(
    "method", ["fork", "spawn", pytest.param("forkserver", marks=pytest.mark.exhaustive)]
)
def test_data_loaders(fork_program, names, method):
    fork_program("in_workers.py", "data_loaders", *names, START_METHOD=method)


def test_executors_joblib_and_dask(fork_program, names):
    fork_program("in_workers.py", "executors", *names, GLOO_SOCKET_IFNAME="lo")


def test_joblibs_reused_workers_follow_the_settings(fork_program):
    fork_program("joblib_settings.py")


def test_two_rank_ddp(fork_program, names):
    fork_program("in_workers.py", "two_ranks", *names, GLOO_SOCKET_IFNAME="lo")


@pytest.mark.parametrize("package", ["ray", "pyspark"])
def test_vendored_cloudpickle(package):
    library = __import__(f"{package}.cloudpickle", fromlist=["dumps"])
    for name in shapes.NAMES:
        original = shapes.build(name)
        twin = library.loads(library.dumps(original))
        assert is_compiled(twin) and compile_args(twin) == compile_args(original), name
        assert shapes.observe(twin) == shapes.observe(original), name
        shapes.reset()


@pytest.mark.parametrize("imports", ["lightning, compiled_pickle", "compiled_pickle, lightning"])
def test_lightnings_own_wrapping_of_compile(fork_program, imports):
    fork_program("with_lightning.py", *imports.split(", "))


@pytest.mark.exhaustive
@pytest.mark.parametrize("imports", ["lightning, compiled_pickle", "compiled_pickle, lightning"])
def test_lightnings_own_wrapping_before_dynamo_is_imported(run_program, imports):
    run_program("with_lightning.py", *imports.split(", "))
