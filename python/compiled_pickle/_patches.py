"""Every change that this package makes to another library, and the one way to make it.

`TABLE` lists the patches by feature. A patch is applied when its library is imported, and some wait
for an event as well. If one cannot be applied, those of its feature that were are undone, and one
warning says that the feature is off. Functions are named by text, so that this module imports no
library and any module of the package can import it.
"""

import dataclasses
import enum
import functools
import inspect
import os
import pkgutil
import re
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import wrapt

from . import _core
from ._torch.versions import release

DISABLE_VARIABLE = "COMPILED_PICKLE_DISABLE"


class Event(enum.Enum):
    """What a patch can wait for. See `announce`."""

    COMPILED_OBJECT = "Dynamo is imported, or a compiled object is loaded"
    KERNELS_LOADED = "kernels are first loaded"
    OBSERVED_RUN = "a cache first computes a result"
    PLAIN_KEYS = "plain keys are first loaded"
    PORTABLE = "`portable_state_dicts` is first on"
    SKIP_TRACING = "`skip_tracing` is first asked for"
    WORKER = "a process first runs a job of `num_proc`"


@dataclasses.dataclass(frozen=True)
class Patch:
    """One row of the table. It gives exactly one of `wrap`, `make` and `run`, each as
    "module:function" within this package.

    Attributes:
        target: What is changed, as "module:attribute" or "module:Class.attribute".
        reason: Why, for the manual and for `doctor`.
        wrap: Is called as `wrap(original, /, *args, **kwargs)` in place of the target, whether that
            is a function or any kind of method. The parameters that it names must be the target's
            first ones; one that is positional-only may have another name there.
        make: Takes the target's `Place`, and returns what to put there.
        run: Makes a change that is not an assignment. It may return a function that undoes it.
        parameters: For `make` and `run`, the first parameters that the target must have.
        key: The target is a dict, and the item with this key is what is changed.
        aliases: Other names of the target, which get the same replacement.
        after: The module whose import applies the patch, if it is not the target's own.
        event: What must also have happened.
        since: The first torch that needs the patch.
        before: The first torch that no longer does.
        is_optional: Versions of the library that lack the target do not need the patch.
        fails_safe: An error of `wrap`'s own turns the feature off, and the original is used.
        outlives_failure: Stays in force after such an error, as work under way depends on it.
    """

    target: str
    reason: str
    wrap: str = ""
    make: str = ""
    run: str = ""
    parameters: str = ""
    key: object = None
    aliases: tuple[str, ...] = ()
    after: str = ""
    event: Event | None = None
    since: tuple[int, int] | None = None
    before: tuple[int, int] | None = None
    is_optional: bool = False
    fails_safe: bool = False
    outlives_failure: bool = False

    @property
    def module(self) -> str:
        """The module whose import applies the patch."""
        return self.after or self.target.partition(":")[0]


class ClassMethodBody:
    """The `__func__` of a patched class method. dill and cloudpickle cannot find such a function
    by its name, and would store it by value, together with this module's state."""

    __slots__ = ("__dict__", "__weakref__", "_name", "_patched")
    __wrapped__: Any

    def __init__(self, patched: Any, name: str) -> None:
        self._patched, self._name = patched, name
        functools.update_wrapper(self, patched.__wrapped__)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._patched(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"{self._name}.__func__",)


#: Other packages' own copies of cloudpickle are patched as it is.
_CLOUDPICKLES = ("", "joblib.externals.", "pyspark.", "ray.", "srsly.")
_COMPILED = functools.partial(Patch, event=Event.COMPILED_OBJECT)
_KERNELS = functools.partial(Patch, since=(2, 13), fails_safe=True)
_SKIP_TRACING = functools.partial(Patch, since=(2, 13), after="torch._dynamo")
_OBSERVING = functools.partial(Patch, event=Event.OBSERVED_RUN)
_READERS = "_caches.outside.readers"
# Many projects have a module named `datasets`, but only Hugging Face's has this one.
_DATASETS = functools.partial(Patch, after="datasets.packaged_modules")
_JOBLIB = functools.partial(Patch, after="joblib")
# A target is patched once, so the features that need the same one name the same function.
_LOAD = "_checkpoint.loading:load_state_dict"
_HOTSWAP = "peft.utils.hotswap:hotswap_adapter_from_state_dict"
_WRAPPER = "torch._dynamo.eval_frame:OptimizedModule"
_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"

