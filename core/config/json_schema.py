"""The config's JSON Schema. It knows keys and types; what depends on other keys or the machine is `doctor`'s."""

import json
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, create_model
from pydantic.json_schema import GenerateJsonSchema, JsonSchemaValue, models_json_schema

from passgate.config.schema import File, MeterSettings, RouteSettings, Split
from passgate.config.validation import options_schema
from passgate.jobs import SandboxSettings
from passgate.providers import ModelSettings
from passgate.registry import Registry

FILE_NAME = "passgate.schema.json"

Schema = dict[str, Any]
_VARIABLE = {"$ref": "#/definitions/Variable"}
_ANNOTATIONS = ("description", "default")


class _Generator(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> JsonSchemaValue:
        return {}  # a plugin's own type


def text(registry: Registry) -> str:
    return json.dumps(schema(registry), indent=1) + "\n"


def schema(registry: Registry) -> Schema:
    """In draft 7, which every editor reads."""
    routes = {name: _options(f"{name}Route", policy, RouteSettings, 1) for name, policy in registry.policies.items()}
    meters = {name: _options(f"{name}Meter", find, MeterSettings, 0) for name, find in registry.meters.items()}
    sandboxes = {name: _sandbox_options(name, factory.function) for name, factory in registry.sandboxes.items()}
    classes: list[type[BaseModel]] = [File, ModelSettings, Split, *routes.values(), *meters.values()]
    classes += dict.fromkeys(sandboxes.values())
    generated, shared = models_json_schema(
        [(each, "validation") for each in classes], ref_template="#/definitions/{model}", schema_generator=_Generator
    )
    refs = {each: ref for (each, _), ref in generated.items()}
    definitions = {name: _allow_variables(each) for name, each in shared["$defs"].items()}
    definitions["Variable"] = {"type": "string", "pattern": r"\$\{\w+\}"}
    definitions["ModelSettings"].pop("required")  # `model` defaults to the entry's name
    root: Schema = definitions.pop("File")
    sections = root["properties"]
    sections["models"]["additionalProperties"] = refs[ModelSettings]
    sections["meters"]["additionalProperties"] = _chosen_by("kind", meters, refs)
    sections["sandbox"] = _chosen_by("kind", sandboxes, refs, default=SandboxSettings().kind)
    gated = _chosen_by("policy", routes, refs)
    sections["routes"]["additionalProperties"] = {"if": {"required": ["split"]}, "then": refs[Split], "else": gated}
    for name in sections.keys() - {"models"}:  # a section whose entries are all commented out reads as null
        sections[name] = {"if": {"type": "null"}, "else": sections[name]}
    # A plugin's file may add names that are not known here.
    known = {
        "routes": {"additionalProperties": _one_of("policy", routes)},
        "meters": {"additionalProperties": _one_of("kind", meters)},
        "sandbox": _one_of("kind", registry.sandboxes),
    }
    has_plugins = {"required": ["plugins"], "properties": {"plugins": {"type": "array", "minItems": 1}}}
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "passgate's config"}
    return root | head | {"if": has_plugins, "else": {"properties": known}, "definitions": definitions}


def _options(name: str, function: Callable[..., object], base: Any, skip: int) -> type[BaseModel]:
    summary = (function.__doc__ or "").partition("\n")[0]
    return create_model(name, __base__=options_schema(function, base, skip), __doc__=summary or None)


def _sandbox_options(name: str, function: Callable[..., object]) -> type[BaseModel]:
    options = _options(f"{name}Sandbox", function, SandboxSettings, 1)
    return SandboxSettings if options.model_fields.keys() == SandboxSettings.model_fields.keys() else options


def _chosen_by(
    key: str, choices: Mapping[str, type[BaseModel]], refs: Mapping[Any, Schema], default: str | None = None
) -> Schema:
    cases = [
        {"if": {"properties": {key: {"const": name}}, "required": [] if name == default else [key]}, "then": refs[each]}
        for name, each in sorted(choices.items())
    ]
    return {"type": "object", "required": [] if default else [key], "allOf": cases}


def _one_of(key: str, choices: Mapping[str, object]) -> Schema:
    return {"properties": {key: {"anyOf": [{"enum": sorted(choices)}, _VARIABLE]}}}


def _allow_variables(node: Any, name: str = "") -> Any:
    """Any single value may be a ${VARIABLE}, and a name may look like a number."""
    if not isinstance(node, dict):
        return node
    node = {key: value for key, value in node.items() if key not in ("title", "format")}
    for key in node.keys() & {"items", "additionalProperties"}:
        node[key] = _allow_variables(node[key])
    if "properties" in node:
        node["properties"] = {key: _allow_variables(each, key) for key, each in node["properties"].items()}
    if "anyOf" in node:
        node["anyOf"] = [_allow_variables(each) for each in node["anyOf"]]
    annotations = {key: node.pop(key) for key in _ANNOTATIONS if key in node}
    if name == "api":
        return {"anyOf": [node["items"], node], **annotations}
    if node.keys() & {"enum", "const", "pattern"} or node.get("type") in ("integer", "number", "boolean"):
        return {"anyOf": [node, _VARIABLE], **annotations}
    return node | ({"type": ["string", "number"]} if node.get("type") == "string" else {}) | annotations
