"""JSON Schemas of tools, in a form that every API takes."""

from collections.abc import Callable
from typing import Any

from orca_runner.dialects.wire import Wire, as_dict, as_list, camel, spell

_HOLDS_ONE = ("items", "additionalProperties", "not")
_COMBINES = ("anyOf", "oneOf", "allOf")
_HOLDS_NAMED = ("properties", "$defs", "definitions")
_COUNTS = ("minItems", "maxItems", "minLength", "maxLength", "minProperties", "maxProperties")
# All that Anthropic's SDK lets into a schema of structured output.
_CLOSED_KEYWORDS = (
    *("type", "title", "description", "enum", "const", "required", "$ref", "$defs", "definitions"),
    *("properties", "additionalProperties", "items", "anyOf", "allOf"),
)
_CLOSED_FORMATS = (
    "date-time",
    "time",
    "date",
    "duration",
    "email",
    "hostname",
    "uri",
    "ipv4",
    "ipv6",
    "uuid",
)


def fit_schema(schema: Any) -> tuple[Wire, bool]:
    """A schema of an object, and whether it now allows more than it did."""
    top = _rewritten(as_dict(schema), _with_items)
    top.pop("$schema", None)
    # Anthropic and OpenAI refuse these at the top, so the branches' properties are offered side by side.
    branches = {name: as_list(top.pop(name)) for name in (*_COMBINES, "not", "enum") if name in top}
    properties = dict(as_dict(top.get("properties")))
    for name, some in branches.items():
        for branch in (_resolved(as_dict(branch), top) for branch in some):
            for key, inner in as_dict(branch.get("properties")).items():
                known = properties.setdefault(key, inner)
                if known != inner:
                    properties[key] = {"anyOf": [known, inner]}
            if name == "allOf" and (more := as_list(branch.get("required"))):
                required = as_list(top.get("required"))
                top["required"] = required + [key for key in more if key not in required]
    return {**top, "type": "object", "properties": properties}, bool(branches)


def closed_schema(schema: Wire) -> Wire:
    """For Anthropic's structured output: no object is open, and each limit is said in words."""
    return _rewritten(schema, _closed)


def from_openapi(schema: Any) -> Wire:
    """From the subset of OpenAPI that Gemini's `parameters` and `responseSchema` are written in."""
    return _rewritten(as_dict(schema), _from_openapi)


def _resolved(branch: Wire, top: Wire) -> Wire:
    match str(branch.get("$ref")).split("/"):
        case ["#", group, name]:
            return as_dict(as_dict(top.get(group)).get(name))
    return branch


def _rewritten(schema: Wire, change: Callable[[Wire], Wire]) -> Wire:
    def inner(value: Any) -> Any:
        return _rewritten(value, change) if isinstance(value, dict) else value

    schema = change(dict(schema))
    for name, value in schema.items():
        if name in _HOLDS_ONE:
            schema[name] = inner(value)
        elif name in _COMBINES:
            schema[name] = [inner(branch) for branch in as_list(value)]
        elif name in _HOLDS_NAMED:
            schema[name] = {key: inner(named) for key, named in as_dict(value).items()}
    return schema


def _with_items(schema: Wire) -> Wire:
    # OpenAI refuses an array without them.
    if _has_type(schema, "array"):
        schema.setdefault("items", {})
    return schema


def _closed(schema: Wire) -> Wire:
    if "oneOf" in schema:
        schema["anyOf"] = schema.pop("oneOf")
    if _has_type(schema, "object"):
        schema["additionalProperties"] = False
    schema.pop("$schema", None)
    kept = (*_CLOSED_KEYWORDS, "format") if schema.get("format") in _CLOSED_FORMATS else _CLOSED_KEYWORDS
    if limits := ", ".join(f"{name}: {spell(schema.pop(name))}" for name in list(schema) if name not in kept):
        schema["description"] = f"{schema.get('description', '')} ({limits})".strip()
    return schema


def _has_type(schema: Wire, kind: str) -> bool:
    return kind in (as_list(schema.get("type")) or [schema.get("type")])


def _from_openapi(schema: Wire) -> Wire:
    schema = camel(schema)
    schema.pop("propertyOrdering", None)
    nullable = schema.pop("nullable", False)
    if schema.get("type") == "TYPE_UNSPECIFIED":
        del schema["type"]
    if isinstance(kind := schema.get("type"), str):
        schema["type"] = [kind.lower(), "null"] if nullable else kind.lower()
    if "defs" in schema:
        schema["$defs"] = schema.pop("defs")
    if isinstance(schema.get("ref"), str):
        schema["$ref"] = schema.pop("ref").replace("#/defs/", "#/$defs/")
    # Protocol buffers spell 64-bit numbers as strings.
    for name in _COUNTS:
        if isinstance(count := schema.get(name), str) and count.isdecimal() and len(count) < 20:
            schema[name] = int(count)
    return schema
