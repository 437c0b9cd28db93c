"""Validation against the JSON Schemas of spec/schemas. Imported only by what writes or verifies a run."""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, cast

# Not jsonschema, which is slow, nor jsonschema-rs, which would be a fifth of the sidecar's memory.
import fastjsonschema

from orca_runner.trace import jsontext


def violation(name: str, document: Any) -> str | None:
    """The first way in which `document` breaks the schema `name`, if it does."""
    try:
        _validator(name)(document)
    except fastjsonschema.JsonSchemaValueException as error:
        place, _, reason = error.message.removeprefix("data").partition(" ")
        return f"/{place.lstrip('.').replace('.', '/')}: {reason[:200]}"
    return None


@cache
def _validator(name: str) -> Callable[[Any], object]:
    schema = jsontext.loads((Path(__file__).parent / f"schemas/{name}.schema.json").read_bytes())
    return cast(Callable[[Any], object], fastjsonschema.compile(schema, detailed_exceptions=False))
