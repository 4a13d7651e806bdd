"""What pydantic builds from a model's fields and validators holds the class's address."""

from .._fingerprint import plans
from .._fingerprint.rules import Rule, Rules

RULES: Rules = {"pydantic:Decorator": Rule(ignored=["cls_ref"])}


def install() -> None:
    derived = "core_schema validator serializer parent_namespace setattr_handlers"
    plans.skipped_class_attributes.update(f"__pydantic_{name}__" for name in derived.split())
    plans.skipped_class_attributes.add("__signature__")
