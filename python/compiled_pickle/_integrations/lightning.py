"""Lightning's Trainer calls a model's steps, and compiles them when it is given a wrapper."""

from .._fingerprint.rules import Rule, Rules
from .._torch import in_place

_STEPS = ("training_step", "validation_step", "test_step", "predict_step")

RULES: Rules = {
    # Its pickle leaves out the trainer, which leads to the optimizers and the logged metrics.
    f"{package}:LightningModule": Rule(ignored=["_trainer"])
    for package in ("lightning", "pytorch_lightning")
}


def install() -> None:
    for package in ("lightning.pytorch", "pytorch_lightning"):
        in_place.entry_methods[f"{package}.core.module.LightningModule"] = _STEPS
