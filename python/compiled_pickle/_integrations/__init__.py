"""One module for each library. Importing these imports none of the libraries."""

from .._fingerprint import plans
from .._hooks import when_imported
from . import (
    accelerate,
    cloudpickle,
    configuration,
    decorators,
    skorch,
    dask,
    datasets,
    dill,
    joblib,
    pandas,
    peft,
    pyarrow,
    pydantic,
    text,
    transformers,
)


def install() -> None:
    for integration in (
        accelerate,
        configuration,
        datasets,
        decorators,
        joblib,
        skorch,
        pandas,
        pyarrow,
        pydantic,
        text,
        transformers,
    ):
        plans.rules.update(integration.RULES)
    pydantic.install()
    configuration.install()
    decorators.install()
    from ._temporary import wrap
    from .._torch.rules.operators import note_kernel

    when_imported("torch", "kernels", lambda t: wrap(t.library.Library, "impl", note_kernel))
    transformers.install()
    when_imported("dill", "pickling with dill", dill.install)
    for name in cloudpickle.COPIES:
        when_imported(name, f"pickling with {name}", cloudpickle.install)
    when_imported("datasets", "fingerprints in Datasets", datasets.install)
    when_imported("joblib.hashing", "fingerprints in joblib", joblib.hash_by_fingerprint)
    when_imported("joblib._parallel_backends", "settings in joblib's workers", joblib.renew_workers)
    when_imported("dask", "fingerprints in dask", dask.install)
    when_imported("peft.utils.integrations", "portable state dicts in PEFT", peft.install)
