"""Reading `wicket.yaml`, and the commands that write it."""

import json

import pytest

from gateway.config.loading import load
from gateway.config.problems import SetupError
from tests.support.hosts import RawHost

CLEAN = """\
servers:
  notes:  # ours
    command: python
    args: [notes.py, 1.10, "007"]
    timeout: 90s
personas:
  reader: {access: read}
"""


def loaded(tmp_path, content):
    (path := tmp_path / "wicket.yaml").write_bytes(content if isinstance(content, bytes) else content.encode())
    return load(path).config


def test_every_error_comes_at_once_with_its_line_cause_and_fix(tmp_path):
    text = """\
listen: 8300
servers:
  a:
    comand: x
  b: {url: "https://x.example", timeout: soon, headers: {A: "${NOT_SET_ANYWHERE}"}}
personas:
  reader: {acess: read, servers: [c]}
callers:
  me: {persona: raeder, key: short}
"""
    with pytest.raises(SetupError) as raised:
        loaded(tmp_path, text)
    lines = str(raised.value).replace(f"{tmp_path}/", "").splitlines()
    for start, fix in [
        ("wicket.yaml:1: listen:", "Write HOST:PORT"),
        ("wicket.yaml:4: servers.a.comand:", "Did you mean 'command'?"),
        ("wicket.yaml:5: servers.b.timeout:", "such as 500ms"),
        ("wicket.yaml:5: servers.b.headers.A:", "Set it, or give a default"),
        ("wicket.yaml:7: personas.reader.acess:", "Did you mean 'access'?"),
        ("wicket.yaml:7: personas.reader.servers[0]:", "Choose from: a, b"),
        ("wicket.yaml:9: callers.me.persona:", "Did you mean 'reader'?"),
        ("wicket.yaml:9: callers.me:", "`wicket key` makes one"),
    ]:
        assert [line for line in lines if line.startswith(start) and fix in line], lines


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.encode(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("read}", "Read}"),
        CLEAN.replace("servers", "mcpServers"),
    ],
    ids=["BOM", "CRLF", "UTF-16", "letter case", "a host's block"],
)
def test_a_file_as_people_save_it_reads_the_same(tmp_path, content):
    config = loaded(tmp_path, content)
    assert config == loaded(tmp_path, CLEAN)
    assert config.servers["notes"].args == ("notes.py", "1.10", "007")


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("servers:\n\ta: {}", "not tabs"),
        ("personas:\n  a: {}\n  a: {}", "already set on line 2"),
        ("personas:\n  a:\n    allow:\n", "Write [] for none"),
        ("personas:\n  a: {deny: [*]}", "in quotes"),
        ("- a", "must be a mapping"),
        (b"listen: caf\xe9", "Save the file as UTF-8"),
    ],
)
def test_a_broken_file_names_the_cause(tmp_path, text, said):
    with pytest.raises(SetupError) as raised:
        loaded(tmp_path, text)
    assert said in str(raised.value)


def test_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("SET", "value")
    (tmp_path / "token").write_text("from a file\n")
    config = loaded(
        tmp_path, 'servers: {a: {command: x, args: ["${SET}", "${UNSET_HERE:-other}", "${file:token}", "$${SET}"]}}'
    )
    assert config.servers["a"].args == ("value", "other", "from a file", "${SET}")


def test_from_init_to_a_first_call(wicket):
    wicket.run("init")
    assert "exists already" in wicket.run("init", status=1).stderr
    starter = wicket.path.read_text().replace("\nservers:\n", f"\nservers:\n  p: {json.dumps(wicket.puppet().entry)}\n")
    wicket.path.write_bytes(starter.replace("\n", "\r\n").encode())
    assert "not locked" in wicket.run("check", status=1).stderr
    wicket.run("lock")
    key = wicket.run("key", "dana", "--persona", "writer").stdout.strip()
    saved = wicket.path.read_bytes().decode()
    assert key not in saved and "# What each kind of caller may use" in saved
    assert saved.count("\n") == saved.count("\r\n")
    assert "--replace" in wicket.run("key", "dana", "--persona", "admin", status=1).stderr
    assert "1 caller" in wicket.run("check").stdout

    assert "No gateway is running" in wicket.run("status", status=1).stderr
    wicket.env["WICKET_LISTEN"] = "127.0.0.1:0"
    host = RawHost(f"{wicket.start().url}/mcp", key)
    wicket.cleanup.callback(host.close)
    assert list(host.tools()) == [row["name"] for row in wicket.json("tools", "--persona", "writer")]
    assert wicket.json("status")[0]["serving"] == wicket.url
    wicket.env["WICKET_LISTEN"] = wicket.url.partition("//")[2]
    assert "Stop what uses it" in wicket.run("serve", status=1).stderr


def test_call_from_the_command_line(wicket):
    wicket.configure({"p": wicket.puppet()}).lock()
    assert wicket.run("call", "-p", "reader", "p__big", "size=2").stdout == "xx\n"
    assert wicket.json("call", "-p", "reader", "p__big", '{"size": 1}')["content"][0]["text"] == "x"
    assert "personas.reader.access" in wicket.run("call", "-p", "reader", "p__destroy", status=1).stderr
    assert "Did you mean 'p__echo'?" in wicket.run("call", "-p", "reader", "p_echo", status=1).stderr
    assert [record["caller"][:6] for record in wicket.records()] == ["local:"] * 4


def test_which_values_are_secrets(tmp_path):
    hidden = ["/Zx81kQp0aLm/Vb72RtYc3Nw", "tok3nAsUserName0123456789", "sk-in-a-header", "/from-a-file"]
    (tmp_path / "token").write_text(hidden[3])
    hidden += [
        "ntn-in-json",
        "in-ado-net",
        "in-libpq",
        "in-jdbc-1",
        "in-ipv6-1",
        "my-sql-1",
        "postgres:postgres@db/app",
    ]
    embedded = {
        "HEADERS": '{"Authorization": "Bearer ntn-in-json", "Version": "2022-06-28"}',
        "A": "Server=db;Password=in-ado-net",
        "B": "host=db password=in-libpq",
        "C": "jdbc:postgresql://db/app?password=in-jdbc-1",
        "D": "mongodb://u:in-ipv6-1@[::1]/db",
        "MYSQL_PWD": "my-sql-1",
        "E": "postgres://postgres:postgres@db/app",
    }
    env = {
        "API_TOKEN": hidden[0],
        "REPO": f"https://{hidden[1]}@example.com/r.git",
        "F": "${file:token}",
        "SORT_KEY": "created_at",
        "KEY_FILE": "/etc/app/key.pem",
    }
    loaded(
        tmp_path,
        json.dumps(
            {
                "servers": {
                    "a": {
                        "command": "x",
                        "env": env | embedded,
                        "args": ["--header", f"Authorization: Bearer {hidden[2]}"],
                    }
                }
            }
        ),
    )
    assert set(load(tmp_path / "wicket.yaml").secrets.values) == set(hidden)


def test_adding_a_key_changes_nothing_else(wicket):
    text = (
        "servers:\n  a:\n    command: x\n    env: {TEL: +4912, B: True, D: 2027-13-45, F: 1.100}\npersonas:\n  r: {}\n"
    )
    wicket.path.write_text(text)
    wicket.run("key", "1234")
    wicket.run("key", "1234", "--replace")
    assert wicket.path.read_text().startswith(text)
