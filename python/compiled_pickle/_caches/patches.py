"""The patches on the caches of Datasets, joblib and dask."""

import functools

from .._patching import Patch, Table

# Many projects have a module named `datasets`, but only Hugging Face's has this one.
DATASETS_MODULE = "datasets.packaged_modules"

_DATASETS = functools.partial(Patch, after=DATASETS_MODULE)
_JOBLIB = functools.partial(Patch, after="joblib")

TABLE: Table = {
    "datasets": [
        _DATASETS(
            "datasets.fingerprint:Hasher.hash",
            "Gives a value that uses PyTorch its fingerprint",
            wrap="datasets.hooks:hash_value",
        ),
        _DATASETS(
            "datasets.fingerprint:Hasher.update",
            "Gives a compiled object the type of its original",
            wrap="datasets.hooks:update_hasher",
        ),
        _DATASETS(
            "datasets.fingerprint:update_fingerprint",
            "Hashes a transform and its arguments as one key",
            wrap="datasets.hooks:update_fingerprint",
            aliases=("datasets.arrow_dataset:update_fingerprint",),
        ),
        _DATASETS(
            "datasets.builder:BuilderConfig.create_config_id",
            "Hashes a generator and its arguments as one key",
            wrap="datasets.hooks:create_config_id",
        ),
        *(
            _DATASETS(
                f"datasets.arrow_dataset:Dataset.{name}",
                "Follows the call, to note what it loads and to say why it misses",
                wrap=f"datasets.hooks:{function}",
            )
            for name, function in (
                ("map", "map_rows"),
                ("filter", "filter_rows"),
                ("from_generator", "from_generator"),
            )
        ),
        *(
            _DATASETS(
                f"datasets.{target}",
                "Tells that the cache has missed, and reuses the rows that are stored",
                wrap=f"datasets.hooks:{function}",
            )
            for target, function in (
                ("arrow_dataset:Dataset._map_single", "map_shard"),
                ("builder:GeneratorBasedBuilder._prepare_split", "prepare_split"),
            )
        ),
        *(
            _DATASETS(
                f"datasets.{module}:iflatmap_unordered",
                "The same under `num_proc`, and gathers what the workers read",
                wrap="datasets.hooks:run_in_pool",
            )
            for module in ("arrow_dataset", "builder")
        ),
        _DATASETS(
            "datasets.arrow_dataset:Dataset._get_cache_file_path",
            "Gives a result a temporary file when its cache is read-only",
            wrap="datasets.hooks:cache_file_path",
        ),
        _DATASETS(
            "datasets.arrow_writer:ArrowWriter.__init__",
            "Notes a run's temporary file, which the next run removes if this one is killed",
            wrap="datasets.hooks:open_writer",
        ),
        _DATASETS(
            "datasets.arrow_dataset:Dataset.cleanup_cache_files",
            "Removes the records of the results that it removes",
            wrap="datasets.hooks:clean_up",
        ),
    ],
    "joblib": [
        _JOBLIB(
            "joblib.hashing:Hasher.save",
            "Gives tensors, modules and compiled functions their fingerprints",
            wrap="joblib:save",
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._get_args_id",
            "Keys a call that uses PyTorch on the function and its arguments together",
            wrap="joblib:key_of_call",
        ),
        *(
            _JOBLIB(
                f"joblib.memory:MemorizedFunc.{name}",
                "Follows the call, to note what it loads and to say why it misses",
                wrap=f"joblib:{function}",
            )
            for name, function in (("_cached_call", "call_cached"), ("call", "call_anew"))
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc.check_call_in_cache",
            "Answers for such a call without changing the cache or the program",
            wrap="joblib:is_in_cache",
        ),
        *(
            _JOBLIB(
                f"joblib.{target}",
                "Counts and removes a result's records with it",
                wrap=f"joblib:{function}",
            )
            for target, function in (
                ("_store_backends:FileSystemStoreBackend.get_items", "list_items"),
                ("_store_backends:StoreBackendMixin.enforce_store_limits", "enforce_limits"),
                ("memory:MemorizedResult.clear", "clear_result"),
            )
        ),
        *(
            _JOBLIB(
                f"joblib.{target}",
                "Has `Parallel`'s workers import this package, if they may call a cached function",
                wrap=f"joblib:{function}",
                is_optional=True,  # `submit` was `apply_async` before joblib 1.5
            )
            for target, function in (
                ("memory:MemorizedFunc.__init__", "note_cached_function"),
                ("_parallel_backends:LokyBackend.submit", "submit_job"),
                ("_parallel_backends:LokyBackend.apply_async", "submit_job"),
            )
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._call",
            "Tells that the cache has missed, and the function is about to run",
            wrap="joblib:begin_run",
        ),
        _JOBLIB(
            "joblib.memory:AsyncMemorizedFunc._call",
            "The same, for a coroutine",
            wrap="joblib:begin_coroutine",
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._after_call",
            "Stores a result under a key that takes in what the function read",
            wrap="joblib:store_result",
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._check_previous_func_code",
            "joblib would empty the cache of a partial or a callable object in each process",
            wrap="joblib:is_code_unchanged",
        ),
        _JOBLIB(
            "joblib._parallel_backends:LokyBackend._prepare_worker_env",
            "Reused workers would keep earlier settings",
            wrap="joblib:worker_environment",
        ),
    ],
    "dask": [
        Patch(
            "dask.tokenize:normalize_token",
            "Gives a value that uses PyTorch its fingerprint, in place of a hash of its pickle",
            run="dask:register",
            after="dask",
        ),
        Patch(
            "dask.tokenize:_tokenize",
            "Lets a token show the weights that two arguments share",
            wrap="dask:tokenize",
            after="dask",
        ),
    ],
}
