"""A schema's parameters at every depth, as the rules see them."""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass

from callsheet.text import JsonObject
from callsheet.tools.schemas import shapes, takes


@dataclass(frozen=True, slots=True)
class Parameter:
    """`forms` are the shapes that it, or an item of it, may take; null is not among them."""

    name: str
    path: str
    is_required: bool
    is_nullable: bool
    description: str
    forms: list[JsonObject]

    @property
    def is_nested(self) -> bool:
        return self.path != self.name

    def has(self, *keywords: str) -> bool:
        return any(form.get(keyword) is not None for form in self.forms for keyword in keywords)

    def is_a(self, *types: str) -> bool:
        return any(
            form.get("type") in (kind, [kind, "null"]) for form in self.forms for kind in types
        )


def parameters_of(root: JsonObject) -> Iterator[Parameter]:
    """Outermost first. A definition that is used in several places is visited once."""
    seen: set[tuple[str, str]] = set()
    objects = deque(("", shape) for shape in shapes(root, root))
    while objects:
        prefix, shape = objects.popleft()
        for name, schema in shape.get("properties", {}).items():
            if (key := (shape.get("$ref", prefix), name)) in seen:
                continue
            seen.add(key)
            forms = shapes(schema, root)
            is_nullable = takes(forms, "null")
            forms += [
                item for form in forms if "items" in form for item in shapes(form["items"], root)
            ]
            description = next((f["description"] for f in (schema, *forms) if _is_described(f)), "")
            forms = [form for form in forms if form.get("type") != "null"]
            is_required = name in shape.get("required", ())
            yield Parameter(
                name, prefix + name, is_required, is_nullable, description.strip(), forms
            )
            objects += ((f"{prefix}{name}.", form) for form in forms)


def _is_described(schema: object) -> bool:
    return isinstance(schema, dict) and bool(schema.get("description"))
