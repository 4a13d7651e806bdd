"""Hosts that the tests do not run on, by way of fake tensors and stand-ins for what they report."""

import pickle
from types import SimpleNamespace

import pytest
import shapes
import torch
from compiled_pickle import _core, load_kernels, save_kernels
from compiled_pickle._kernels import bundle, host, packing, store
from compiled_pickle._kernels.inductor import gpus, libraries, processor, triton_kernels
from kernel_models import other

pytestmark = pytest.mark.since((2, 13))

ON_CPU = bundle.Stored("other", False, 1, None, (), (("key", b"library"),), pickle.dumps({}))
ON_GPU = ON_CPU._replace(gpu="/sm_80", gpu_name="A100", triton="3.0", libraries=())


@pytest.fixture
def cpu(monkeypatch, tmp_path):
    """Returns a function that makes this a host with those flags in /proc/cpuinfo."""

    def become(flags):
        (tmp_path / "cpuinfo").write_text(f"processor\t: 0\nFeatures\t: {flags}\n")
        for cached in (host._cpu_features, processor.enable_amx, packing._pack):
            cached.cache_clear()

    monkeypatch.setattr(host, "_CPU_INFO", tmp_path / "cpuinfo")
    yield become
    become("")


@pytest.fixture
def gpu(monkeypatch):
    """Returns a function that gives this host one GPU."""

    def install(name="A100", major=8, triton="3.0"):
        found = SimpleNamespace(name=name, major=major, minor=0)
        monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: found)
        monkeypatch.setattr(gpus, "visible", lambda: [torch.device("cuda", 3)] if name else [])
        monkeypatch.setattr(libraries, "triton_build", lambda: triton)

    return install


def compiled_with(*graphs):
    function = torch.compile(other, backend="eager")
    kernels = store.kernels_of(_core.recognise(function)[0])
    kernels.is_kept, kernels.loaded = True, list(graphs)
    return function


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({}, None),
        ({"name": "A30"}, "built for A100, and here there is A30"),
        ({"major": 9}, "architecture /sm_80, and here there is /sm_90"),
        ({"triton": "3.1"}, "Triton 3.0, and this is 3.1"),
        ({"name": None}, "here there is no GPU"),
    ],
)
def test_inspect_compares_all_that_torch_does_but_the_index(gpu, inspect, tmp_path, change, reason):
    save_kernels(compiled_with(ON_GPU), tmp_path / "kernels")
    gpu(**change)
    (found,) = inspect(tmp_path / "kernels")["kernels"]
    assert found["fits"] is (reason is None) and (reason is None or reason in found["reason"])


def test_kernels_that_do_not_name_their_gpu_are_not_said_to_fit(gpu):
    gpu()
    payload = bundle.pack([ON_GPU._replace(gpu_name="", triton="")])
    assert "name was not recorded" in bundle.describe(payload)["reason"]


@pytest.mark.filterwarnings("error::UserWarning")
def test_saving_and_loading_touch_no_device(monkeypatch, tmp_path):
    function = compiled_with(ON_GPU)
    monkeypatch.setattr(torch.backends.cuda, "is_built", lambda: True)
    for name in ("_lazy_init", "is_available", "device_count", "get_device_properties"):
        monkeypatch.setattr(torch.cuda, name, lambda *args: pytest.fail("CUDA was asked"))
    save_kernels(function, tmp_path / "kernels")
    for twin in (pickle.loads(pickle.dumps(function)), load_kernels(other, tmp_path / "kernels")):
        assert b"CPKERNEL" in pickle.dumps(twin)


def test_the_cpu_matters_only_to_graphs_with_cpp_kernels(cpu, gpu, inspect, tmp_path):
    cpu("avx2 avx512f")
    mixed = ON_GPU._replace(frame="mixed", libraries=ON_CPU.libraries)
    save_kernels(compiled_with(ON_GPU, mixed, ON_CPU), tmp_path / "kernels")
    cpu("avx2")
    gpu()
    fits = [payload["fits"] for payload in inspect(tmp_path / "kernels")["kernels"]]
    assert fits == [True, False, False]


@pytest.mark.parametrize(("bits", "fits"), [(128, False), (256, True), (512, False), (0, False)])
def test_the_length_of_sve_vectors_must_be_equal(cpu, monkeypatch, bits, fits):
    cpu("asimd sve")
    monkeypatch.setattr(processor, "sve_bits", lambda: bits)
    payload = bundle.pack([ON_CPU])
    monkeypatch.setattr(processor, "sve_bits", lambda: 256)
    found = bundle.describe(payload)
    assert found["fits"] is fits and (fits or "SVE" in found["reason"])


def test_the_length_of_sve_vectors_is_read_from_linux():
    assert (processor.sve_bits() >= 128) == ("sve" in host.this_host()["cpu"])


def test_amx_kernels_need_the_permission_of_linux(cpu, monkeypatch):
    cpu("avx512f amx_tile amx_bf16")
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: True)
    payload = bundle.pack([ON_CPU])
    assert bundle.describe(payload)["fits"]
    cpu("avx512f amx_tile amx_bf16")
    monkeypatch.setattr(torch.cpu, "_init_amx", lambda: False)
    assert "amx_bf16 amx_tile" in bundle.describe(payload)["reason"]


def test_a_graph_is_filed_by_the_devices_of_its_tensors():
    found = []

    def backend(graph, inputs):
        found.append({device.type for device in gpus.devices_of(graph, inputs)})
        return graph

    torch.compile(lambda x: x.sin(), backend=backend)(shapes.X)
    torch.compile(lambda x: x.to("meta").sin(), backend=backend)(shapes.X)
    assert found == [{"cpu"}, {"cpu", "meta"}]


def test_a_tuning_is_shared_by_the_gpus_of_one_kind():
    source = "triton_meta={{'device': DeviceProperties(type='cuda', index={}, cc={})}}"
    keys = [triton_kernels._kernel_key(source.format(*gpu)) for gpu in ((0, 80), (7, 80), (0, 90))]
    assert keys[0] == keys[1] != keys[2]
