"""The SDKs' own clients, through the gateway, to published servers."""

import json
import subprocess

import pytest
from mcp import MCPError
from mcp_types import CreateMessageResult, ElicitResult, ListRootsResult, Root, TextContent

from tests.support.gateway import key_of
from tests.support.hosts import ERAS, SESSION
from tests.support.servers import BIN, ROOT, node_server, program


@pytest.fixture(scope="module")
def wicket(module_wicket):
    folder = module_wicket.folder
    for name in ("docs", "private", "repo"):
        (folder / name).mkdir()
        (folder / name / "note.txt").write_text(f"in {name}")
    subprocess.run([program("git"), "init", "-q", folder / "repo"], check=True)
    servers = {
        "files": node_server("server-filesystem", folder / "docs"),
        "git": {"command": str(BIN / "mcp-server-git")},
        "all": {**node_server("server-everything"), "sampling": True, "roots": "host"},
    }
    return module_wicket.serve(servers)


def test_each_server_is_locked_in_its_own_era_with_no_path_of_this_machine(wicket):
    text = (wicket.folder / "wicket.lock").read_text()
    eras = {name: server["protocol"] for name, server in json.loads(text)["servers"].items()}
    assert (eras["files"], eras["git"]) == ERAS
    assert str(wicket.folder) not in text
    assert str(ROOT) not in text


@pytest.mark.parametrize("era", ERAS)
async def test_only_a_persona_with_the_right_sees_and_calls_a_write(wicket, era):
    target = wicket.folder / "docs" / f"{era}.txt"
    arguments = {"path": str(target), "content": "written"}
    async with wicket.client("reader", era) as reader:
        names = {tool.name for tool in (await reader.list_tools()).tools}
        assert {"files__read_text_file", "git__git_status"} <= names
        assert not {"files__write_file", "git__git_commit"} & names
        with pytest.raises(MCPError, match="Unknown tool"):
            await reader.call_tool("files__write_file", arguments)
        assert not target.exists()
        status = await reader.call_tool("git__git_status", {"repo_path": str(wicket.folder / "repo")})
        assert "note.txt" in status.content[0].text
    async with wicket.client("admin", era) as admin:
        assert not (await admin.call_tool("files__write_file", arguments)).is_error
    assert target.read_text() == "written"

    denied, allowed = wicket.records(name="files__write_file", protocol=era)
    assert (denied["caller"], denied["decision"], denied["rule"]) == ("reader", "deny", "personas.reader.access")
    assert (allowed["caller"], allowed["outcome"], allowed["upstream_protocol"]) == ("admin", "ok", SESSION)
    for persona, outcome in (("reader", "denied"), ("admin", "ok")):
        counted = wicket.metric("wicket_calls_total", tool="files__write_file", persona=persona, outcome=outcome)
        assert counted == len(wicket.records(name="files__write_file", persona=persona))


@pytest.mark.parametrize("era", ERAS)
async def test_a_hosts_roots_cannot_widen_what_the_filesystem_server_reads(wicket, era):
    asked = []

    async def roots(_):
        asked.append(True)
        return ListRootsResult(roots=[Root(uri=(wicket.folder / "private").as_uri())])

    async with wicket.client("other", era, list_roots_callback=roots) as client:
        inside = await client.call_tool("files__read_text_file", {"path": str(wicket.folder / "docs/note.txt")})
        outside = await client.call_tool("files__read_text_file", {"path": str(wicket.folder / "private/note.txt")})
    assert inside.content[0].text == "in docs"
    assert outside.is_error
    assert not asked


EVERYTHING = json.loads((ROOT / "tests/node/everything.json").read_text())


@pytest.mark.parametrize("era", ERAS)
async def test_all_of_the_everything_server_works_from_the_python_sdk(wicket, era):
    async def elicit(_, params):
        if params.mode == "url":
            return ElicitResult(action="accept")
        return ElicitResult(action="accept", content={"name": "Ada", "interpretation": "programming"})

    async def sample(*_):
        return CreateMessageResult(role="assistant", content=TextContent(text="a sampled answer"), model="none")

    async def roots(_):
        return ListRootsResult(roots=[Root(uri="file:///a-root")])

    callbacks = {"elicitation_callback": elicit, "sampling_callback": sample, "list_roots_callback": roots}
    async with wicket.client("admin", era, **callbacks) as client:
        tools = [
            tool.name.removeprefix("all__")
            for tool in (await client.list_tools()).tools
            if tool.name.startswith("all__")
        ]
        assert set(tools) == set(EVERYTHING["tools"])
        for name in tools:
            arguments, expected = EVERYTHING["tools"][name]
            result = await client.call_tool(f"all__{name}", arguments)
            assert not result.is_error, (name, result)
            assert expected in result.model_dump_json(), name
            for block in result.content:
                if block.type == "resource_link":
                    assert (await client.read_resource(block.uri)).contents
        resources = (await client.list_resources()).resources
        assert len(resources) >= 7
        for resource in resources:
            assert (await client.read_resource(resource.uri)).contents[0].uri == resource.uri
        for template in (await client.list_resource_templates()).resource_templates:
            assert (await client.read_resource(template.uri_template.replace("{resourceId}", "3"))).contents
        prompts = [prompt.name.removeprefix("all__") for prompt in (await client.list_prompts()).prompts]
        assert set(prompts) == set(EVERYTHING["prompts"])
        for name in prompts:
            assert (await client.get_prompt(f"all__{name}", EVERYTHING["prompts"][name])).messages


@pytest.mark.parametrize("era", ERAS)
def test_all_of_the_everything_server_works_from_the_typescript_sdk(wicket, era):
    command = [program("node"), ROOT / "tests/node/everything.js", f"{wicket.url}/mcp", key_of("other"), era]
    done = subprocess.run(command, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stderr
    used = json.loads(done.stdout)
    assert (used["era"], used["tools"], used["prompts"]) == (era, len(EVERYTHING["tools"]), len(EVERYTHING["prompts"]))
    assert used["resources"] >= 7
