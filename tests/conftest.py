import gc
import os
import secrets
import subprocess
import sys
import tempfile
from pathlib import Path

import compiled_pickle  # noqa: F401
import pytest
import shapes
import torch._dynamo
import warm_parent
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

os.environ["HF_DATASETS_DISABLE_PROGRESS_BARS"] = "1"
os.environ["OMP_WAIT_POLICY"] = "passive"  # the tests' processes share few cores
os.environ["TOKENIZERS_PARALLELISM"] = "false"
DATASETS_CACHE = tempfile.TemporaryDirectory()
os.environ["HF_DATASETS_CACHE"] = DATASETS_CACHE.name
TESTS = Path(__file__).parent
FOLDERS = TESTS, TESTS / "support", TESTS / "support" / "startup"
os.environ["PYTHONPATH"] = os.pathsep.join(
    filter(None, [*map(str, FOLDERS), os.environ.get("PYTHONPATH")])
)

#: These files start first, the slowest at the top, so that short ones fill both cores at the end.
SLOW_FILES = [
    "test_examples.py",
    "caches/test_differential.py",
    "caches/test_skipped_runs.py",
    "integrations/test_workers.py",
    "workers/test_processes.py",
    "integrations/test_datasets.py",
    "outside/test_noticed.py",
    "reduce/test_round_trips.py",
    "kernels/test_warm_start.py",
    "test_leaks.py",
    "integrations/test_libraries.py",
    "reduce/test_processes.py",
    "replay/test_differential.py",
    "replay/test_starting.py",
    "kernels/test_files.py",
    "reduce/test_export.py",
    "fingerprint/test_rules.py",
    "outside/test_pretrained.py",
    "workers/test_sharing.py",
]


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="also run the slow, wide checks")


def pytest_configure(config):
    config.addinivalue_line("markers", "inductor: compiles C++ kernels")
    config.addinivalue_line("markers", "ecosystem: needs more libraries than the core's tests do")
    config.addinivalue_line("markers", "datasets: needs Hugging Face Datasets")
    config.addinivalue_line(
        "markers", "exhaustive: widens a check, and runs only with --exhaustive"
    )
    config.addinivalue_line("markers", "cuda: needs a GPU, and is deselected without one")
    config.addinivalue_line("markers", "since(version): is about a feature that older torch lacks")
    config.addinivalue_line("markers", "until(version): is about a feature that this torch removed")


def pytest_collection_modifyitems(config, items):
    """Deselects what cannot exist on this host. A missing library is a failure."""

    def applies(item):
        if item.get_closest_marker("cuda") and not torch.cuda.is_available():
            return False
        if item.get_closest_marker("exhaustive") and not config.getoption("--exhaustive"):
            return False
        if any(mark.args[0] <= shapes.TORCH for mark in item.iter_markers("until")):
            return False
        return all(mark.args[0] <= shapes.TORCH for mark in item.iter_markers("since"))

    config.hook.pytest_deselected(items=[item for item in items if not applies(item)])
    ranks = {TESTS / name: rank for rank, name in enumerate(SLOW_FILES)}
    items[:] = sorted(filter(applies, items), key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # the many full collections of the tests need not search what has been imported


def pytest_unconfigure():
    gc.unfreeze()  # or Triton's bindings report leaks at exit
    DATASETS_CACHE.cleanup()


@pytest.fixture(params=["few", pytest.param("all", marks=pytest.mark.exhaustive)])
def names(request):
    """The names of the shapes, for a test that is slow with all of them."""
    return shapes.FEW_NAMES if request.param == "few" else shapes.NAMES


@pytest.fixture(autouse=True, scope="module")
def torchs_own_compile():
    """Importing Lightning wraps torch.compile, which then copies its arguments."""
    own = torch.compile
    yield
    torch.compile = own


@pytest.fixture(autouse=True)
def fresh_dynamo():
    if shapes.GRAPHS or shapes.RUNS or torch._dynamo.utils.counters:
        shapes.reset()


@pytest.fixture(autouse=True)
def own_row_cache(monkeypatch, tmp_path_factory):
    """Stored rows serve any data set, so each test needs a place of its own for them."""
    folder = tmp_path_factory.getbasetemp() / "rows" / secrets.token_hex(8)
    monkeypatch.setenv("HF_DATASETS_CACHE", str(folder))
    if "datasets.config" in sys.modules:
        monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", folder)
    return folder


@pytest.fixture
def interruptible():
    """Hypothesis times collections by a Python callback, which swallows what a signal raises."""
    theirs = [x for x in gc.callbacks if getattr(x, "__module__", "").startswith("hypothesis")]
    gc.callbacks[:] = [each for each in gc.callbacks if each not in theirs]
    yield
    gc.callbacks.extend(theirs)


@pytest.fixture
def run_program(tmp_path):
    """Runs a file of tests/programs/ in a new process, in the test's folder, and returns the
    finished process. Keywords other than `seed` and `check` are environment variables."""

    def run(name, *args, seed=None, check=True, **environment):
        if seed is not None:
            environment["PYTHONHASHSEED"] = str(seed)
        done = subprocess.run(
            [sys.executable, TESTS / "programs" / name, *map(str, args)],
            cwd=tmp_path,
            env={**os.environ, "HF_DATASETS_CACHE": str(tmp_path / "datasets"), **environment},
            capture_output=True,
            text=True,
            timeout=300,
        )
        assert not check or done.returncode == 0, done.stdout + done.stderr
        return done

    return run


@pytest.fixture
def fork_program(tmp_path):
    """Like `run_program`, but saves the seconds that importing Dynamo and Datasets takes. The
    process is forked from a parent that `warm_parent.SHARED` names. The default one has not
    imported the package, and "later" has, under another hash seed."""

    def run(name, *args, parent="stock", **environment):
        environment = {"HF_DATASETS_CACHE": str(tmp_path / "datasets"), **environment}
        script = TESTS / "programs" / name
        return warm_parent.shared(parent).run(script, *args, folder=tmp_path, **environment)

    return run
