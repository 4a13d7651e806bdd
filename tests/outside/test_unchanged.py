"""What must not cause a miss."""

import os
import shutil

import pytest

pytestmark = [pytest.mark.datasets, pytest.mark.ecosystem]


def test_a_run_that_reads_nothing_keeps_its_key_and_leaves_no_record(project):
    observed = project.run("nothing")
    unobserved = project.run("nothing", settings={"observe": False})
    assert unobserved.is_hit and unobserved.fingerprint == observed.fingerprint
    assert not project.records()


def test_an_entry_with_no_record_hits(project):
    project.install(1, "1")
    unobserved = project.run("package", settings={"observe": False})
    observed = project.run("package")
    assert observed.is_hit and observed.fingerprint == unobserved.fingerprint
    project.install(2, "2")
    assert project.run("package").is_recomputed


def test_observing_can_be_turned_off(project):
    first = project.run("text", settings={"observe": False})
    project.write({"a.txt": 2})
    assert project.run("text", settings={"observe": False}).values == first.values
    assert not project.records()


def test_a_package_counts_by_version(project):
    project.install(1, "1")
    first = project.run("package")
    project.install(2, "1")
    assert project.run("package").values == first.values


def test_a_touched_or_replaced_file_hits(project):
    project.run("text")
    os.utime(project.folder / "a.txt", (1, 1))
    assert project.run("text").is_hit
    shutil.copy(project.folder / "b.txt", project.folder / "new")
    os.replace(project.folder / "new", project.folder / "a.txt")
    assert project.run("text").is_hit


@pytest.mark.parametrize("options", [{}, {"cache": "by_joblib"}], ids=str)
def test_the_runs_own_files_do_not_count(project, options):
    project.run("scratch_files", **options)
    again = project.run("scratch_files", **options)
    assert again.is_hit, again.said
    project.write(dict.fromkeys(["copy.txt", "scratch.pt", "scratch.parquet", "seen.db"]))
    project.write({"count.txt": 100, "scratch.safetensors": "x"})
    again = project.run("scratch_files", **options)
    assert again.is_hit, again.said


def test_a_file_that_the_run_fetched_may_go_but_not_change(project):
    project.run("fetched_if_missing")
    project.write({"fetched.txt": None})
    assert project.run("fetched_if_missing").is_hit
    project.write({"fetched.txt": 2})
    assert project.run("fetched_if_missing").is_recomputed


def test_noise_and_the_variables_of_libraries_do_not_count(project):
    project.write({"job.lock": 1})
    project.run("noise")
    project.write({"job.lock": 2, "data/run.log": 1, "data/__pycache__/a.pyc": 1})
    project.environment = {"TMPDIR": str(project.folder), "HOME": str(project.folder)}
    assert project.run("noise").is_hit


def test_one_map_does_not_depend_on_what_another_read(project):
    project.steps({"name": "text"}, {"name": "other_text"})
    project.write({"a.txt": 2})
    changed, other = project.steps({"name": "text"}, {"name": "other_text"})
    assert changed.is_recomputed and other.is_hit


@pytest.mark.parametrize("name", ["text", "beside_code", "descriptor"])
def test_a_project_moves_with_its_cache(project, name):
    steps = [{"name": name, "cache": cache} for cache in ("by_map", "by_generator", "by_joblib")]
    project.steps(*steps)
    project.folder = project.folder.rename(project.folder.with_name("moved"))
    assert all(each.is_hit for each in project.steps(*steps))
    project.folder = shutil.copytree(project.folder, project.folder.with_name("copied"))
    assert all(each.is_hit for each in project.steps(*steps))
    project.write({"a.txt": 2})
    assert all(each.is_recomputed for each in project.steps(*steps))
