"""The demo servers, as real processes behind the SDK's client."""

import sys
from pathlib import Path
from typing import Any

import anyio
import pytest
from mcp import Client, StdioServerParameters


def connect(name: str, *args: Path, mode: str = "auto") -> Client:
    arguments = ["-m", f"gateway.demo.servers.{name}", *map(str, args)]
    return Client(StdioServerParameters(command=sys.executable, args=arguments), mode=mode)


async def call(client: Client, tool: str, **arguments: Any) -> Any:
    result = await client.call_tool(tool, arguments)
    assert not result.is_error, result.content
    return result.structured_content.get("result", result.structured_content)


async def refusal(client: Client, tool: str, **arguments: Any) -> str:
    result = await client.call_tool(tool, arguments)
    assert result.is_error, result.content
    return result.content[0].text


async def classes(client: Client) -> dict[str, str]:
    hints = {tool.name: tool.annotations for tool in (await client.list_tools()).tools}
    return {
        name: "read" if hint.read_only_hint else "destructive" if hint.destructive_hint else "write"
        for name, hint in hints.items()
    }


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_an_issue_is_created_found_closed_and_deleted(tmp_path: Path, mode: str) -> None:
    async with connect("tracker", tmp_path / "new", mode=mode) as client:
        assert client.server_info.version and client.instructions
        assert await classes(client) == {
            "search": "read",
            "get_issue": "read",
            "create_issue": "write",
            "close_issue": "write",
            "delete_issue": "destructive",
        }
        issue = await call(client, "create_issue", title="Disk is 100% full")
        number = issue["number"]
        assert await call(client, "get_issue", number=number) == issue
        assert await call(client, "search", query="DISK") == [issue]
        assert await call(client, "search", query="%") == [issue]
        assert issue["title"] in (await client.read_resource("tracker://issues/open")).contents[0].text

        assert (await call(client, "close_issue", number=number))["status"] == "closed"
        assert await call(client, "search", query="disk", status="open") == []

        await call(client, "delete_issue", number=number)
        assert f"There is no issue {number}." in await refusal(client, "get_issue", number=number)
        assert (await call(client, "create_issue", title="Another"))["number"] > number


async def test_trackers_that_share_a_folder_seed_it_once_and_lose_no_write(tmp_path: Path) -> None:
    async def create_five() -> None:
        async with connect("tracker", tmp_path) as client:
            for _ in range(5):
                await call(client, "create_issue", title="Concurrent")

    async with anyio.create_task_group() as group:
        for _ in range(3):
            group.start_soon(create_five)

    async with connect("tracker", tmp_path) as client:
        assert len(await call(client, "search", query="Concurrent")) == 15
        assert len(await call(client, "search", query="Checkout")) == 1


async def test_deployments_are_checked_against_the_published_policy() -> None:
    async with connect("deploy") as client:
        assert await classes(client) == {"check_deployment_policy": "read"}
        good = {"image": "shop/checkout:1.4.2", "environment": "production", "replicas": 2, "tests_passed": True}
        assert await call(client, "check_deployment_policy", **good) == {"allowed": True, "broken_rules": []}
        for image in ("shop/checkout", "shop/checkout:latest", "registry:5000/checkout"):
            assert not (await call(client, "check_deployment_policy", **good | {"image": image}))["allowed"]

        verdict = await call(client, "check_deployment_policy", image="shop/checkout", environment="production")
        policy = (await client.read_resource("deploy://policy")).contents[0].text
        assert [rule in policy for rule in verdict["broken_rules"]] == [True] * 3

        prompt = await client.get_prompt("review_deployment", {"image": "shop/checkout:1.4.2"})
        assert "shop/checkout:1.4.2 to production" in prompt.messages[0].content.text


async def test_files_are_written_listed_read_and_searched(tmp_path: Path) -> None:
    async with connect("files", tmp_path / "new") as client:
        assert await classes(client) == {
            "list_files": "read",
            "read_file": "read",
            "search": "read",
            "write_file": "destructive",
        }
        await call(client, "write_file", path="notes/a.txt", content="one\nCafé\n")
        assert {"README.md", "notes/a.txt"} <= set(await call(client, "list_files"))
        assert await call(client, "read_file", path="notes/a.txt") == "one\nCafé\n"
        assert await call(client, "search", query="CAFÉ") == [{"path": "notes/a.txt", "line": 2, "text": "Café"}]
        assert str(tmp_path) not in await refusal(client, "read_file", path="missing.txt")
        assert "is a folder" in await refusal(client, "write_file", path=".", content="")


async def test_files_outside_the_folder_cannot_be_reached(tmp_path: Path) -> None:
    root, outside = tmp_path / "root", tmp_path / "outside.txt"
    root.mkdir()
    outside.write_text("private")
    (root / "file").symlink_to(outside)
    (root / "folder").symlink_to(tmp_path)
    (root / "dangling").symlink_to(tmp_path / "absent.txt")
    (root / "loop").symlink_to("loop")

    async with connect("files", root) as client:
        for path in ("../outside.txt", str(outside), "file", "folder/outside.txt", "dangling", "loop/../file"):
            assert "outside the served folder" in await refusal(client, "read_file", path=path)
            assert "outside the served folder" in await refusal(client, "write_file", path=path, content="changed")
        assert await call(client, "list_files") == []
        assert await call(client, "search", query="private") == []

    assert outside.read_text() == "private"
    assert set(tmp_path.iterdir()) == {root, outside}
