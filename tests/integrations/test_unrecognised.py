"""A library whose internals have moved costs a warning, and never the user's import."""

import pytest


@pytest.mark.parametrize(
    ("breakage", "feature"),
    [
        (
            "import torch._dynamo; del torch._dynamo.eval_frame.DisableContext",
            "recognising compiled",
        ),
        ("import torch; del torch._TorchCompileInductorWrapper", "recording backends"),
        pytest.param(
            "import datasets; del datasets.fingerprint.Hasher",
            "fingerprints in Datasets",
            marks=pytest.mark.datasets,
        ),
    ],
)
def test_a_warning_names_what_is_off(python, breakage, feature):
    done = python(f"""
        {breakage}
        import compiled_pickle
        print(len(compiled_pickle.fingerprint(1)))
    """)
    assert done.stdout == "32\n"
    assert f"compiled_pickle: {feature}" in done.stderr and "doctor" in done.stderr


def test_doctor_fails_when_a_hook_is_off(python):
    script = """
        import sys, torch._dynamo
        from compiled_pickle._cli import main
        torch.nn.Module.__reduce_ex__ = object.__reduce_ex__
        sys.exit(main(["doctor"]))
    """
    done = python(script, check=False)
    assert done.returncode == 1 and "FAILED pickle" in done.stdout
