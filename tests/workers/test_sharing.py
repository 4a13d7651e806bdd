"""How tensors and arrays reach forked workers, and that each job still has a copy of its own."""

import functools
import pickle
import resource

import dill
import numpy
import pytest
import sharing
import torch
from sharing import COUNT

pytestmark = pytest.mark.datasets


@pytest.fixture
def rows(tmp_path, monkeypatch):
    import datasets
    import multiprocess

    monkeypatch.chdir(tmp_path)
    earlier = multiprocess.get_start_method()
    multiprocess.set_start_method("fork", force=True)
    yield datasets.Dataset.from_dict({"n": [0, 1, 2]})
    multiprocess.set_start_method(earlier, force=True)
    assert not sharing.open_ram_files()


def mapped(rows, function, **options):
    return rows.map(function, num_proc=3, remove_columns="n", **options).to_dict()


def held(shape, values):
    at = sharing.address(values)
    return {
        "object": {"function": sharing.Writer(values)},
        "closure": {"function": lambda row: sharing.write(row, values, at)},
        "partial": {"function": functools.partial(sharing.write, values=values, at=at)},
        "fn_kwargs": {"function": sharing.write, "fn_kwargs": {"values": values, "at": at}},
    }[shape]


@pytest.mark.parametrize("shape", ["object", "closure", "partial", "fn_kwargs"])
@pytest.mark.parametrize("library", [torch, numpy])
def test_a_fork_copies_nothing_and_writes_stay_in_their_shard(rows, library, shape):
    values = library.zeros(COUNT)
    at = sharing.address(values)
    assert mapped(rows, **held(shape, values)) == {"first": [0] * 3, "how": ["inherited"] * 3}
    assert sharing.address(values) == at and not values.any()


def test_filter_and_from_generator(rows, tmp_path):
    writer = sharing.Writer(torch.zeros(COUNT))
    expected = {"first": 0, "how": "inherited"}
    assert len(rows.filter(lambda row: writer(row) == expected, num_proc=3)) == 3

    def generate(shards, writer):
        yield from map(writer, shards)

    arguments = {"shards": [1, 2], "writer": writer}
    made = rows.from_generator(generate, gen_kwargs=arguments, num_proc=2, cache_dir=tmp_path)
    assert list(made) == [expected] * 2


def test_the_parents_tensor_and_its_pickles_are_as_they_were(rows):
    values = torch.zeros(COUNT)
    before = pickle.dumps(values), dill.dumps(values)
    rows = rows.map(lambda row: {"size": len(dill.dumps(values))}, num_proc=3)
    assert min(rows["size"]) > 4 * COUNT
    assert (pickle.dumps(values), dill.dumps(values)) == before
    assert not values.is_shared() and len(values.resize_(2 * COUNT)) == 2 * COUNT


def test_ties_views_dtypes_and_requires_grad_survive(rows):
    found = sharing.assortment()
    assert all(mapped(rows, sharing.check_assortment, fn_kwargs={"found": found})["checked"])
    assert found["base"][8] == 8 and found["frozen"][0] == 0


@pytest.mark.since((2, 3))
def test_newer_dtypes_survive(rows):
    values = torch.ones(2 * COUNT).to(torch.float8_e4m3fn)
    found = mapped(rows, lambda row: {"sum": float(values.float().sum()), "as": str(values.dtype)})
    assert found == {"sum": [2 * COUNT] * 3, "as": [str(values.dtype)] * 3}


def in_shared_memory(folder):
    return torch.zeros(COUNT).share_memory_()


def in_a_writable_file(folder):
    return numpy.asarray(numpy.memmap(folder / "values", "f4", "w+", shape=COUNT))


def in_a_read_only_file(folder):
    numpy.save(folder / "values.npy", numpy.zeros(COUNT))
    return numpy.asarray(numpy.load(folder / "values.npy", mmap_mode="r"))


def in_bytes(folder):
    return numpy.frombuffer(bytes(8 * COUNT))


@pytest.mark.parametrize(
    "make", [in_shared_memory, in_a_writable_file, in_a_read_only_file, in_bytes]
)
def test_memory_that_a_fork_does_not_copy_goes_in_a_file(rows, tmp_path, make):
    values = make(tmp_path)
    assert mapped(rows, sharing.Writer(values)) == {"first": [0] * 3, "how": ["file"] * 3}
    assert not values.any()


