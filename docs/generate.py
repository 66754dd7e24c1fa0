"""Writes the reference and the configuration's JSON Schema from the code: `make docs`."""

import json
from pathlib import Path

import click

from gateway.cli.main import wicket
from gateway.config.from_environment import OVERRIDES
from gateway.config.schema import Config

ROOT = Path(__file__).resolve().parents[1]


def settings(schema, section, path):
    """A table for this section, then one for each section inside it."""
    rows, inner = [], []
    for name, field in section["properties"].items():
        nested, steps = _section_of(schema, field)
        if nested and nested["title"] != "Filter":
            inner += settings(schema, nested, f"{path}{name}{steps}.")
            continue
        choices = [
            choice
            for option in (field, *field.get("anyOf", ()), field.get("items", {}))
            for choice in option.get("enum", ())
        ]
        about = " ".join(field.get("description", "").split())
        about += f" One of {', '.join(f'`{choice}`' for choice in choices)}." if choices else ""
        default = field.get("default")
        shown = (
            "required"
            if name in section.get("required", ())
            else ""
            if nested or default in (None, [], {})
            else f"`{json.dumps(default).strip(chr(34))}`"
        )
        rows.append(f"| `{name}` | {shown} | {about.strip().replace('|', chr(92) + '|')} |")
    title = f"`{path[:-1]}`" if path else "Top level"
    intro = [" ".join(section["description"].split()), ""] if "description" in section else []
    return [f"### {title}", "", *intro, "| Setting | Default | Meaning |", "|---|---|---|", *rows, "", *inner]


def _section_of(schema, field):
    if "$ref" in field and "properties" in (target := schema["$defs"][field["$ref"].rpartition("/")[2]]):
        return target, ""
    ways = [(option, "") for option in field.get("anyOf", ())]
    ways += [(field.get("additionalProperties"), ".NAME"), (field.get("items"), "[]")]
    for way, step in ways:
        if isinstance(way, dict) and (found := _section_of(schema, way))[0]:
            return found[0], step + found[1]
    return None, ""


def commands(command, parent=None):
    context = click.Context(command, parent, command.name, terminal_width=116, max_content_width=116)
    if isinstance(command, click.Group):
        return [line for _, inner in sorted(command.commands.items()) for line in commands(inner, context)]
    lines = [line for line in command.get_help(context).splitlines() if "--help" not in line]
    return [f"### `{context.command_path}`", "", "```text", *lines, "```", ""]


def as_people_write_it(schema):
    """The loader also takes one item for a list, a key left empty, and a variable for any value."""

    def widened(node):
        if isinstance(node, list):
            return [widened(item) for item in node]
        if not isinstance(node, dict):
            return node
        node = {key: widened(value) for key, value in node.items() if not (key == "title" and isinstance(value, str))}
        kind = node.get("type")
        if kind in ("integer", "boolean"):
            node |= {"type": [kind, "string"], "pattern": r"\$\{"}
        elif kind == "string" and "enum" not in node:
            node["type"] = ["string", "number", "boolean"]
        elif kind == "object":
            node["type"] = ["object", "null"]
        elif kind == "array" and "$ref" not in node["items"]:
            node["type"] = ["array", "string"]
        return node

    wide = widened(schema)
    top, sections = wide["properties"], wide["$defs"]
    top["mcpServers"] = top["servers"]
    top["oidc"] = {"anyOf": [top["oidc"], top["oidc"]["items"]]}
    sections["Hook"]["type"].append("string")
    sections["Server"]["properties"] |= {name: {} for name in ("type", "disabled", "autoApprove", "alwaysAllow")}
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "wicket.yaml", **wide}


def generated():
    schema = Config.model_json_schema()
    page = [
        "# Reference",
        "",
        "Written from the code by `make docs`. Durations are like `500ms`, `60s` or `15m`; sizes like `16MiB`.",
        "",
        "## Variables",
        "",
        "| Variable | Overrides |",
        "|---|---|",
        *(f"| `{variable}` | `{'.'.join(setting)}` |" for variable, setting in OVERRIDES.items()),
        "| `WICKET_ALLOWED_HOSTS` | Nothing: its names, separated by commas, are added to `allowed_hosts` |",
        "",
        "## Settings",
        "",
        *settings(schema, schema, ""),
        "## Commands",
        "",
        *commands(wicket),
    ]
    for_editors = json.dumps(as_people_write_it(schema), indent=2) + "\n"
    return {ROOT / "docs/reference.md": "\n".join(page), ROOT / "config/wicket.schema.json": for_editors}


if __name__ == "__main__":
    for target, content in generated().items():
        target.write_text(content, "utf-8")
