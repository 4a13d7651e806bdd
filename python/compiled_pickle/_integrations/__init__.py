"""One module for each library. Importing these imports none of the libraries."""

from .._fingerprint import plans
from .._patches import when_imported
from . import (
    dask,
    datasets,
    dill,
    joblib,
    pandas,
    pyarrow,
    pydantic,
    text,
    transformers,
)


def install() -> None:
    for integration in (pandas, pyarrow, pydantic, text, transformers):
        plans.rules.update(integration.RULES)
    pydantic.install()
    transformers.install()
    dill.add_rules()
    when_imported("datasets", "fingerprints in Datasets", datasets.install)
    when_imported("joblib.hashing", "fingerprints in joblib", joblib.hash_by_fingerprint)
    when_imported("joblib._parallel_backends", "settings in joblib's workers", joblib.renew_workers)
    when_imported("dask", "fingerprints in dask", dask.install)
