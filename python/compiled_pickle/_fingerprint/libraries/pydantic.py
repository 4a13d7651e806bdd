"""Leaves out what pydantic derives from a model's fields, as that holds the class's address."""

from collections.abc import Iterator
from typing import Any

from .. import plans
from ..rules import Method, Rule, Rules


def _classes_in(schema: Any) -> Iterator[type]:
    if type(schema) is dict:
        if isinstance(schema.get("cls"), type):
            yield schema["cls"]
        schema = list(schema.values())
    if type(schema) in (list, tuple):
        for part in schema:
            yield from _classes_in(part)


def _adapter_attributes(adapter: Any) -> dict[str, Any]:
    """Return a TypeAdapter's state. Classes that it names in quotes are found in its schema."""
    is_named = "'" in repr(adapter._type)
    classes = dict.fromkeys(_classes_in(vars(adapter).get("core_schema")) if is_named else ())
    return {"type": adapter._type, "config": adapter._config, "classes": tuple(classes)}


def _validated_call(wrapper: Any) -> dict[str, Any]:
    config = getattr(getattr(wrapper, "config_wrapper", None), "config_dict", None)
    return {"function": wrapper.function, "config": config, "returns": wrapper.validate_return}


RULES: Rules = {
    "pydantic:Decorator": Rule(ignored=["cls_ref"]),
    "pydantic:TypeAdapter": Rule(Method.ATTRIBUTES, _adapter_attributes),
    "pydantic:ValidateCallWrapper": Rule(Method.ATTRIBUTES, _validated_call),
}


def install() -> None:
    derived = "core_schema validator serializer parent_namespace setattr_handlers"
    plans.skipped_class_attributes.update(f"__pydantic_{name}__" for name in derived.split())
    plans.skipped_class_attributes.add("__signature__")