def test_a_jobs_copy_is_not_the_global_that_it_was_copied_from(rows, monkeypatch):
    monkeypatch.setattr(sharing, "REFERENCE", torch.zeros(COUNT))
    found = mapped(rows, sharing.ComparesWithGlobal(sharing.REFERENCE))
    assert found == {"first": [0] * 3, "how": ["file"] * 3, "reference": [0] * 3}


def test_a_worker_that_runs_several_shards_has_a_fresh_copy_for_each(rows, tmp_path):
    import datasets

    if datasets.__version__.startswith("3."):
        pytest.skip("this Datasets makes one shard for each worker")
    writer = sharing.Writer(torch.zeros(COUNT))
    options = {"cache_file_name": str(tmp_path / "out.arrow"), "new_fingerprint": "given"}
    mapped(rows, writer, **options)
    # Datasets keeps the number of shards of a cache that it finds, whatever `num_proc` is.
    for shard in sorted(tmp_path.glob("out_*.arrow"))[1:]:
        shard.unlink()
    assert rows.map(writer, num_proc=1, remove_columns="n", **options)["first"][:] == [0] * 3


def test_a_pool_of_the_users_own_is_left_alone(rows):
    from datasets.arrow_dataset import iflatmap_unordered
    from multiprocess import Pool

    writer = sharing.Writer(torch.zeros(COUNT))
    with Pool(1) as pool:
        jobs = [{"row": None}]
        found = iflatmap_unordered(pool, lambda row: [writer(row)], kwargs_iterable=jobs)
        assert [each["how"] for each in found] == ["copied"]


def test_what_getstate_makes_goes_in_a_file(rows):
    found = mapped(rows, sharing.Clones(torch.zeros(COUNT)))
    assert found == {"first": [0] * 3, "how": ["file"] * 3}


@pytest.mark.parametrize("library", [torch, numpy])
def test_what_getstate_writes_in_place_reaches_the_worker(rows, library):
    found = mapped(rows, sharing.Counts(library.zeros(COUNT)), new_fingerprint="given")
    assert len(set(found["first"])) == 3 and 0 not in found["first"]


def test_a_hook_that_is_patched_onto_torch_runs_for_each_job(rows, monkeypatch):
    def count(module):
        module.values += 10
        return vars(module)

    monkeypatch.setattr(torch.nn.Identity, "__getstate__", count, raising=False)
    holder = torch.nn.Identity()
    holder.values = torch.zeros(COUNT)
    found = mapped(rows, lambda row: {"first": float(holder.values[0])}, new_fingerprint="given")
    assert len(set(found["first"])) == 3 and 0 not in found["first"]


@pytest.mark.parametrize("make", [torch.zeros, in_shared_memory])
def test_a_job_may_resize_its_copy(rows, make):
    assert mapped(rows, sharing.Grows(make(COUNT))) == {"size": [2 * COUNT] * 3}


def test_a_job_that_cannot_be_loaded_over_shared_memory_is_sent_again(rows):
    found = mapped(rows, sharing.Unmappable(in_shared_memory(None)))
    assert found == {"first": [0] * 3, "how": ["copied"] * 3}


def test_frames_that_share_an_array_do_not_see_each_others_writes(rows):
    import pandas

    frame = pandas.DataFrame({"a": numpy.zeros(COUNT)})
    part = frame.iloc[: COUNT // 2]

    def change(row):
        frame.iloc[0, 0] = 1
        return {"seen": part.iloc[0, 0]}

    assert mapped(rows, change) == {"seen": [0] * 3}


def test_with_no_room_for_a_file_the_job_is_pickled(rows):
    writer = sharing.Writer(in_shared_memory(None))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (2 * COUNT, limits[1]))
    try:
        found = mapped(rows, writer)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert found == {"first": [0] * 3, "how": ["copied"] * 3}


def test_errors_are_the_programs_own(rows):
    values, generator = in_shared_memory(None), (n for n in ())
    with pytest.raises(ZeroDivisionError):
        mapped(rows, lambda row: {"n": len(values) / 0})
    with pytest.raises((TypeError, pickle.PicklingError), match="generator"):
        mapped(rows, lambda row: {"n": next(generator, len(values))}, new_fingerprint="given")
