"""The HTTP endpoints: admission, malformed input, sessions, and older hosts."""

import json
import socket
import ssl
from urllib.parse import urlsplit

import httpx2
import pytest
import trustme
from mcp import Client
from mcp.client.sse import sse_client

from tests.support.gateway import eventually, key_of
from tests.support.hosts import ERAS, META, SESSION, STATELESS, text_of
from tests.support.servers import tool

MIRRORING = tool(
    "mirror", inputSchema={"type": "object", "properties": {"region": {"type": "string", "x-mcp-header": "Region"}}}
)


@pytest.fixture(scope="module")
def shared(module_wicket):
    module_wicket.server = module_wicket.puppet("p", "stateless", "json", more_tools=[MIRRORING])
    return module_wicket.serve(
        {"p": module_wicket.server}, allowed_hosts=["mcp.example.com"], allowed_origins=["https://app.example.com"]
    )


@pytest.mark.parametrize("authorization", ["", "Bearer wrong", f"Basic {key_of('admin')}"])
def test_no_call_without_a_good_key(shared, authorization):
    host = shared.host()
    response = host.post(host.message("tools/list"), headers={"Authorization": authorization})
    assert (response.status_code, response.headers["www-authenticate"][:6]) == (401, "Bearer")
    assert shared.records("sign_in_failed", address="127.0.0.1")


def test_metrics_need_the_auditor_role_and_probes_need_nothing(shared):
    assert [shared.get("/metrics", caller).status_code for caller in (None, "reader", "admin")] == [401, 403, 200]
    assert [shared.get(path, None, headers={"Host": "any.name"}).status_code for path in ("/healthz", "/readyz")] == [
        200,
        200,
    ]


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"Host": "evil.example.com"}, 403),
        ({"Host": "localhost.evil.example.com"}, 403),
        ({"Host": "MCP.example.com:443"}, 200),
        ({"Host": "[::1]:8300"}, 200),
        ({"Origin": "https://evil.example.com"}, 403),
        ({"Origin": "null"}, 403),
        ({"Origin": "https://app.example.com"}, 200),
    ],
)
def test_host_and_origin_are_checked(shared, headers, status):
    host = shared.host()
    assert host.post(host.message("tools/list"), headers=headers).status_code == status


def test_an_allowed_page_gets_its_preflight(shared):
    asking = {"Origin": "https://app.example.com", "Access-Control-Request-Headers": "authorization"}
    headers = shared.http("OPTIONS", "/mcp", None, asking).headers
    assert (headers["access-control-allow-origin"], headers["access-control-allow-headers"]) == tuple(asking.values())


def test_a_trailing_slash_is_served_without_a_redirect(shared):
    assert "p__echo" in shared.host(path="/mcp/").tools()


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b"{nope", -32700),
        (b'{"jsonrpc":"2.0","id":1,"method":"\xff"}', -32700),
        (b"7", -32600),
        (b"[]", -32600),
        (b'{"id":1,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":null,"method":"ping"}', -32600),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":[]}', -32602),
        (
            b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"p__echo","n\\u0061me":"p__destroy"}}',
            -32600,
        ),
        (b'{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"p__echo","Name":"destroy"}}', -32602),
        (b'{"jsonrpc":"2.0","id":1,"method":"ping","params":{"a":%b}}' % (b"[" * 127 + b"]" * 127), -32600),
        pytest.param(b"[" * 1_000_000, -32600, id="a million brackets"),
    ],
)
def test_a_malformed_message_gets_the_specifications_error(shared, body, code):
    response = shared.host(revision=SESSION).post(None, body)
    assert (response.status_code, response.json()["error"]["code"]) == (400, code)


def test_a_request_is_served_up_to_the_limit_and_refused_past_it(shared):
    host = shared.host()
    assert not host.call("p__echo", data="x" * (9 * 2**20 - 1000)).get("isError")
    message = host.message("tools/call", {"name": "p__echo", "arguments": {"data": "x" * 9 * 2**20}})
    for body in (None, iter([json.dumps(message).encode()])):
        response = host.post(message, body)
        assert (response.status_code, "9 MiB" in response.text) == (413, True)


