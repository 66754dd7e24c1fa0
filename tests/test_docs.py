"""The manual's examples work, and what is generated is current."""

import os
import re
import shlex
import shutil

import click
import pytest

from docs.generate import generated
from gateway.cli.main import wicket as command_line
from gateway.config.loading import parse
from tests.support.servers import BIN, ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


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
