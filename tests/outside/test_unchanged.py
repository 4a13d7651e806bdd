"""What must not cause a miss."""

import os
import shutil

import pytest

pytestmark = [pytest.mark.datasets, pytest.mark.ecosystem]


def test_a_result_whose_run_was_not_observed_is_used_only_without_observing(project):
    first = project.run("text", settings={"observe": False})
    project.write({"a.txt": 2})
    assert project.run("text", settings={"observe": False}).values == first.values
    observed = project.run("text")
    assert observed.is_recomputed and "was not observed" in observed.said[0]
    assert project.run("text", settings={"observe": False}).is_hit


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


def test_the_runs_own_files_must_be_as_it_left_them(project):
    project.run("scratch_files")
    again = project.run("scratch_files")
    assert again.is_hit, again.said
    for name in ("copy.txt", "scratch.pt", "scratch.parquet", "scratch.safetensors"):
        project.write({name: "other"})
        again = project.run("scratch_files")
        assert again.is_recomputed and f"{name}, which it writes, changed" in again.said[0]


def test_a_file_that_the_run_fetched_is_fetched_again(project):
    project.run("fetched_if_missing")
    assert project.run("fetched_if_missing").is_hit
    project.write({"fetched.txt": None})
    assert project.run("fetched_if_missing").is_recomputed
    project.write({"fetched.txt": 2})
    assert project.run("fetched_if_missing").is_recomputed


def test_noise_and_the_variables_of_libraries_do_not_count(project):
    project.run("noise")
    project.write({"train.log": 2, "data/__pycache__/a.pyc": 1})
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
