"""Adds the libraries' rules, and gives the C walk the functions that it calls."""

import os

import xxhash

from .. import _core
from . import array_rules, bytecode, definitions, origins, paths, plans, probing, unreadable
from .libraries import (
    accelerate,
    caches,
    configuration,
    decorators,
    handles,
    lightning,
    pandas,
    pyarrow,
    pydantic,
    sklearn,
    skorch,
    text,
    transformers,
)
from .torch_rules import modules, tensors


def _thread_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def bind() -> None:
    for library in (accelerate, caches, handles, lightning, pandas, pyarrow, sklearn, skorch, text):
        plans.rules.update(library.RULES)
    for library in (configuration, decorators, pydantic, transformers):
        plans.rules.update(library.RULES)
        library.install()
    _core.bind_fingerprints(
        # Hashing, and what cannot be read.
        hasher_type=xxhash.xxh3_128,
        hash_bytes=xxhash.xxh3_128_digest,
        thread_count=_thread_count,
        failure=paths.failure,
        is_refusal=unreadable.is_refusal,
        remains_of=unreadable.remains_of,
        values_in=unreadable.values_in,
        # Code and classes.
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
        # Modules, tensors and arrays.
        module_roles=modules.ROLES,
        with_plain_hooks=modules.with_plain_hooks,
        tensor_checks=tensors.DENSE_CHECKS,
        memory_checks=tensors.MEMORY_CHECKS,
        tensor_parts=tensors.tensor_parts,
        tensor_pieces=tensors.tensor_pieces,
        array_parts=array_rules.array_parts,
    )
