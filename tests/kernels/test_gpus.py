"""Triton's kernels, on a GPU where there is one, and on a stand-in for its driver."""

import os
import tempfile

import pytest

pytestmark = [pytest.mark.inductor, pytest.mark.since((2, 13))]

#: Of the torches that scripts/versions installs, only this one is built for CUDA and has Triton.
STAND_IN = [pytest.mark.since((2, 16)), pytest.mark.exhaustive]


def starter(steps, **host):
    """Each step has empty caches. It has the C compiler, with which Triton builds its driver."""

    def start(step, **environment):
        home = tempfile.mkdtemp(dir=steps.folder)
        caches = {"TORCHINDUCTOR_CACHE_DIR": f"{home}/cache", "TRITON_HOME": home}
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "1", **caches, **host, **environment}
        return steps.run(step, is_fresh=True, **environment)

    start("build")
    return start


@pytest.fixture(scope="module")
def on_gpu(steps_of):
    os.environ.pop("TRITON_CACHE_DIR", None)
    return starter(steps_of("kernels_on_gpu.py"))


@pytest.fixture(scope="module")
def on_stand_in(steps_of):
    os.environ.pop("TRITON_CACHE_DIR", None)
    return starter(steps_of("kernels_on_gpu.py"), STAND_IN="1")


@pytest.fixture(
    params=[
        pytest.param("on_gpu", marks=pytest.mark.cuda),
        pytest.param("on_stand_in", marks=STAND_IN),
    ]
)
def start(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("step", ["same_gpu", "last_gpu"])
def test_every_gpu_of_a_host_starts_with_nothing_built_or_tuned(start, step):
    assert "compiled_pickle:" not in start(step)


def test_kernels_for_the_cpu_serve_a_host_with_no_gpu(start):
    start("build_for_cpu")
    no_gpu = {"STAND_IN": "", "CUDA_VISIBLE_DEVICES": "", "PATH": ""}
    assert "compiled_pickle:" not in start("run_without_gpu", **no_gpu)


@STAND_IN[0]
@STAND_IN[1]
def test_a_gpu_of_another_name_says_so_and_runs_the_same_binaries(on_stand_in):
    errors = on_stand_in("gpu_of_another_name", GPU_NAME="Stand-in B")
    assert errors.count("built for Stand-in A, and here there is Stand-in B") == 1


@pytest.mark.cuda
def test_loading_leaves_cuda_alone_and_works_in_a_forked_worker(on_gpu):
    assert "compiled_pickle:" not in on_gpu("load_in_forked_worker")


@pytest.mark.cuda
def test_a_pickle_with_cuda_graphs_and_a_graph_break(on_gpu):
    on_gpu("build_pickle")
    assert "compiled_pickle:" not in on_gpu("run_pickle")
