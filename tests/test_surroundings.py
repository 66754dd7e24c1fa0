"""What the gateway takes from the machine around it: proxies, certificates, and the ways of Windows."""

import os
import re
from pathlib import Path

import pytest
from yarl import URL

from gateway.outbound.httpx_transport import ProxyChoosingTransport
from gateway.outbound.otlp_session import otlp_session
from gateway.packages.batch_files import shielded_from_cmd
from gateway.store.state import replace_file
from gateway.upstreams.route import Route
from tests.support.servers import program


@pytest.fixture
def environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    return monkeypatch


@pytest.mark.parametrize(
    ("exempt", "direct", "proxied"),
    [
        ("10.0.0.0/8", "10.1.2.3", "11.1.2.3"),
        ("other, host:8443", "host:8443", "host:8444"),
        ("host:443", "host", "host:80"),
        ("*.corp", "a.b.CORP.", "acorp"),
        (".corp other", "a.corp", "corp.example"),
        ("fd00::/8", "[fd00::1]", "[fe00::1]"),
        ("[fd00::1]:8443", "[fd00:0::1]:8443", "[fd00::1]"),
        ("fd00::1", "[fd00::1]", "[fd00::]:1"),
        ("192.168.*", "192.168.0.1", "192.169.0.1"),
        ("10.*", "10.0.0.1", "10.example.com"),
        ("10.0.0.0/99,:,[,host:port", "localhost", "host"),
    ],
)
def test_no_proxy_is_read_in_its_usual_forms(environment, exempt, direct, proxied):
    environment.setenv("HTTPS_PROXY", "proxy.test:3128")
    environment.setenv("NO_PROXY", exempt)
    assert Route().proxy_for(URL(f"https://{direct}/")) is None
    assert Route().proxy_for(URL(f"https://{proxied}/")) == URL("http://proxy.test:3128")


async def test_the_other_clients_choose_as_servers_do(wicket, environment):
    import httpx2

    proxy, target = wicket.receiver(), wicket.receiver()
    # This spelling of the target's address is not one of the names that always go directly.
    url = f"http://127.1:{target.server_port}/"
    environment.setenv("HTTP_PROXY", f"http://127.0.0.1:{proxy.server_port}")
    for exempt, receiver in (("*.corp", proxy), (f"*.1:{target.server_port}", target)):
        environment.setenv("NO_PROXY", exempt)
        async with httpx2.AsyncClient(transport=ProxyChoosingTransport()) as client:
            await client.post(url, json="httpx")
        with otlp_session() as session:
            session.post(url, json="requests")
        assert receiver.bodies() == ["httpx", "requests"]


@pytest.mark.parametrize("is_sandboxed", [False, True])
def test_servers_trust_what_the_gateway_trusts(wicket, is_sandboxed):
    (folder := wicket.folder / "trust").mkdir()
    for name in ("bundle.pem", "one.pem", "private.key"):
        (folder / name).write_text(f"<{name}>\n")
    (folder / "0123abcd.0").symlink_to("one.pem")
    wicket.env |= {"NODE_EXTRA_CA_CERTS": "trust/bundle.pem", "SSL_CERT_DIR": str(folder)}
    script = 'cd /; cat "$NODE_EXTRA_CA_CERTS" "$SSL_CERT_DIR/0123abcd.0" "$SSL_CERT_DIR/private.key" >&2'
    sandbox = {"sandbox": {"network": False}} if is_sandboxed and program("bwrap") else {}
    said = wicket.configure({"s": {"command": "sh", "args": ["-c", script], **sandbox}}).run("lock", status=1).stderr
    assert "<bundle.pem>" in said and "<one.pem>" in said
    assert ("<private.key>" in said) != is_sandboxed


@pytest.mark.parametrize(
    ("argument", "written"),
    [
        ("--port", "--port"),
        ("", '""'),
        ("https://host/?a=1&b=%PATH%", '"https://host/?a=1&b=%PATH%"'),
        ("zod@^3", '"zod@^3"'),
        ('{"a":"b|c"}', '"{""a"":""b|c""}"'),
        ('a\\"&b', '"a\\\\""&b"'),
        ("C:\\My Files\\", '"C:\\My Files\\\\"'),
    ],
)
def test_cmd_is_shown_no_operator_outside_quotes(argument, written):
    argv, env = shielded_from_cmd([r"C:\R&D\npx.CMD", argument], {})
    line = env[argv[-1].strip("%")]
    assert line == rf'"C:\R&D\npx.CMD" {written}'
    assert not re.search(r'[&|<>^()%"]', re.sub(r'"[^"]*"', "", line))


def test_only_batch_files_go_through_cmd_and_never_with_a_line_break():
    assert shielded_from_cmd(["node.exe", "a&b\n"], {}) == (["node.exe", "a&b\n"], {})
    with pytest.raises(ValueError, match="line break"):
        shielded_from_cmd(["npx.cmd", "a\nb"], {})


@pytest.mark.parametrize("refusals", [3, 100])
def test_replacing_a_file_waits_a_while_for_a_reader_on_windows(tmp_path, monkeypatch, refusals):
    (head := tmp_path / "head").write_bytes(b"old")
    left = iter(range(refusals))

    def as_on_windows(draft, path):
        if next(left, None) is None:
            return os.replace(draft, path)
        error = PermissionError("Access is denied")
        error.winerror = 5
        raise error

    monkeypatch.setattr(Path, "replace", as_on_windows)
    if refusals == 3:
        replace_file(head, b"new")
    else:
        with pytest.raises(PermissionError):
            replace_file(head, b"new")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"new" if refusals == 3 else b"old"]