def test_endless_headers_are_cut_off(shared):
    address = httpx2.URL(shared.url)
    with socket.create_connection((address.host, address.port), 30) as connection, pytest.raises(ConnectionError):
        connection.sendall(b"POST /mcp HTTP/1.1\r\nX: ")
        for _ in range(1000):
            connection.sendall(b"x" * 2**16)


@pytest.mark.parametrize(
    "headers", [{"Mcp-Name": "p__destroy"}, {"Mcp-Method": "ping"}, {"MCP-Protocol-Version": SESSION}]
)
def test_headers_must_match_the_body(shared, headers):
    host = shared.host()
    response = host.post(host.message("tools/call", {"name": "p__echo"}), headers=headers)
    assert (response.status_code, response.json()["error"]["code"]) == (400, -32020)


def test_an_unknown_revision_is_told_which_is_supported(shared):
    host = shared.host()
    message = host.message("tools/list", {"_meta": {META + "protocolVersion": "2099-01-01"}})
    error = host.post(message, headers={"MCP-Protocol-Version": "2099-01-01"}).json()["error"]
    assert (error["code"], error["data"]["supported"]) == (-32022, [STATELESS])


def test_mirrored_arguments_are_checked_rebuilt_and_passed_on(shared):
    host, params = shared.host(), {"name": "p__mirror", "arguments": {"region": "eu"}}
    assert host.post(host.message("tools/call", params), headers={"Mcp-Param-Region": "us"}).status_code == 400
    response = host.post(host.message("tools/call", params), headers={"Mcp-Param-Region": "eu", "Mcp-Param-New": "1"})
    seen = httpx2.Headers(response.json()["result"]["structuredContent"]["headers"])
    assert (seen["mcp-param-region"], seen["mcp-param-new"]) == ("eu", "1")
    from_session = shared.host(revision=SESSION).call("p__mirror", region="é")["structuredContent"]["headers"]
    assert from_session["Mcp-Param-Region"] == "=?base64?w6k=?="


def test_a_session_belongs_to_its_caller_and_can_be_ended(shared):
    host = shared.host(revision=SESSION)
    assert host.post(host.message("ping"), headers={"Authorization": f"Bearer {key_of('other')}"}).status_code == 404
    assert host.error("no/such/method")["code"] == -32601
    assert host.http.delete(host.url, headers=host.headers).status_code == 200
    assert host.post(host.message("ping")).status_code == 404


def test_a_second_stream_harms_nothing(shared):
    host = shared.host(revision=SESSION)
    with host.stream(), host.stream() as second:
        host.text("p__announce", method="notifications/resources/list_changed")
        assert next(second)["method"] == "notifications/resources/list_changed"


def test_hanging_up_does_not_cancel_a_sessions_call(shared):
    host = shared.host(revision=SESSION)
    with host.abandoned(host.message("tools/call", {"name": "p__hang_write"})):
        eventually(lambda: shared.server.calls("hang_write"))
    host.text("p__release")
    assert eventually(lambda: shared.records(name="p__hang_write"))[0]["outcome"] == "ok"


def test_only_2025_03_26_takes_batches_and_each_member_is_judged(shared):
    host = shared.host("reader", "2025-03-26")
    batch = [host.message("tools/call", {"name": name}, name) for name in ("p__echo", "p__destroy")] + [7]
    replies = {reply["id"]: reply for reply in host.post(batch).json()}
    assert ("result" in replies["p__echo"], replies["p__destroy"]["error"]["code"], replies[None]["error"]["code"]) == (
        True,
        -32602,
        -32600,
    )
    assert host.post([{"jsonrpc": "2.0", "method": "notifications/initialized"}]).status_code == 202
    assert [shared.host(revision=era).post(batch).status_code for era in ERAS] == [400, 400]


@pytest.mark.parametrize(
    ("revision", "kinds"),
    [("2024-11-05", ["text", "text"]), ("2025-03-26", ["audio", "text"]), ("2025-06-18", ["audio", "resource_link"])],
)
def test_newer_content_is_degraded_for_older_hosts(shared, revision, kinds):
    content = [
        {"type": "audio", "data": "AA==", "mimeType": "audio/wav"},
        {"type": "resource_link", "uri": "note://a", "name": "a"},
    ]
    host = shared.host(revision=revision)
    assert [block["type"] for block in host.call("p__reply", raw=json.dumps({"content": content}))["content"]] == kinds
    listed = host.call("p__reply", raw='{"content":[],"structuredContent":[1,2]}')
    assert (text_of(listed), "structuredContent" in listed) == ("[1,2]", False)


