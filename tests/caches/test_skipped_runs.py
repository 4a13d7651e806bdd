"""What a run does besides returning rows, in new processes, against the same program uncached."""

import json
import re
import shutil
from pathlib import Path

import pytest
import warm_parent
from sample import marks_of

pytestmark = pytest.mark.datasets

SCRIPT = Path(__file__).parents[1] / "programs" / "skipped_runs.py"
#: These use libraries that the runs on other versions lack.
OF_OTHER_LIBRARIES = ("restored_metric", "skipped_rich_progress")


def programs(*prefixes):
    def marks(name):
        yield from [pytest.mark.cuda] if "gpu" in name else marks_of(name)
        if name in OF_OTHER_LIBRARIES or name.startswith(("found", "saved", "later", "drawn")):
            yield pytest.mark.ecosystem

    names = re.findall(rf"^def ((?:{'|'.join(prefixes)})_\w+)", SCRIPT.read_text(), flags=re.M)
    return [pytest.param(name, marks=list(marks(name))) for name in names]


@pytest.fixture
def run(tmp_path):
    """Returns the result, the number of rows computed, and what was said."""

    def run(parent, *arguments, **environment):
        (folder := tmp_path / ("direct" if parent == "stock" else "ours")).mkdir(exist_ok=True)
        if "gpu" in arguments[0]:  # CUDA cannot start in a fork of a process that has asked for it
            process = warm_parent.lasting(*["compiled_pickle"] * (parent != "stock"))
        else:
            process = warm_parent.shared(parent)
        done = process.run(SCRIPT, *arguments, folder=folder, **environment)
        return *json.loads(done.stdout), done.stderr

    return run


def unedited_and_edited(run, program):
    """Check all three runs' results, and return the second and third."""
    before, after = (run("stock", program, number, "direct")[0] for number in (2, 5))
    assert before != after
    ours = [
        run(*each) for each in [("first", program, 2), *(("later", program, n) for n in (2, 5))]
    ]
    assert [result for result, _, _ in ours] == [before, before, after]
    return ours[1:]


@pytest.mark.parametrize("program", programs("restored"))
def test_a_hit_puts_plain_data_back(run, program):
    (_, computed, said), _ = unedited_and_edited(run, program)
    assert computed == 0, said
    assert "hit the cache; restored" in said


def test_one_line_names_what_was_restored(run):
    said = unedited_and_edited(run, "restored_statistics")[0][2]
    assert (
        said.splitlines()[0]
        == "compiled_pickle: filter(keep) hit the cache; restored failed, stats"
    )


@pytest.mark.parametrize("program", programs("repeated"))
def test_a_run_that_changes_anything_else_is_made_every_time(run, program):
    (_, computed, said), _ = unedited_and_edited(run, program)
    assert computed > 0 or program in ("repeated_by_an_optimizer", "repeated_by_a_gradient")
    assert re.search("(runs|ran) again, since", said) and "ignore=" not in said


def test_one_line_names_what_it_changed(run):
    said = unedited_and_edited(run, "repeated_training")[0][2]
    assert said == "compiled_pickle: cached(train) runs again, since it changes model.weight\n"


@pytest.mark.parametrize("program", programs("counted"))
def test_a_count_of_calls_is_left_as_it_is(run, program):
    assert [run(parent, program, 0) for parent in ("first", "later")] == [(3, 3, ""), (0, 0, "")]


def test_a_new_split_repeats_only_the_first_batch_of_the_call_that_loaded(run):
    _, (_, computed, said) = unedited_and_edited(run, "loaded_by_fitting_before_a_new_split")
    assert computed == 2 + 2 and "repeating the first batch of an earlier map(scale)" in said


def test_a_gradient_that_stops_at_a_stored_result_is_told_of_and_mended(run):
    program = "repeated_by_a_gradient"
    run("first", program, 2, FORWARD_ONLY="1")
    assert run("later", program, 2, FORWARD_ONLY="1")[2] == ""
    assert "this gradient does not reach the weights" in run("later", program, 2)[2]
    assert run("later", program, 2)[0] == run("stock", program, 2, "direct")[0]


def test_a_function_that_follows_the_graph_of_its_argument_is_not_cached(run):
    (result, _, said), _ = unedited_and_edited(run, "through_a_graph")
    assert result == 2 and "a tensor with an autograd graph" in said


def test_a_file_that_changed_after_a_worker_read_it_is_read_again(run):
    program = "changed_after_a_worker_read_it"
    assert [run(parent, program, 0)[0] for parent in ("first", "later")] == [4, 10]


def test_a_cached_function_recurses_as_deep_as_without_the_import(run):
    for parent in ("stock", "first"):
        assert run(parent, "recursive", 170)[0] == [170, 170, True]


def test_a_folder_that_was_removed_is_made_again(run, tmp_path):
    expected = run("first", "skipped_folder", 2)[:2]
    shutil.rmtree(tmp_path / "ours" / "made")
    assert run("later", "skipped_folder", 2)[:2] == expected


@pytest.mark.parametrize(
    "program", programs("loaded", "skipped", "drawn", "found", "later", "saved")
)
def test_any_other_is_skipped(run, program):
    (_, computed, said), _ = unedited_and_edited(run, program)
    assert computed == 0, said


@pytest.mark.parametrize("program", programs("saved"))
def test_files_that_were_removed_or_overwritten_are_saved_again(run, tmp_path, program):
    expected = run("first", program, 2)[0]
    assert run("later", program, 5)[0] != expected
    assert run("later", program, 2)[0] == expected
    for path in tmp_path.glob("ours/saved *"):
        path.unlink()
    result, _, said = run("later", program, 2)
    assert result == expected and "is gone" in said
    assert run("later", program, 2)[:2] == (expected, 0)


def test_another_seed_is_named_with_the_pattern_that_ignores_it(run):
    first = run("first", "drawn_by_torch", 2)[0][0]
    said = run("later", "drawn_by_torch", 5)[2]
    assert "the seed or position of torch.random changed" in said
    assert "configure(ignore=['torch.random'])" in said
    assert run("later", "drawn_by_torch", 7, IGNORE="torch.random")[1] == 0
    assert run("later", "drawn_by_torch", 2)[0][0] == first


def test_without_a_seed_any_sample_will_do(run):
    first, computed, _ = run("first", "unseeded", 0)
    assert computed == 4
    assert run("later", "unseeded", 0)[:2] == (first, 0)


@pytest.mark.parametrize("program", ["restored_list", "drawn_by_torch", "loaded_with_a_flag"])
def test_whichever_of_our_files_is_lost_or_damaged_the_result_is_right(run, tmp_path, program):
    expected = run("first", program, 2)[0]
    shutil.copytree(tmp_path / "ours", tmp_path / "whole")
    paths = sorted(tmp_path.glob("ours/*/compiled_pickle/*/*.record"))
    assert len(paths) >= 2
    for index, path in enumerate(paths[:3]):
        shutil.rmtree(tmp_path / "ours")
        shutil.copytree(tmp_path / "whole", tmp_path / "ours")
        if index % 2:
            path.unlink()
        else:
            path.write_bytes(path.read_bytes()[:-1])
        assert run("later", program, 2)[0] == expected


def test_a_run_is_made_if_its_record_cannot_be_written(run, tmp_path):
    expected = run("first", "restored_list", 2)[:2]
    for folder in list(tmp_path.glob("ours/*/compiled_pickle")):
        shutil.rmtree(folder)
        folder.touch()
    for _ in "ab":
        *outcome, said = run("later", "restored_list", 2)
        assert tuple(outcome) == expected and "its record cannot be written" in said
