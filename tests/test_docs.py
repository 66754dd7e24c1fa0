"""The manual's examples work, and what is generated is current."""

import json
import os
import re
import shlex
import shutil
import subprocess

import click
import jsonschema_rs
import pytest
from ruamel.yaml import YAML

from docs.generate import generated
from gateway.cli.main import wicket as command_line
from gateway.config.loading import parse
from tests.support.servers import BIN, ROOT, program

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLES = [ROOT / "config/example.yaml", ROOT / "gateway/config/starter.yaml"]


def blocks(language):
    found = (
        (page, block)
        for page in PAGES
        for block in re.findall(rf"```{language}\n(.*?)```", page.read_text(), re.DOTALL)
    )
    return [pytest.param(block, id=page.stem) for page, block in found]


@pytest.mark.parametrize("block", blocks("yaml"))
def test_each_configuration_is_valid(block, tmp_path):
    assert parse(block.encode(), tmp_path / "wicket.yaml", credentials_for=()).config.model_fields_set


@pytest.mark.parametrize(
    "line", [line for block in blocks("sh") for line in block.values[0].splitlines() if line.startswith("wicket ")]
)
def test_each_command_is_understood(line):
    command, words = command_line, shlex.split(line, comments=True)[1:]
    while isinstance(command, click.Group):
        command = command.commands[words.pop(0)]
    assert command.make_context("wicket", words).args == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!http)([^)#]+)", page.read_text())
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_generated_files_are_current():
    assert [path.name for path, content in generated().items() if path.read_text("utf-8") != content] == [], (
        "run `make docs`"
    )


def test_the_example_configuration_works(wicket):
    shutil.copy(ROOT / "config/example.yaml", wicket.path)
    wicket.env["PATH"] = f"{BIN}{os.pathsep}{os.environ['PATH']}"
    assert "warning" not in wicket.run("lock").stderr
    wicket.run("key", "dana", "--persona", "engineer")
    assert "Checkout" in wicket.run("call", "--persona", "analyst", "tracker__get_issue", "number=1").stdout


@pytest.mark.parametrize(
    "text", [*blocks("yaml"), *(pytest.param(path.read_text(), id=path.stem) for path in EXAMPLES)]
)
def test_the_schema_for_editors_takes_each_example_and_no_misspelling(text):
    schema = jsonschema_rs.validator_for(json.loads((ROOT / "config/wicket.schema.json").read_text()))
    content = YAML(typ="safe").load(text)
    schema.validate(json.loads(json.dumps(content, default=str)))
    assert not schema.is_valid({**json.loads(json.dumps(content, default=str)), "personas": {"a": {"acess": "read"}}})


def test_the_shell_completes_commands(wicket):
    script = wicket.run("completion", "bash").stdout
    asking = "COMP_WORDS=(wicket audit re); COMP_CWORD=2; _wicket_completion wicket; echo ${COMPREPLY[@]}"
    env = wicket.env | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    assert (
        subprocess.check_output([program("bash"), "-c", f"{script}\n{asking}"], env=env, text=True)
        == "reindex replay\n"
    )
