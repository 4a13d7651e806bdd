"""What a run does besides returning rows, in new processes, against the same program uncached."""

import ast
import json
import re
import shutil
import zlib
from pathlib import Path

import pytest
import warm_parent

pytestmark = pytest.mark.ecosystem

SCRIPT = Path(__file__).parents[1] / "programs" / "skipped_runs.py"


def marks_of(name):
    """Half of the programs, the same ones as others are added, run only with --exhaustive."""
    if "gpu" in name:
        return [pytest.mark.cuda]
    return [pytest.mark.exhaustive] * (zlib.crc32(name.encode()) % 2)


def programs(*prefixes):
    names = re.findall(rf"^def ((?:{'|'.join(prefixes)})_\w+)", SCRIPT.read_text(), flags=re.M)
    return [pytest.param(name, marks=marks_of(name)) for name in names]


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


@pytest.mark.parametrize("program", programs("needed"))
def test_a_run_whose_changes_are_needed_is_made_again(run, program):
    (_, _, said), _ = unedited_and_edited(run, program)
    assert "runs again, since it changes" in said


@pytest.mark.parametrize("program", programs("insisted"))
def test_so_is_one_that_a_stored_result_cannot_stand_in_for(run, program):
    (_, _, said), _ = unedited_and_edited(run, program)
    assert "runs again, since" in said


def test_a_gradient_that_stops_at_a_stored_result_is_told_of_and_mended(run):
    program = "insisted_by_a_gradient"
    run("first", program, 2, FORWARD_ONLY="1")
    assert run("later", program, 2, FORWARD_ONLY="1")[2] == ""
    assert "this gradient does not reach the weights" in run("later", program, 2)[2]
    assert run("later", program, 2)[0] == run("stock", program, 2, "direct")[0]


def test_a_function_that_follows_the_graph_of_its_argument_is_not_cached(run):
    (result, _, said), _ = unedited_and_edited(run, "through_a_graph")
    assert result == 2 and "a tensor with an autograd graph" in said


def test_a_run_that_changes_state_hits_where_datasets_alone_does(run):
    for parents in (("stock", "stock"), ("first", "later")):
        assert [run(parent, "where_datasets_hits", 0)[1] for parent in parents] == [2, 0]


def test_a_file_that_changed_after_a_worker_read_it_is_read_again(run):
    program = "changed_after_a_worker_read_it"
    assert [run(parent, program, 0)[0] for parent in ("first", "later")] == [4, 10]


def test_a_cached_function_recurses_as_deep_as_without_the_import(run):
    for parent in ("stock", "first"):
        assert run(parent, "recursive", 170)[0] == [170, 170, True]


def test_a_folder_that_was_removed_is_made_again(run, tmp_path):
    expected = run("first", "harmless_folder", 2)[:2]
    shutil.rmtree(tmp_path / "ours" / "made")
    assert run("later", "harmless_folder", 2)[:2] == expected


@pytest.mark.parametrize("program", programs("harmless", "drawn", "found", "later", "saved"))
def test_any_other_is_skipped(run, program):
    (_, computed, said), _ = unedited_and_edited(run, program)
    assert computed == 0, said


@pytest.mark.parametrize("program", ["needed_by_the_script", "needed_in_fn_kwargs"])
def test_the_pattern_that_is_suggested_lets_it_be_skipped(run, program):
    run("first", program, 2)
    [pattern] = ast.literal_eval(re.search(r"ignore=(.*)\)", run("later", program, 2)[2])[1])
    assert [run("later", program, 2, IGNORE=pattern)[1] for _ in "ab"][1] == 0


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
    assert "the seed of torch.random changed" in said
    assert "configure(ignore=['torch.random'])" in said
    assert run("later", "drawn_by_torch", 7, IGNORE="torch.random")[1] == 0
    assert run("later", "drawn_by_torch", 2)[0][0] == first


def test_without_a_seed_any_sample_will_do(run):
    first, computed, _ = run("first", "unseeded", 0)
    assert computed == 4
    assert run("later", "unseeded", 0)[:2] == (first, 0)


def test_without_a_seed_each_call_in_a_process_has_a_sample_of_its_own(run):
    samples = run("first", "unseeded_in_each_epoch", 0)[0]
    assert len(set(samples)) == 6
    assert run("later", "unseeded_in_each_epoch", 0)[:2] == (samples, 0)


def test_the_very_same_tensor_gets_the_same_sample_until_there_is_a_new_seed(run):
    for parent, expected in (("stock", 2), ("first", 3), ("later", 0)):
        (pairs, last), computed, _ = run(parent, "same_tensor_twice", 7)
        assert [len(set(pair)) for pair in pairs] == [1, 1] and computed == expected
        assert (last == pairs[0][0]) == (parent == "stock")


@pytest.mark.parametrize("content", [b"", b"\xff", b"[]", b'{"random": {}}'])
@pytest.mark.parametrize(
    ("program", "suffix"), [("needed_by_the_script", "effects"), ("drawn_by_torch", "random")]
)
def test_a_damaged_note_spoils_no_result(run, tmp_path, program, suffix, content):
    expected = run("first", program, 2)[0]
    notes = list(tmp_path.rglob(f"*.{suffix}"))
    assert notes
    for path in notes:
        path.write_bytes(content)
    assert run("later", program, 2)[0] == expected


def test_a_run_that_an_earlier_release_noted_is_made_again(run, tmp_path):
    expected = run("first", "needed_by_the_script", 2)[:2]
    for path in tmp_path.rglob("*.effects"):
        path.unlink()
    assert run("later", "needed_by_the_script", 2)[:2] == expected
