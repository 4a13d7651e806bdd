"""A Lightning module counts without its trainer."""

from ..rules import Rule, Rules

RULES: Rules = {
    # Its pickle leaves out the trainer, which leads to the optimizers and the logged metrics.
    f"{package}:LightningModule": Rule(ignored=["_trainer"])
    for package in ("lightning", "pytorch_lightning")
}