TABLE: dict[str, list[Patch]] = {
    "modules": [
        Patch(
            "torch:nn.Module.__reduce_ex__",
            "Pickles a compiled module with its arguments and hooks, and keeps `Module.compile()`",
            make="_torch.pickling.modules:reduce_method",
        ),
        Patch(
            f"{_WRAPPER}.__deepcopy__",
            "The original's own `__deepcopy__` would make an eager copy",
            make="_torch.pickling.modules:deepcopy_method",
            after="torch._dynamo",
        ),
        *(
            Patch(
                f"{_WRAPPER}.{name}",
                "Gives a loaded module the attributes that `torch.compile` would have set",
                make="_torch.pickling.dynamo:made_on_demand",
                after="torch._dynamo",
            )
            for name in ("dynamo_ctx", "_torchdynamo_orig_callable")
        ),
        Patch(
            f"{_WRAPPER}.get_compiler_config",
            "Gives a loaded module its `get_compiler_config`",
            make="_torch.pickling.dynamo:made_on_demand",
            after="torch._dynamo",
            before=(2, 14),
        ),
        Patch(
            f"{_WRAPPER}.__getattr__",
            "The same, since `torch.compile` would refuse a module whose class has that name",
            wrap="_torch.pickling.dynamo:get_attribute",
            after="torch._dynamo",
            since=(2, 14),
        ),
    ],
    "compile_args": [
        Patch(
            "torch:_TorchCompileInductorWrapper.__init__",
            "Notes the mode and options as they were given",
            wrap="_torch.pickling.arguments:note_backend",
        ),
        Patch(
            "torch:_TorchCompileWrapper.__init__",
            "Notes the backend, mode and options as they were given",
            wrap="_torch.pickling.arguments:note_backend",
            since=(2, 1),
        ),
        Patch(
            "torch._dynamo:optimize",
            "Notes the other arguments, even after an earlier `from torch import compile`",
            wrap="_torch.pickling.arguments:note_context",
            aliases=("torch._dynamo.eval_frame:optimize",),
        ),
    ],
    "tensor_marks": [
        Patch(
            "torch:_utils._get_obj_state",
            "Leaves the attributes that Dynamo set on a tensor out of its pickle",
            wrap="_torch.pickling.tensor_marks:state_without_marks",
        ),
        Patch(
            "torch._dynamo:decorators.mark_static_address",
            "Tells Dynamo's own calls from yours, whose marks are kept",
            wrap="_torch.pickling.tensor_marks:note_own_mark",
            aliases=("torch._dynamo:mark_static_address",),
            is_optional=True,
            fails_safe=True,
        ),
    ],
    "pickle": [
        *(
            row
            for pickler in ("Pickler", "_Pickler")
            for row in (
                _COMPILED(
                    f"pickle:{pickler}.reducer_override",
                    "A function is stored by name before `copyreg` is asked",
                    make="_pickling.picklers:standard_override",
                ),
                _COMPILED(
                    f"pickle:{pickler}.dump",
                    "Serves a subclass that has its own `reducer_override`, and names the "
                    "argument of `torch.compile` that cannot be pickled",
                    wrap="_pickling.picklers:dump",
                ),
            )
        ),
        _COMPILED(
            "pickle:Pickler",
            "Tests that the C pickler finds the new method, which CPython does not promise",
            run="_pickling.picklers:check_c_pickler",
        ),
    ],
    "deepcopy": [
        _COMPILED(
            "copy:_deepcopy_dispatch",
            "A copy would share a compiled method, and so run the original's weights",
            make="_pickling.copying:function_copier",
            key=FunctionType,
        ),
        _COMPILED(
            "copy:_atomic_types",
            "The same, on Python 3.14",
            make="_pickling.copying:without_functions",
            is_optional=True,
        ),
        _COMPILED(
            "copy:_keep_alive",
            "Compiles the copy of a module whose own `__deepcopy__` left it eager",
            make="_pickling.copying:copy_finisher",
            parameters="x, memo",
        ),
        _COMPILED(
            "torch.fx:GraphModule.__copy__",
            "The same, for `copy.copy`",
            wrap="_pickling.copying:shallow_copy",
        ),
        _COMPILED(
            "torch:nn.Module.__setstate__",
            "After `copy.copy`, a compiled `forward` would read the original's attributes",
            wrap="_torch.in_place:set_state",
        ),
    ],
    "weights_only": [
        Patch(
            "torch:serialization.get_safe_globals",
            "Adds the loaders of compiled modules to the safe list",
            run="_torch.pickling.weights_only:allow_loaders",
            since=(2, 4),
        ),
        Patch(
            "torch:_weights_only_unpickler.Unpickler.load",
            "Keeps compiled objects from running until the load is over",
            wrap="_torch.pickling.weights_only:load",
            since=(2, 4),
        ),
        *(
            Patch(
                f"torch:serialization.{name}",
                "The same, while torch examines what it has unpickled, such as a file's header",
                wrap="_torch.pickling.weights_only:load_file",
                since=(2, 4),
            )
            for name in ("_load", "_legacy_load")
        ),
        Patch(
            "torch:_weights_only_unpickler._get_user_allowed_globals",
            "Skips kernels during a load, while torch's scanner still reports them",
            wrap="_torch.pickling.weights_only:allowed_globals",
            since=(2, 4),
        ),
    ],
    "fork": [
        Patch(
            "os:register_at_fork",
            "A forked child would wait forever on its parent's OpenMP and Inductor threads",
            run="_torch.pickling.forking:register_handlers",
            after="torch",
            is_optional=True,
        ),
    ],
    "export": [
        Patch(
            "torch.export.exported_program:ExportedProgram.__reduce_ex__",
            "An exported program cannot be pickled otherwise",
            make="_torch.export:program_reducer",
        ),
        *(
            Patch(
                f"torch.export.exported_program:ExportedProgram.{name}",
                "Keeps copies of an exported program from going through its pickle",
                make="_torch.export:program_copier",
            )
            for name in ("__copy__", "__deepcopy__")
        ),
        Patch(
            "torch.export._unlift:_StatefulGraphModule.__reduce__",
            "Torch would trace an exported module again, which fails on control flow",
            make="_torch.export:module_reducer",
        ),
    ],
    "kernels": [
        _KERNELS(
            "torch._dynamo.output_graph:OutputGraph.__init__",
            "Notes which compiled object a graph belongs to",
            wrap="_kernels.serving:begin_graph",
        ),
        _KERNELS(
            "torch._dynamo.pgo:update_automatic_dynamic",
            "Makes the same sizes dynamic as in the process that built the kernels",
            wrap="_torch.inductor.sizes:update_from_loaded",
        ),
        _KERNELS(
            f"{_CODECACHE}:PyCodeCache.load_by_key_path",
            "Notes the shared libraries that a graph uses",
            wrap="_torch.inductor.libraries:note_module",
        ),
        _KERNELS(
            f"{_CODECACHE}:CppPythonBindingsCodeCache.load_pybinding_async",
            "Uses a loaded library in place of building one",
            wrap="_torch.inductor.libraries:load_or_build",
            outlives_failure=True,
        ),
        _KERNELS(
            "torch.compiler._cache:CacheArtifactManager.record_artifact",
            "Notes a graph's cache entries",
            wrap="_torch.inductor.entries:note_artifact",
            after=_CODECACHE,
        ),
        _KERNELS(
            f"{_CODECACHE}:FxGraphCachePickler.reducer_override",
            "Torch's cache keys depend on the order of imports. Fixing that makes Inductor's "
            "disk cache miss once after you adopt the package",
            wrap="_torch.inductor.entries:reduce_memory_format",
        ),
        _KERNELS(
            f"{_CODECACHE}:compiled_fx_graph_hash",
            "Bypasses a loaded cache entry that could be stale",
            wrap="_torch.inductor.entries:checked_inductor_key",
        ),
        _KERNELS(
            f"{_AUTOGRAD_CACHE}:autograd_cache_key",
            "Bypasses a loaded cache entry that could be stale",
            wrap="_torch.inductor.entries:checked_autograd_key",
        ),
        _KERNELS(
            f"{_CODECACHE}:FxGraphCache.iterate_over_candidates",
            "Offers loaded cache entries before those on disk",
            wrap="_torch.inductor.entries:inductor_candidates",
        ),
        _KERNELS(
            f"{_AUTOGRAD_CACHE}:AOTAutogradCache.iterate_over_candidates",
            "Offers loaded cache entries before those on disk",
            wrap="_torch.inductor.entries:autograd_candidates",
        ),
        *(
            _KERNELS(
                f"torch._inductor.{target}",
                "Lets Inductor generate source for loaded kernels where there is no compiler",
                wrap=f"_torch.inductor.toolchain:{answer}",
                after=_CODECACHE,
            )
            for target, answer in (
                ("cpu_vec_isa:VecISA.check_build", "check_build"),
                ("cpp_builder:is_gcc", "assume_true"),
                ("cpp_builder:is_msvc_cl", "assume_false"),
            )
        ),
        _KERNELS(
            "torch._inductor.codegen.common:KernelTemplate._template_from_string",
            "Parses Inductor's templates on first use, which shortens its import",
            wrap="_torch.inductor.templates:parse_later",
            event=Event.KERNELS_LOADED,
        ),
        _KERNELS(
            "torch._inductor.compile_fx:compile_fx",
            "Notes the devices that a graph runs on, and serves Triton's binaries to its GPU. "
            "Runs a loaded model's graph eagerly if it has neither kernels nor a compiler",
            wrap="_kernels.serving:compile_for_devices",
        ),
        _KERNELS(
            "torch._inductor.compile_fx:compile_fx_backward",
            "Runs a loaded model's backward graph eagerly if it has neither kernels nor a compiler",
            wrap="_kernels.fallbacks:backward_or_eager",
            event=Event.KERNELS_LOADED,
        ),
        _KERNELS(
            f"{_CODECACHE}:FxGraphHashDetails.__init__",
            "Leaves the host's GPU out of the cache key of a graph that runs on the CPU alone",
            wrap="_torch.inductor.gpus:key_without_gpu",
        ),
        _KERNELS(
            "torch._inductor.async_compile:AsyncCompile.triton",
            "Notes a Triton kernel's best configuration, and supplies a loaded one",
            wrap="_torch.inductor.triton_kernels:compile_tuned",
        ),
    ],
    "skip_tracing": [
        *(
            _SKIP_TRACING(
                f"torch._dynamo.{target}",
                "Notes what Dynamo reads and calls while it traces, as it does not guard all of it",
                wrap=f"_torch.replay.tracing:{function}",
                event=Event.SKIP_TRACING,
            )
            for target, function in (
                ("variables.builder:VariableBuilder.__call__", "note_sourced"),
                ("variables.builder:SourcelessBuilder.create", "note_sourceless"),
                ("source:Source.make_guard", "note_guard"),
                (
                    "symbolic_convert:InliningInstructionTranslator.build_inline_tracer",
                    "note_inlined",
                ),
                ("variables.torch:TorchInGraphFunctionVariable.call_function", "note_folded"),
                ("variables.functions:SkipFunctionVariable.call_function", "note_folded"),
                ("symbolic_convert:InstructionTranslatorBase.step", "note_step"),
                ("variables.builtin:GetAttrBuiltinVariable.call_function", "note_attribute"),
                ("variables.builtin:HasAttrBuiltinVariable.call_function", "note_attribute"),
                ("variables.builtin:BuiltinVariable.call_function", "note_builtin"),
                ("output_graph:OutputGraph.call_user_compiler", "note_graph"),
            )
        ),
        _SKIP_TRACING(
            "torch._dynamo.convert_frame:DynamoOutput.build_guards",
            "Translates a frame's guards into a form that can be stored, if that is asked for",
            wrap="_torch.replay.capture:capture_frame",
            fails_safe=True,
        ),
        _SKIP_TRACING(
            "torch._dynamo.convert_frame:_compile",
            "Gives Dynamo a stored frame whose guards hold, in place of tracing, and remembers "
            "how to trace a frame again",
            wrap="_torch.replay.serving:serve_or_compile",
        ),
        _SKIP_TRACING(
            "torch._dynamo.convert_frame:CatchErrorsWrapper._handle_skip",
            "Notes the code after a graph break that Dynamo leaves eager",
            wrap="_torch.replay.serving:note_outcome",
            fails_safe=True,
        ),
    ],
    "outside_inputs": [
        *(
            _OBSERVING(
                target,
                "Notes the files that a run looks for, which raises no audit event",
                make=f"{_READERS}:probe",
                is_optional=target.startswith("pathlib"),  # Python 3.10 has a copy of its own
            )
            for target in ("os:stat", "os:lstat", "os:access", "pathlib:_NormalAccessor.stat")
        ),
        _OBSERVING(
            "os:readlink",
            "Notes the links that a run resolves before it opens a file",
            make=f"{_READERS}:follow_link",
        ),
        _OBSERVING(
            "os:_Environ.__getitem__",
            "Notes the variables that your code reads",
            make=f"{_READERS}:variable_reader",
            parameters="self, key",
        ),
        _OBSERVING(
            "os:_Environ.__iter__",
            "Notes that your code goes through all variables",
            make=f"{_READERS}:variable_lister",
        ),
    ],
    "native_readers": [
        _OBSERVING(
            "importlib._bootstrap:_load_unlocked",
            "Points each new library's calls of `open`, `stat` and their kin at hooks that note "
            "the path, as is done for those that are loaded already",
            make=f"{_READERS}:after_import",
        ),
    ],
    "onnxruntime": [
        Patch(
            "onnxruntime:InferenceSession.__init__",
            "Notes which state of its file a session has loaded",
            wrap="_integrations.handles:create_session",
        ),
    ],
    "seeds": [
        Patch(
            target,
            "Notes that a global random generator has been seeded",
            wrap=f"_caches.state.random_state:{function}",
        )
        for target, function in (
            ("random:seed", "seed_python"),
            ("numpy.random:seed", "seed_numpy"),
            ("torch:seed", "pick_seed"),
            ("torch:random.seed", "pick_seed"),
            ("torch:cuda.manual_seed", "seed_cuda"),
            ("torch:cuda.manual_seed_all", "seed_cuda"),
        )
    ],
    "dropped_keys": [
        Patch(
            "torch:nn.Module.load_state_dict",
            "Warns when `strict=False` drops keys only because of `_orig_mod`",
            wrap=_LOAD,
        ),
    ],
    "save_pretrained": [
        *(
            Patch(
                f"{target}.save_pretrained",
                "Writes keys that `from_pretrained` loads",
                wrap=f"_integrations.{target.partition('.')[0]}:save_pretrained",
            )
            for target in (
                "transformers.modeling_utils:PreTrainedModel",
                "peft.peft_model:PeftModel",
                "diffusers.models.modeling_utils:ModelMixin",
                "huggingface_hub.hub_mixin:ModelHubMixin",
            )
        ),
        Patch(
            "torch:nn.Module.load_state_dict",
            "Reads those keys back into such a model that has compiled parts",
            wrap=_LOAD,
        ),
        *(
            Patch(
                target,
                "Reads those keys back into such a model that has compiled parts",
                wrap=f"_integrations.{function}",
                is_optional=True,
            )
            for target, function in (
                (
                    "transformers.modeling_utils:convert_and_load_state_dict_in_model",
                    "transformers:load_weights",
                ),
                ("transformers.trainer_utils:load_sharded_checkpoint", "transformers:load_shards"),
                (_HOTSWAP, "peft:hotswap"),
            )
        ),
        Patch(
            "peft.utils.save_and_load:set_peft_model_state_dict",
            "The same, for PEFT's loaders",
            wrap="_integrations.peft:set_state_dict",
            aliases=tuple(
                f"peft{module}:set_peft_model_state_dict"
                for module in ("", ".utils", ".peft_model")
            ),
            after="peft",
        ),
        Patch(
            "accelerate.utils.modeling:load_checkpoint_in_model",
            "The same, for Accelerate's loader",
            wrap="_integrations.accelerate:load_checkpoint",
            aliases=tuple(
                f"accelerate{module}:load_checkpoint_in_model"
                for module in ("", ".utils", ".big_modeling")
            ),
            after="accelerate",
        ),
        Patch(
            "accelerate.utils.modeling:load_state_dict",
            "The same, for Accelerate's loader",
            wrap="_integrations.accelerate:read_checkpoint",
            aliases=("accelerate.utils:load_state_dict",),
            after="accelerate",
        ),
    ],
    "plain_keys": [
        Patch(
            "torch:nn.Module._load_from_state_dict",
            "Passes a compiled module's keys on to its original",
            wrap="_torch.state_dicts:load_own_keys",
            event=Event.PLAIN_KEYS,
        ),
    ],
    "portable_state_dicts": [
        Patch(
            "torch:nn.Module.state_dict",
            "Writes keys without `_orig_mod`",
            wrap="_checkpoint.portable:state_dict",
            event=Event.PORTABLE,
        ),
        Patch(
            "torch:nn.Module.load_state_dict",
            "Reads keys with or without `_orig_mod`",
            wrap=_LOAD,
            event=Event.PORTABLE,
        ),
        Patch(
            "torch.distributed.checkpoint.state_dict:_get_fqns",
            "It insists that a compiled module's keys have `_orig_mod`",
            wrap="_checkpoint.portable:qualified_names",
            event=Event.PORTABLE,
        ),
        Patch(
            "peft.utils.integrations:_TORCH_WRAPPER_NAMES",
            "PEFT would look for keys with `_orig_mod`, and save an empty adapter",
            make="_integrations.peft:WrapperNames",
            event=Event.PORTABLE,
            is_optional=True,
        ),
        Patch(
            _HOTSWAP,
            "PEFT would look for keys with `_orig_mod`, and fail to swap an adapter",
            wrap="_integrations.peft:hotswap",
            event=Event.PORTABLE,
            is_optional=True,
        ),
    ],
    "datasets_hash": [
        *(
            Patch(
                "datasets.utils._dill:Pickler.dispatch",
                "Keeps Datasets' own hash of a value that holds a patched function",
                make="_integrations.dill:save_as_unpatched",
                key=kind,
            )
            for kind in (FunctionType, ClassMethodBody)
        ),
    ],
    "dill": [
        Patch(
            "dill:Pickler.reducer_override",
            "Pickles compiled functions, and torch's configuration modules",
            make="_integrations.dill:reducer_override",
        ),
        Patch(
            "dill:Pickler._batch_setitems",
            "Leaves Dynamo's globals and attributes out of code that is stored by value",
            make="_integrations.dill:batch_setitems",
            parameters="self, items",
        ),
        Patch(
            "dill:detect.globalvars",
            "Keeps dill from collecting the globals of Dynamo's own functions",
            wrap="_integrations.dill:globalvars",
        ),
    ],
    "cloudpickle": [
        row
        for package in _CLOUDPICKLES
        for row in (
            Patch(
                f"{package}cloudpickle:CloudPickler.reducer_override",
                "Pickles compiled functions, and torch's configuration modules",
                make="_integrations.cloudpickle:reducer_override",
                parameters="self, obj",
            ),
            Patch(
                f"{package}cloudpickle:CloudPickler._dynamic_function_reduce",
                "Leaves Dynamo's attributes out of a decorator that is stored by value",
                wrap="_integrations.cloudpickle:reduce_without_marks",
            ),
        )
    ],
    "operators": [
        Patch(
            "torch:library.Library.impl",
            "Notes your operators' kernels for fingerprints, as torch does not give them back",
            wrap="_torch.rules.operators:note_kernel",
            fails_safe=True,
        ),
    ],
    "datasets": [
        _DATASETS(
            "datasets.fingerprint:Hasher.hash",
            "Gives a value that uses PyTorch its fingerprint",
            wrap="_integrations.datasets:hash_value",
        ),
        _DATASETS(
            "datasets.fingerprint:Hasher.update",
            "Gives a compiled object the type of its original",
            wrap="_integrations.datasets:update_hasher",
        ),
        _DATASETS(
            "datasets.fingerprint:update_fingerprint",
            "Hashes a transform and its arguments as one key",
            wrap="_integrations.datasets:update_fingerprint",
            aliases=("datasets.arrow_dataset:update_fingerprint",),
        ),
        _DATASETS(
            "datasets.builder:BuilderConfig.create_config_id",
            "Hashes a generator and its arguments as one key",
            wrap="_integrations.datasets:create_config_id",
        ),
        *(
            _DATASETS(
                f"datasets.arrow_dataset:Dataset.{name}",
                "Follows the call, to note what it loads and to say why it misses",
                wrap=f"_integrations.datasets:{function}",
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
                wrap=f"_integrations.datasets:{function}",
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
                wrap="_integrations.datasets:run_in_pool",
            )
            for module in ("arrow_dataset", "builder")
        ),
        _DATASETS(
            "datasets.arrow_dataset:Dataset._get_cache_file_path",
            "Gives a result a temporary file when its cache is read-only",
            wrap="_integrations.datasets:cache_file_path",
        ),
        _DATASETS(
            "datasets.arrow_writer:ArrowWriter.__init__",
            "Notes a run's temporary file, which the next run removes if this one is killed",
            wrap="_integrations.datasets:open_writer",
        ),
        _DATASETS(
            "datasets.arrow_dataset:Dataset.cleanup_cache_files",
            "Removes the records of the results that it removes",
            wrap="_integrations.datasets:clean_up",
        ),
    ],
    "workers": [
        _DATASETS(
            "multiprocess.pool:Pool.__init__",
            "Finds the weights that the workers of `num_proc` can share",
            wrap="_integrations.datasets:start_pool",
        ),
        Patch(
            "torch:_TorchCompileInductorWrapper.__call__",
            "Lets one worker build a graph, and the others take it from Inductor's cache",
            wrap="_workers.board:compile_in_turn",
            event=Event.WORKER,
            fails_safe=True,
        ),
    ],
    "joblib": [
        _JOBLIB(
            "joblib.hashing:Hasher.save",
            "Gives tensors, modules and compiled functions their fingerprints",
            wrap="_integrations.joblib:save",
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._get_args_id",
            "Keys a call that uses PyTorch on the function and its arguments together",
            wrap="_integrations.joblib:key_of_call",
        ),
        *(
            _JOBLIB(
                f"joblib.memory:MemorizedFunc.{name}",
                "Follows the call, to note what it loads and to say why it misses",
                wrap=f"_integrations.joblib:{function}",
            )
            for name, function in (("_cached_call", "call_cached"), ("call", "call_anew"))
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc.check_call_in_cache",
            "Answers for such a call without changing the cache or the program",
            wrap="_integrations.joblib:is_in_cache",
        ),
        *(
            _JOBLIB(
                f"joblib.{target}",
                "Counts and removes a result's records with it",
                wrap=f"_integrations.joblib:{function}",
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
                wrap=f"_integrations.joblib:{function}",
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
            wrap="_integrations.joblib:begin_run",
        ),
        _JOBLIB(
            "joblib.memory:AsyncMemorizedFunc._call",
            "The same, for a coroutine",
            wrap="_integrations.joblib:begin_coroutine",
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._after_call",
            "Stores a result under a key that takes in what the function read",
            wrap="_integrations.joblib:store_result",
        ),
        _JOBLIB(
            "joblib.memory:MemorizedFunc._check_previous_func_code",
            "joblib would empty the cache of a partial or a callable object in each process",
            wrap="_integrations.joblib:is_code_unchanged",
        ),
        _JOBLIB(
            "joblib._parallel_backends:LokyBackend._prepare_worker_env",
            "Reused workers would keep earlier settings",
            wrap="_integrations.joblib:worker_environment",
        ),
    ],
    "dask": [
        Patch(
            "dask.tokenize:normalize_token",
            "Gives a value that uses PyTorch its fingerprint, in place of a hash of its pickle",
            run="_integrations.dask:register",
            after="dask",
        ),
        Patch(
            "dask.tokenize:_tokenize",
            "Lets a token show the weights that two arguments share",
            wrap="_integrations.dask:tokenize",
            after="dask",
        ),
    ],
}


@dataclasses.dataclass(eq=False)
class Feature:
    """What has become of one feature's patches in this process."""

    name: str
    is_disabled: bool = False  # by the user
    fault: str | None = None  # why it turned itself off
    #: The patches that are in force, each with a function that undoes it.
    applied: list[tuple[Patch, Callable[[], object]]] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a patch's target is."""

    owner: Any
    name: Any

    def get(self) -> Any:
        """Return the target as it is stored, which may be in a base class, or None."""
        if isinstance(self.owner, dict):
            return self.owner.get(self.name)
        spaces = self.owner.__mro__ if isinstance(self.owner, type) else (self.owner,)
        return next((vars(s)[self.name] for s in spaces if self.name in vars(s)), None)

    def _namespace(self) -> Any:
        return self.owner if isinstance(self.owner, dict) else vars(self.owner)

    def _set(self, *value: object) -> None:
        """With no value, delete the name."""
        if isinstance(self.owner, type):
            _core.set_attribute(self.owner, self.name, *value)
        elif value:
            self._namespace()[self.name] = value[0]
        else:
            del self._namespace()[self.name]

    def replace(self, value: object) -> Callable[[], None]:
        """Put `value` here, and return a function that puts back what was here."""
        earlier = [self._namespace()[self.name]] if self.name in self._namespace() else []
        self._set(value)

        def undo() -> None:
            if self._namespace().get(self.name) is value:  # else someone has wrapped ours since
                self._set(*earlier)

        return undo


class Intended(Exception):
    """Raised `from` an error that a fail-safe wrapper means its caller to get."""


_disabled = set(re.findall(r"[^\s,]+", os.environ.get(DISABLE_VARIABLE, "")))
features = {name: Feature(name, is_disabled=name in _disabled) for name in TABLE}
_announced: set[Event] = set()
_announcing = threading.RLock()
_took_name_of: dict[int, Any] = {}  # patched functions, by the id of their original
_patched: set[tuple[int, object]] = set()  # the id of each owner, and the name in it


def is_on(feature: str) -> bool:
    state = features[feature]
    return not state.is_disabled and state.fault is None


def turn_off(feature: str, error: Exception, *, is_at_work: bool = True) -> None:
    """Undo a feature's patches because of `error`, and warn if it was still on."""
    state = features.setdefault(feature, Feature(feature))
    if state.fault is not None:
        return
    state.fault = f"{type(error).__name__}: {error}"
    for entry in state.applied[::-1]:
        if not (is_at_work and entry[0].outlives_failure):
            state.applied.remove(entry)
            entry[1]()
    warnings.warn(
        f"compiled_pickle: the feature '{feature}' is off, because this version's internals were "
        f"not recognised ({state.fault}). Run `compiled-pickle doctor` for a report.",
        RuntimeWarning,
        stacklevel=2,
    )


def _failing_safe(feature: Feature, wrap: Callable[..., Any]) -> Callable[..., Any]:
    """Whatever goes wrong in `wrap`, its caller gets the original's own result or error."""

    def run(original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        results: list[Any] = []
        errors: list[Exception] = []

        def call(*args: Any, **kwargs: Any) -> Any:
            try:
                results.append(original(*args, **kwargs))
            except Exception as error:
                errors.append(error)
                raise
            return results[-1]

        try:
            return wrap(call, *args, **kwargs)
        except Intended as intended:
            raise intended.__cause__ or intended from None
        except Exception as error:
            if not any(error is theirs for theirs in errors):
                turn_off(feature.name, error)
            if errors:
                raise errors.pop() from None
        return results[-1] if results else original(*args, **kwargs)

    return run


def _wrapper(feature: Feature, patch: Patch, wrap: Any, original: Any) -> Any:
    def patched(*args: Any, **kwargs: Any) -> Any:
        if feature.fault is None or patch.outlives_failure:
            return wrap(original, *args, **kwargs)
        return original(*args, **kwargs)

    return patched


#: The code of every function that stands in for a target of `wrap`.
WRAPPER_CODE = _wrapper(None, None, None, None).__code__  # type: ignore[arg-type]


def original_of(value: object) -> Any:
    """Return what the library had where `value` now is, or `value` if it is not a patch."""
    is_ours = type(value) is FunctionType and value.__code__ is WRAPPER_CODE
    return vars(value)["__wrapped__"] if is_ours or type(value) is ClassMethodBody else value


def as_if_unpatched(function: Any) -> Any:
    """Of a patched function and its original, return the one that pickles as the original did:
    the patched one if it is now found by the original's name. Return any other function as it is.
    """
    original = original_of(function)
    patched = _took_name_of.get(id(original))
    if patched is None or (home := _home(original)) is None:
        return original
    return patched if getattr(home.owner, home.name, None) is patched else original


def _own_function(name: str) -> Any:
    return pkgutil.resolve_name(f"{__package__}.{name}")


def _find(module: str, path: list[str]) -> Any:
    found = sys.modules.get(module) or pkgutil.resolve_name(f"{module}:")
    return functools.reduce(getattr, path, found)


def place_of(target: str, key: object = None) -> Place:
    module, _, attribute = target.partition(":")
    *path, name = attribute.split(".")
    owner = _find(module, path)
    return Place(owner, name) if key is None else Place(getattr(owner, name), key)


def _needed(patch: Patch) -> Iterator[inspect.Parameter]:
    if patch.wrap:
        yield from list(inspect.signature(_own_function(patch.wrap)).parameters.values())[1:]
    for name in filter(None, patch.parameters.split(", ")):
        yield inspect.Parameter(name, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def _check_signature(patch: Patch, function: Any) -> None:
    if not callable(function):
        raise LookupError(f"{patch.target} is missing")
    try:
        signature = inspect.signature(function)
    except ValueError:  # some functions of extension modules have none
        return
    own = list(signature.parameters.values())
    kinds = {parameter.kind for parameter in own}
    positional = [p.name for p in own if p.kind <= p.POSITIONAL_OR_KEYWORD]
    for index, needed in enumerate(_needed(patch)):
        if needed.kind is needed.KEYWORD_ONLY:
            fits = needed.name in signature.parameters or needed.VAR_KEYWORD in kinds
        elif needed.kind > needed.POSITIONAL_OR_KEYWORD:
            fits = True
        elif index >= len(positional):  # another package's decorator may hide the parameters
            fits = needed.VAR_POSITIONAL in kinds
        else:
            fits = needed.kind is needed.POSITIONAL_ONLY or positional[index] == needed.name
        if not fits:
            raise TypeError(f"{patch.target}{signature} has no `{needed.name}` where expected")


def _home(function: Any) -> Place | None:
    """Return the place that a function's own name refers to."""
    try:
        return place_of(f"{function.__module__}:{function.__qualname__}")
    except (AttributeError, ImportError, ValueError):
        return None


def _name_after(patched: Any, original: Any, patch: Patch) -> None:
    """Give `patched` the original's name, unless pickle would not find it under that."""
    functools.update_wrapper(patched, original)
    for name in ("cache_clear", "cache_info"):
        if hasattr(original, name):
            setattr(patched, name, getattr(original, name))
    if _home(original) in [place_of(name) for name in (patch.target, *patch.aliases)]:
        _took_name_of[id(original)] = patched
    else:
        patched.__module__, _, patched.__qualname__ = patch.target.partition(":")


def _replacement(feature: Feature, patch: Patch, place: Place) -> Any:
    stored = place.get()
    original = stored.__func__ if isinstance(stored, classmethod | staticmethod) else stored
    if patch.wrap or patch.parameters:
        _check_signature(patch, original)
    if not patch.wrap:
        return _own_function(patch.make)(place) if patch.make else None
    wrap = _own_function(patch.wrap)
    wrap = _failing_safe(feature, wrap) if patch.fails_safe else wrap
    patched = _wrapper(feature, patch, wrap, original)
    _name_after(patched, original, patch)
    if isinstance(stored, classmethod):
        return classmethod(ClassMethodBody(patched, patch.target))
    # What does not bind to an instance, such as a function of an extension module, must stay so.
    is_static = isinstance(stored, staticmethod) or not hasattr(stored, "__get__")
    return staticmethod(patched) if is_static and isinstance(place.owner, type) else patched


def _place_to_patch(patch: Patch) -> Place | None:
    """None if this version needs no patch, or if the target was patched under another name."""
    if (patch.since and release() < patch.since) or (patch.before and release() >= patch.before):
        return None
    try:
        place = place_of(patch.target, patch.key)
    except AttributeError:
        if not patch.is_optional:
            raise
        return None
    is_done = not patch.run and (id(place.owner), place.name) in _patched
    return None if is_done or (patch.is_optional and place.get() is None) else place


def _apply(feature: Feature, patches: list[Patch], _: ModuleType) -> None:
    if not is_on(feature.name):
        return
    try:
        places = [(patch, place) for patch in patches if (place := _place_to_patch(patch))]
        planned = [(patch, place, _replacement(feature, patch, place)) for patch, place in places]
        for patch, place, replacement in planned:
            if patch.run:
                feature.applied.append((patch, _own_function(patch.run)() or (lambda: None)))
                continue
            aliases = [
                alias for alias in map(place_of, patch.aliases) if alias.get() is place.get()
            ]
            for each in (place, *aliases):
                feature.applied.append((patch, each.replace(replacement)))
                _patched.add((id(each.owner), each.name))
    except Exception as error:
        turn_off(feature.name, error, is_at_work=False)


def _apply_on_import(event: Event | None) -> None:
    for name, patches in TABLE.items():
        groups: dict[str, list[Patch]] = {}
        for patch in patches:
            if patch.event is event:
                groups.setdefault(patch.module, []).append(patch)
        for module, group in groups.items():
            wrapt.register_post_import_hook(
                functools.partial(_apply, features[name], group), module
            )


def announce(event: Event) -> None:
    """Apply the patches that wait for `event`, each as soon as its library is imported."""
    if event not in _announced:
        with _announcing:
            if event not in _announced:
                try:
                    _apply_on_import(event)
                finally:
                    _announced.add(event)


def when_imported(module: str, name: str, prepare: Callable[[ModuleType], object]) -> None:
    """Call `prepare` with a module once it is imported. This is for work that changes nothing in
    the library. A failure is reported under `name`, as a feature's is."""

    def attempt(found: ModuleType) -> None:
        try:
            prepare(found)
        except Exception as error:
            turn_off(name, error)

    wrapt.register_post_import_hook(attempt, module)


def install() -> None:
    """Apply every patch that waits for no event, each as soon as its library is imported."""
    if unknown := sorted(_disabled - TABLE.keys()):
        warnings.warn(
            f"compiled_pickle: {DISABLE_VARIABLE} names {', '.join(unknown)}, but the features "
            f"are {', '.join(TABLE)}",
            RuntimeWarning,
            stacklevel=2,
        )
    _apply_on_import(None)
