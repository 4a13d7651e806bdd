"""The patches that let compiled objects be pickled and copied."""

import functools
from types import FunctionType

from .._patching import ClassMethodBody, Patch, Table

COMPILED_OBJECT = "Dynamo is imported, or a compiled object is loaded"

#: cloudpickle itself, and the packages that vendor it.
_CLOUDPICKLES = ("", "joblib.externals.", "pyspark.", "ray.", "srsly.")
_COMPILED = functools.partial(Patch, event=COMPILED_OBJECT)
_WRAPPER = "torch._dynamo.eval_frame:OptimizedModule"

TABLE: Table = {
    "modules": [
        Patch(
            "torch:nn.Module.__reduce_ex__",
            "Pickles a compiled module with its arguments and hooks, and keeps `Module.compile()`",
            make="loaded_modules:reduce_method",
        ),
        Patch(
            f"{_WRAPPER}.__deepcopy__",
            "The original's own `__deepcopy__` would make an eager copy",
            make="loaded_modules:deepcopy_method",
            after="torch._dynamo",
        ),
        *(
            Patch(
                f"{_WRAPPER}.{name}",
                "Gives a loaded module the attributes that `torch.compile` would have set",
                make="dynamo:MadeOnDemand",
                after="torch._dynamo",
            )
            for name in ("dynamo_ctx", "_torchdynamo_orig_callable")
        ),
        Patch(
            f"{_WRAPPER}.get_compiler_config",
            "Gives a loaded module its `get_compiler_config`",
            make="dynamo:MadeOnDemand",
            after="torch._dynamo",
            before=(2, 14),
        ),
        Patch(
            f"{_WRAPPER}.__getattr__",
            "The same, since `torch.compile` would refuse a module whose class has that name",
            wrap="dynamo:get_attribute",
            after="torch._dynamo",
            since=(2, 14),
        ),
    ],
    "compile_args": [
        Patch(
            "torch:_TorchCompileInductorWrapper.__init__",
            "Notes the mode and options as they were given",
            wrap="arguments:note_backend",
        ),
        Patch(
            "torch:_TorchCompileWrapper.__init__",
            "Notes the backend, mode and options as they were given",
            wrap="arguments:note_backend",
            since=(2, 1),
        ),
        Patch(
            "torch._dynamo:optimize",
            "Notes the other arguments, even after an earlier `from torch import compile`",
            wrap="arguments:note_context",
            aliases=("torch._dynamo.eval_frame:optimize",),
        ),
    ],
    "tensor_marks": [
        Patch(
            "torch:_utils._get_obj_state",
            "Leaves the attributes that Dynamo set on a tensor out of its pickle",
            wrap="tensor_marks:state_without_marks",
        ),
        Patch(
            "torch._dynamo:decorators.mark_static_address",
            "Tells Dynamo's own calls from yours, whose marks are kept",
            wrap="tensor_marks:mark_static_address",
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
                    make="picklers:reducer_override",
                ),
                _COMPILED(
                    f"pickle:{pickler}.dump",
                    "Serves a subclass that has its own `reducer_override`, and names the "
                    "argument of `torch.compile` that cannot be pickled",
                    wrap="picklers:dump",
                ),
            )
        ),
        _COMPILED(
            "pickle:Pickler",
            "Tests that the C pickler finds the new method, which CPython does not promise",
            run="picklers:check_c_pickler",
        ),
    ],
    "deepcopy": [
        _COMPILED(
            "copy:_deepcopy_dispatch",
            "A copy would share a compiled method, and so run the original's weights",
            make="copying:function_copier",
            key=FunctionType,
        ),
        _COMPILED(
            "copy:_atomic_types",
            "The same, on Python 3.14",
            make="copying:without_functions",
            is_optional=True,
        ),
        _COMPILED(
            "copy:_keep_alive",
            "Compiles the copy of a module whose own `__deepcopy__` left it eager",
            make="copying:copy_finisher",
            parameters="x, memo",
        ),
        _COMPILED(
            "torch.fx:GraphModule.__copy__",
            "The same, for `copy.copy`",
            wrap="copying:shallow_copy",
        ),
        _COMPILED(
            "torch:nn.Module.__setstate__",
            "After `copy.copy`, a compiled `forward` would read the original's attributes",
            wrap="copying:set_state",
        ),
    ],
    "weights_only": [
        Patch(
            "torch:serialization.get_safe_globals",
            "Adds the loaders of compiled modules to the safe list",
            run="weights_only:allow_loaders",
            since=(2, 4),
        ),
        Patch(
            "torch:_weights_only_unpickler.Unpickler.load",
            "Keeps compiled objects from running until the load is over",
            wrap="weights_only:load",
            since=(2, 4),
        ),
        *(
            Patch(
                f"torch:serialization.{name}",
                "The same, while torch examines what it has unpickled, such as a file's header",
                wrap="weights_only:load_file",
                since=(2, 4),
            )
            for name in ("_load", "_legacy_load")
        ),
        Patch(
            "torch:_weights_only_unpickler._get_user_allowed_globals",
            "Skips kernels during a load, while torch's scanner still reports them",
            wrap="weights_only:allowed_globals",
            since=(2, 4),
        ),
    ],
    "fork": [
        Patch(
            "os:register_at_fork",
            "A forked child would wait forever on its parent's OpenMP and Inductor threads",
            run="forking:register_handlers",
            after="torch",
            is_optional=True,
        ),
    ],
    "export": [
        Patch(
            "torch.export.exported_program:ExportedProgram.__reduce_ex__",
            "An exported program cannot be pickled otherwise",
            make="export:program_reducer",
        ),
        *(
            Patch(
                f"torch.export.exported_program:ExportedProgram.{name}",
                "Keeps copies of an exported program from going through its pickle",
                make="export:program_copier",
            )
            for name in ("__copy__", "__deepcopy__")
        ),
        Patch(
            "torch.export._unlift:_StatefulGraphModule.__reduce__",
            "Torch would trace an exported module again, which fails on control flow",
            make="export:module_reducer",
        ),
    ],
    "datasets_hash": [
        *(
            Patch(
                "datasets.utils._dill:Pickler.dispatch",
                "Keeps Datasets' own hash of a value that holds a patched function",
                make="dill:save_as_unpatched",
                key=kind,
            )
            for kind in (FunctionType, ClassMethodBody)
        ),
    ],
    "dill": [
        Patch(
            "dill:Pickler.reducer_override",
            "Pickles compiled functions, and torch's configuration modules",
            make="dill:reducer_override",
        ),
        Patch(
            "dill:Pickler._batch_setitems",
            "Leaves Dynamo's globals and attributes out of code that is stored by value",
            make="dill:batch_setitems",
            parameters="self, items",
        ),
        Patch(
            "dill:detect.globalvars",
            "Keeps dill from collecting the globals of Dynamo's own functions",
            wrap="dill:globalvars",
        ),
    ],
    "cloudpickle": [
        row
        for package in _CLOUDPICKLES
        for row in (
            Patch(
                f"{package}cloudpickle:CloudPickler.reducer_override",
                "Pickles compiled functions, and torch's configuration modules",
                make="cloudpickle:reducer_override",
                parameters="self, obj",
            ),
            Patch(
                f"{package}cloudpickle:CloudPickler._dynamic_function_reduce",
                "Leaves Dynamo's attributes out of a decorator that is stored by value",
                wrap="cloudpickle:reduce_without_marks",
            ),
        )
    ],
}
