"""The patches that collect the kernels which Inductor builds, and supply loaded ones."""

import functools

from .._patching import Patch, Table

KERNELS_LOADED = "kernels are first loaded"

_KERNELS = functools.partial(Patch, since=(2, 13), fails_safe=True)
_CODECACHE = "torch._inductor.codecache"
_AUTOGRAD_CACHE = "torch._functorch._aot_autograd.autograd_cache"

TABLE: Table = {
    "kernels": [
        _KERNELS(
            "torch._dynamo.output_graph:OutputGraph.__init__",
            "Notes which compiled object a graph belongs to",
            wrap="serving:begin_graph",
        ),
        _KERNELS(
            "torch._dynamo.pgo:update_automatic_dynamic",
            "Makes the same sizes dynamic as in the process that built the kernels",
            wrap="inductor.sizes:update_from_loaded",
        ),
        _KERNELS(
            f"{_CODECACHE}:PyCodeCache.load_by_key_path",
            "Notes the shared libraries that a graph uses",
            wrap="inductor.libraries:note_module",
        ),
        _KERNELS(
            f"{_CODECACHE}:CppPythonBindingsCodeCache.load_pybinding_async",
            "Uses a loaded library in place of building one",
            wrap="inductor.libraries:load_or_build",
            outlives_failure=True,
        ),
        _KERNELS(
            "torch.compiler._cache:CacheArtifactManager.record_artifact",
            "Notes a graph's cache entries",
            wrap="inductor.entries:note_artifact",
            after=_CODECACHE,
        ),
        _KERNELS(
            f"{_CODECACHE}:FxGraphCachePickler.reducer_override",
            "Torch's cache keys depend on the order of imports. Fixing that makes Inductor's "
            "disk cache miss once after you adopt the package",
            make="inductor.entries:with_stable_memory_formats",
            parameters="self, obj",
        ),
        _KERNELS(
            f"{_CODECACHE}:compiled_fx_graph_hash",
            "Bypasses a loaded cache entry that could be stale",
            wrap="inductor.entries:checked_inductor_key",
        ),
        _KERNELS(
            f"{_AUTOGRAD_CACHE}:autograd_cache_key",
            "Bypasses a loaded cache entry that could be stale",
            wrap="inductor.entries:checked_autograd_key",
        ),
        *(
            _KERNELS(
                f"{cache}.iterate_over_candidates",
                "Offers loaded cache entries before those on disk",
                wrap="inductor.entries:served_first",
            )
            for cache in (f"{_CODECACHE}:FxGraphCache", f"{_AUTOGRAD_CACHE}:AOTAutogradCache")
        ),
        *(
            _KERNELS(
                f"torch._inductor.{target}",
                "Lets Inductor generate source for loaded kernels where there is no compiler",
                wrap=f"inductor.toolchain:{answer}",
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
            wrap="inductor.templates:parse_later",
            event=KERNELS_LOADED,
        ),
        _KERNELS(
            "torch._inductor.compile_fx:compile_fx",
            "Notes the devices that a graph runs on, and serves Triton's binaries to its GPU. "
            "Runs a loaded model's graph eagerly if it has neither kernels nor a compiler",
            wrap="serving:compile_for_devices",
        ),
        _KERNELS(
            "torch._inductor.compile_fx:compile_fx_backward",
            "Runs a loaded model's backward graph eagerly if it has neither kernels nor a compiler",
            wrap="fallbacks:backward_or_eager",
            event=KERNELS_LOADED,
        ),
        _KERNELS(
            f"{_CODECACHE}:FxGraphHashDetails.__init__",
            "Leaves the host's GPU out of the cache key of a graph that runs on the CPU alone",
            wrap="inductor.gpus:key_without_gpu",
        ),
        _KERNELS(
            "torch._inductor.async_compile:AsyncCompile.triton",
            "Notes a Triton kernel's best configuration, and supplies a loaded one",
            wrap="inductor.triton_kernels:compile_tuned",
        ),
    ],
}
