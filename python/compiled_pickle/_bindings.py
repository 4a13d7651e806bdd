"""Gives the C core, once, every name and function that it needs. `_core.pyi` has their types."""

from importlib import import_module

import xxhash

from . import _core, _patches
from ._caches.state import random_state
from ._fingerprint import (
    array_rules,
    bytecode,
    definitions,
    digests,
    origins,
    paths,
    plans,
    probing,
    unreadable,
)
from ._kernels import carriers, keeping
from ._pickling import lazy, picklers, validation
from ._torch import names, recognition, records
from ._torch.rules import modules, tensors


def _prepare_when_imported(library: str, module: str) -> None:
    _patches.when_imported(
        library,
        "recognising compiled objects",
        lambda _: import_module(f"{__package__}._torch.pickling.{module}").prepare(),
    )


def bind() -> None:
    _patches.when_imported("torch", "seeds", random_state.note_torch)
    _core.bind(
        # Recognising modules and wrappers.
        module_types=recognition.module_types,
        module_defaults=recognition.module_defaults,
        wrapper_types=recognition.wrapper_types,
        wrapper_codes=recognition.wrapper_codes,
        inline_codes=recognition.inline_codes,
        record_of=records.record_of,
        original_name=names.ORIGINAL,
        children_name=names.CHILDREN,
        context_names=(names.RECORD, names.CONTEXT),
        in_place_name=names.IN_PLACE,
        call_name=names.CALL,
        lazy_check_name=names.LAZY_CHECK,
        wrapper_internals=names.WRAPPER_INTERNALS,
        module_marks=names.MODULE_MARKS,
        function_marks=names.FUNCTION_MARKS,
        # Pickling.
        safe_arguments=validation.SAFE_ARGUMENTS,
        admit=validation.admit,
        reduce_rare=picklers.reduce_rare,
        lazy_function=lazy.lazy_function,
        lazy_module=lazy.lazy_module,
        compile_in_place=lazy.compile_in_place,
        # Fingerprints: hashing, and what cannot be read.
        hasher_type=xxhash.xxh3_128,
        hash_bytes=xxhash.xxh3_128_digest,
        thread_count=digests.thread_count,
        failure=paths.failure,
        is_refusal=unreadable.is_refusal,
        remains_of=unreadable.remains_of,
        values_in=unreadable.values_in,
        # Fingerprints: code and classes.
        file_origin=origins.file_origin,
        module_origin=origins.module_origin,
        opcodes=bytecode.OPCODES,
        names_in_source=bytecode.names_in_source,
        annotations_of=definitions.annotations_of,
        is_generated_doc=definitions.is_generated_doc,
        installed_globals=definitions.installed_globals,
        stand_in_for=definitions.stand_in_for,
        skipped_class_attributes=plans.skipped_class_attributes,
        memo_variables=plans.memo_variables,
        opener_for=probing.opener_for,
        names_torch=probing.names_torch,
        # Fingerprints: modules, tensors and arrays.
        module_roles=modules.ROLES,
        with_plain_hooks=modules.with_plain_hooks,
        tensor_checks=tensors.DENSE_CHECKS,
        memory_checks=tensors.MEMORY_CHECKS,
        tensor_parts=tensors.tensor_parts,
        tensor_pieces=tensors.tensor_pieces,
        array_parts=array_rules.array_parts,
        # Checkpoints.
        key_segment=names.ORIGINAL,
        # Kernels.
        carrier_name=names.CARRIER,
        reduce_kernels=keeping.reduce_kernels,
        reduce_carrying=carriers.reduce_carrying,
    )
    recognition.add_wrapper_code(lazy.CODE, "original", "record")
    _prepare_when_imported("torch", "modules")
    _prepare_when_imported("torch._dynamo", "dynamo")
