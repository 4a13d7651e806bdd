"""One module for each library. Importing these imports none of the libraries."""

from .._fingerprint import plans
from . import (
    accelerate,
    configuration,
    datasets,
    decorators,
    diffusers,
    dill,
    handles,
    huggingface_hub,
    joblib,
    lightning,
    pandas,
    peft,
    pyarrow,
    pydantic,
    sklearn,
    skorch,
    text,
    transformers,
)


def install() -> None:
    """Add the libraries' rules and classes. Their patches are in `_patches.py`."""
    with_more = (configuration, decorators, pydantic, transformers)
    with_rules = (accelerate, datasets, handles, joblib, lightning, pandas, pyarrow, sklearn)
    for integration in (*with_more, *with_rules, skorch, text):
        plans.rules.update(integration.RULES)
    for integration in (*with_more, diffusers, huggingface_hub, lightning, peft):
        integration.install()
    dill.add_rules()
