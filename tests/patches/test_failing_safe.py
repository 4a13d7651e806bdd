"""A library whose internals have moved costs one warning and one feature, and nothing else."""

import gc
import json
import pickle
import warnings

import pytest
import shapes
import torch
from compiled_pickle import _patching, fingerprint, keep_kernels
from compiled_pickle._kernels.inductor.notes import Graph

IS_RECENT = shapes.TORCH >= (2, 13)


def test_only_the_feature_that_does_not_fit_turns_off(fork_program):
    expected = {
        "a_target_is_gone": (["tensor_marks"], "_get_obj_state is missing"),
        "dynamo_is_rearranged": (["recognising compiled objects"], "compiled objects' is off"),
        "features_are_disabled": (["pickle", "kernels"], None),
        "a_disabled_name_is_wrong": ([], "names kernel, but the features are modules, "),
    }
    if IS_RECENT:
        expected |= {
            "a_parameter_is_renamed": (["kernels"], "has no `entry` where expected"),
            "a_parameter_is_added": ([], None),
            "our_hook_fails_while_compiling": (["kernels"], "ZeroDivisionError"),
        }
    outcomes = json.loads(fork_program("unrecognised_torch.py", *expected).stdout)
    for name, (off, warning) in expected.items():
        found = outcomes[name]
        assert found["off"] == off, name
        assert [warning in text for text in found["warnings"]] == [True] * bool(warning), found
        assert found["watches graphs"] == (IS_RECENT and "kernels" not in off), name
        assert found["hooks pickle"] == (
            name not in ("features_are_disabled", "dynamo_is_rearranged")
        )
        assert found["fingerprint"] == fingerprint(torch.nn.ReLU())


def test_doctor_lists_the_table_and_fails_when_a_patch_does_not_work(fork_program):
    done = fork_program(
        "doctor_after_damage.py",
        check=False,
        COMPILED_PICKLE_DISABLE="dill cloudpickle portable_state_dicts",
    )
    assert done.returncode == 1 and "FAILED pickle" in done.stdout
    assert "off    dill: disabled" in done.stdout and "dill: needs the feature" in done.stdout
    listed = [
        line.split()[1].rstrip(":")
        for line in done.stdout.partition("Features")[2].splitlines()[1:]
        if line[0] != " "
    ]
    assert listed == list(_patching.features) and "torch:nn.Module.__reduce_ex__" in done.stdout


def graphs_held():
    gc.collect()
    return [each for each in gc.get_objects() if type(each) is Graph]


@pytest.mark.since((2, 13))
def test_graphs_are_held_no_longer_than_dynamo_holds_them():
    function = torch.compile(shapes.scale, backend="eager")
    counts = []
    for size in range(2, 8):
        function(torch.ones(size))
        torch.compile(shapes.Net(), backend="eager")(torch.ones(size, 3))
        torch._dynamo.reset()
        counts.append(len(graphs_held()))
    assert counts[-1] <= counts[1]


@pytest.mark.inductor
@pytest.mark.since((2, 13))
def test_native_code_is_not_held_until_it_is_kept():
    known = graphs_held()
    function = torch.compile(shapes.scale)
    function(shapes.X)
    (graph,) = (each for each in graphs_held() if each not in known)
    assert graph.libraries and not any(type(each) is bytes for each in graph.libraries.values())
    torch._dynamo.reset()
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert b"CPKERNEL" in pickle.dumps(keep_kernels(function))


def test_the_package_works_with_every_feature_disabled(fork_program, tmp_path):
    values = [shapes.build(name) for name in ("module", "function", "forward")]
    (tmp_path / "stored").write_bytes(pickle.dumps(values))
    done = fork_program(
        "everything_disabled.py", COMPILED_PICKLE_DISABLE=",".join(_patching.features)
    )
    assert "compiled_pickle" not in done.stderr


@pytest.mark.datasets
def test_nothing_is_reused_when_the_observer_cannot_be_installed(run_program):
    done = run_program("observer_does_not_fit.py")
    assert done.stdout.split() == ["1.0", "2.0", "3.0"]
    assert "what it reads cannot be observed" in done.stderr
