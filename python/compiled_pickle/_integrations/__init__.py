"""One module for each library. Importing these imports none of the libraries."""

from .._fingerprint import plans
from . import (
    accelerate,
    configuration,
    datasets,
    decorators,
    diffusers,
    dill,
    joblib,
    lightning,
    pandas,
    peft,
    pyarrow,
    pydantic,
    skorch,
    text,
    transformers,
)


def install() -> None:
    """Add the libraries' rules and classes. Their patches are in `_patches.py`."""
    with_more = (configuration, decorators, pydantic, transformers)
    for integration in (*with_more, accelerate, datasets, joblib, pandas, pyarrow, skorch, text):
        plans.rules.update(integration.RULES)
    for integration in (*with_more, diffusers, lightning, peft):
        integration.install()
    dill.add_rules()
