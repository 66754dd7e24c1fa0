"""Writes the reference and the configuration's JSON Schema from the code: `make docs`."""

import json
from pathlib import Path

import click

from gateway.cli.main import wicket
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


def generated():
    schema = Config.model_json_schema()
    page = [
        "# Reference",
        "",
        "Written from the code by `make docs`. Durations are like `500ms`, `60s` or `15m`; sizes like `16MiB`.",
        "`WICKET_LISTEN` and `WICKET_STATE_DIR` override those two settings.",
        "",
        "## Settings",
        "",
        *settings(schema, schema, ""),
        "## Commands",
        "",
        *commands(wicket),
    ]
    return {ROOT / "docs/reference.md": "\n".join(page)}


if __name__ == "__main__":
    for target, content in generated().items():
        target.write_text(content, "utf-8")