async def test_a_host_of_the_older_transport(shared):
    transport = sse_client(f"{shared.url}/sse", headers={"Authorization": f"Bearer {key_of('reader')}"})
    async with Client(transport, mode="legacy") as client:
        assert (await client.call_tool("p__big", {"size": 3})).content[0].text == "xxx"


def test_a_host_that_stops_reading_costs_only_itself(shared):
    slow = shared.host()
    flood = {"name": "p__progress", "arguments": {"steps": 400, "size": 100_000}, "_meta": {"progressToken": 1}}
    with slow.stream(slow.message("tools/call", flood)) as messages:
        assert eventually(lambda: shared.records(name="p__progress"))[0]["outcome"] == "ok"
        assert shared.host("other").text("p__big", size=1) == "x"
        *progress, last = messages
    assert len(progress) < 400
    assert text_of(last["result"]) == "400 steps"


def test_sessions_are_capped_and_expire(wicket):
    wicket.serve({}, limits={"sessions_per_caller": 2, "session_idle": "3s"})
    first, second, third = (wicket.host(revision=SESSION) for _ in range(3))
    assert [host.post(host.message("ping")).status_code for host in (first, second, third)] == [404, 200, 200]
    eventually(lambda: wicket.metric("wicket_sessions") == 0)


def test_failed_sign_ins_are_limited_and_lock_nobody_out(wicket):
    host = wicket.serve({}).host()
    statuses = [host.post({}, headers={"Authorization": "Bearer guess"}).status_code for _ in range(200)]
    assert (statuses[0], statuses[-1]) == (401, 429)
    assert len(wicket.records("sign_in_failed")) == 30
    assert host.tools() == {}


def test_tls_and_a_listener_for_scraping(wicket):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(wicket.folder / "tls.pem")
    wicket.serve({}, tls={"cert": "tls.pem", "key": "tls.pem"}, metrics={"listen": "127.0.0.1:0"})
    assert wicket.url.startswith("https://")
    assert wicket.host(verify=context).tools() == {}
    scrape_url = wicket.log.partition("Metrics are at ")[2].split()[0]
    assert "wicket_build_info" in httpx2.get(scrape_url, trust_env=False).text


def test_an_offer_to_upgrade_is_declined_and_its_request_served(wicket):
    host = wicket.serve({}).host()
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAMAAABk"}
    for _ in range(2):
        assert host.post(host.message("tools/list"), headers=offer).json()["result"]["tools"] == []


def test_large_replies_arrive_whole_under_tls(wicket):
    authority, context = trustme.CA(), ssl.create_default_context()
    authority.configure_trust(context)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(wicket.folder / "tls.pem")
    wicket.serve({"p": wicket.puppet()}, tls={"cert": "tls.pem", "key": "tls.pem"})
    host = wicket.host(verify=context)
    assert host.text("p__big", size=5_000_000) == "x" * 5_000_000
    host.result(
        "tools/call", {"name": "p__progress", "arguments": {"steps": 2, "size": 600_000}, "_meta": {"progressToken": 1}}
    )
    assert [len(event["params"]["message"]) for event in host.notifications] == [600_000] * 2


def test_trailers_are_bounded_and_are_not_headers(wicket):
    address = urlsplit(wicket.serve({}).url)
    start = b"POST /mcp HTTP/1.1\r\nHost: localhost\r\nTransfer-Encoding: chunked\r\n\r\n2\r\n{}\r\n0\r\n"
    with socket.create_connection((address.hostname, address.port), timeout=30) as connection:
        connection.sendall(start + f"Authorization: Bearer {key_of('admin')}\r\n".encode() + b"A: b\r\n")
        assert connection.recv(1000).startswith(b"HTTP/1.1 401")
        with pytest.raises(ConnectionError):
            for _ in range(2000):
                connection.sendall(b"A: b\r\n" * 10_000)
