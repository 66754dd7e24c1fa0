"""`wicket import`, `wicket connect` and `.env`."""

import json
import stat
import subprocess
import tomllib

import pytest
from click.testing import CliRunner
from mcp import Client, StdioServerParameters

from gateway.cli.main import wicket as command_line
from gateway.config.env_file import assignment, read_env_file
from gateway.config.loading import load
from gateway.config.problems import SetupError
from gateway.importing.hosts import HOSTS
from tests.support.gateway import eventually, key_of
from tests.support.hosts import RawHost
from tests.support.markers import unsealed
from tests.support.servers import BIN, node_server, program

TOKEN = "tok_9fQ2xL7mZp41Rw8sKd03Yv"
URL = "https://example.com/mcp"
DESKTOP = "claude_desktop_config.json"


class Home:
    """Commands in this process, for the many formats. The working folder is `gateway` in a home of its own."""

    def __init__(self, root):
        self.root, self.folder = root, root / "gateway"
        self.path = self.folder / "wicket.yaml"
        self.folder.mkdir()

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes((content if isinstance(content, str) else json.dumps(content)).encode())
        return path

    def run(self, *args, input=None):
        done = CliRunner().invoke(command_line, list(map(str, args)), input=input, catch_exceptions=False)
        assert done.exit_code == 0 and TOKEN not in done.output, done.output
        return done

    def take(self, name, content, *options):
        path = self.write(name, content)
        self.said = self.run("import", path, *options).output
        before = self.files()
        assert "Nothing to add" in self.run("import", path, *options).output
        assert self.files() == before
        return self.servers() if self.path.exists() else {}

    def files(self):
        return {path: path.read_bytes() for path in self.root.rglob("*") if path.is_file()}

    def servers(self):
        assert TOKEN not in self.path.read_text()
        return load(self.path, credentials_for=()).config.servers


@pytest.fixture
def home(tmp_path, monkeypatch):
    home = Home(tmp_path)
    monkeypatch.chdir(home.folder)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("V", "filled")
    # It would leave a handler on a stream that is closed with the command.
    monkeypatch.setattr("gateway.telemetry.logs.start_logging", lambda *_: None)
    for name in ("XDG_CONFIG_HOME", "WICKET_CONFIG", "WICKET_LISTEN", "WICKET_STATE_DIR"):
        monkeypatch.delenv(name, raising=False)
    return home


def servers(**entries):
    return {"mcpServers": entries}


def test_three_real_servers_go_from_a_hosts_file_to_a_call(wicket):
    program("npm")
    project = wicket.folder / "project"
    (project / "docs").mkdir(parents=True)
    (project / "docs/note.txt").write_text("a note")
    subprocess.run([program("git"), "init", "-q", project], check=True)
    entries = servers(
        files=node_server("server-filesystem", "docs"),
        git={"command": str(BIN / "mcp-server-git"), "args": ["--repository", "."]},
        memory={"command": "cmd", "args": ["/c", "npx", "-y", "@modelcontextprotocol/server-memory@2026.8.31"]},
    )
    (project / ".mcp.json").write_text(json.dumps(entries))
    (wicket.folder / "home").mkdir()
    # Only the import gets an empty home: the installers keep their settings and caches in the real one.
    usual = wicket.env | {"WICKET_LISTEN": "127.0.0.1:0"}
    wicket.env = usual | {"HOME": str(wicket.folder / "home")}
    assert "wicket lock" in wicket.run("import", project / ".mcp.json").stderr
    wicket.env = usual
    key = wicket.lock().json("key", "dana", "--persona", "reader")["key"]
    host = RawHost(wicket.start().url + "/mcp", key)
    wicket.cleanup.callback(host.close)
    assert host.text("files__read_text_file", path=str(project / "docs/note.txt")) == "a note"
    assert "docs/" in host.text("git__git_status", repo_path=str(project))
    assert "entities" in host.text("memory__read_graph")


def test_versions_are_pinned_and_a_failed_lookup_stops_nothing(wicket, registry):
    wicket.env["HOME"] = str(wicket.folder)
    lines = {"js": "npx -y tiny@latest", "py": "uvx tiny", "gone": "npx absent"}
    (wicket.folder / DESKTOP).write_text(
        json.dumps(servers(**{name: {"command": line} for name, line in lines.items()}))
    )
    assert wicket.run("import", DESKTOP).stdout.count("could not be looked up") == 1
    assert [server.npm or server.pypi for server in load(wicket.path).config.servers.values()] == [
        "tiny@1.0.0", "tiny==1.0.0", "absent",
    ]  # fmt: skip
    registry.publish_servers("2.0.0")
    assert "Nothing to add" in wicket.run("import", DESKTOP).stderr


@pytest.mark.parametrize(
    ("file", "section", "expanded"),
    [
        (DESKTOP, "mcpServers", []),
        ("p/.mcp.json", "mcpServers", ["${V}", "${NONE:-filled}"]),
        ("p/.cursor/mcp.json", "mcpServers", ["${env:V}"]),
        ("p/.vscode/mcp.json", "servers", ["${env:V}"]),
        (".gemini/settings.json", "mcpServers", ["$V", "${V}", "${NONE:-filled}"]),
        ("mcp_config.json", "mcpServers", ["${env:V}"]),
        ("settings.json", "context_servers", []),
        ("cline_mcp_settings.json", "mcpServers", ["${env:V}"]),
    ],
)
def test_only_what_the_host_expands_is_expanded(home, file, section, expanded):
    args = ["$V", "${V}", "${env:V}", "${NONE:-filled}", "$${a b}", "007", "null", "", "😀", "C:\\a b"]
    text = json.dumps({section: {"a": {"command": "server", "args": args}}}, indent=1)
    as_saved = "\ufeff// mine\r\n" + text.replace("\n }", ", /* end */\n }").replace("\n", "\r\n")
    assert list(home.take(file, as_saved)["a"].args) == ["filled" if arg in expanded else arg for arg in args]


def test_a_dollar_in_an_unknown_hosts_file_is_not_guessed_at(home):
    content = servers(a={"command": "a", "args": ["${V}"]}, b={"command": "b"})
    assert list(home.take("mine.json", content)) == ["b"] and "--host" in home.said
    assert home.take("mine.json", content, "--host", "claude-code")["a"].args == ("filled",)


def test_codex(home):
    found = home.take(
        "config.toml",
        f"""[mcp_servers.a]
        command = "a"
        args = ["${{V}}"]
        env_vars = ["V"]
        enabled_tools = ["get*"]
        disabled_tools = ["drop"]
        tool_timeout_sec = 90.5
        required = true
        [mcp_servers."b.c"]
        url = "{URL}"
        enabled = false
        enabled_tools = []
        bearer_token_env_var = "V"
        env_http_headers = {{X-A = "V"}}
        http_headers = {{X-Api-Key = "{TOKEN}"}}""",
    )
    a, b = found["a"], found["b-c"]
    assert (a.args, a.env, a.allow, a.deny, a.timeout) == (("${V}",), {"V": "filled"}, ("get[*]",), ("drop",), 90.5)
    assert (b.enabled, b.allow) == (False, ())
    assert b.headers == {"X-Api-Key": TOKEN, "X-A": "filled", "Authorization": "Bearer filled"}
    assert "Not carried over: `required`" in home.said


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("cline_mcp_settings.json", servers(a={"url": URL, "type": "streamableHttp", "disabled": True})),
        ("mcp_config.json", servers(a={"serverUrl": URL, "disabled": "true"})),
        ("settings.json", {"context_servers": {"a": {"command": {"path": "a", "args": ["b"]}, "enabled": False}}}),
        ("settings.json", servers(a={"httpUrl": URL}) | {"mcp": {"excluded": ["a"]}}),
        ("settings.json", servers(a={"httpUrl": URL}) | {"mcp": {"allowed": ["b"]}}),
        (".claude.json", servers(a={"url": URL}) | {"projects": {"/p": {"disabledMcpServers": ["a"]}}}),
        (".claude.json", {"projects": {"/p": servers(a={"url": URL}) | {"disabledMcpServers": ["a"]}}}),
    ],
)
def test_what_is_off_stays_off(home, file, content):
    assert not home.take(file, content)["a"].enabled


def test_claude_codes_other_files_restrict_too(home):
    home.write(".claude.json", {"projects": {str(home.root / "p"): {"disabledMcpjsonServers": ["a"]}}})
    home.write("p/.claude/settings.json", {"permissions": {"deny": ["Bash", "mcp__b__drop"]}})
    found = home.take("p/.mcp.json", servers(a={"command": "a"}, b={"command": "b", "timeout": 1500}))
    assert (found["a"].enabled, found["b"].enabled, found["b"].deny, found["b"].timeout) == (
        False,
        True,
        ("drop",),
        1.5,
    )


def test_secrets_move_to_an_owner_only_file_and_nothing_is_overwritten(home, monkeypatch):
    home.write("gateway/wicket.yaml", "# Mine\nservers:\n  old: {command: old}  # kept\n")
    env_file = home.write("gateway/.env", "A_API_KEY=theirs")
    monkeypatch.setenv("A_PASSWORD", "from-the-shell")
    env = {"API_KEY": TOKEN, "PASSWORD": 'it\'s "${x}" \\ #1\n', "DB_PASS": "pw1", "LEVEL": "info"}
    args = [f"--token={TOKEN}", "--api-key", TOKEN, TOKEN, "postgres://u:postgres@db/a", f"run --token {TOKEN} now"]
    url = f"{URL}?key=p%40ssw0rd&a=1"
    found = home.take(
        DESKTOP, servers(a={"command": "a", "args": args, "env": env}, b={"url": url}, old={"command": "x"})
    )
    assert (found["a"].env, list(found["a"].args), found["b"].url, found["old"].command) == (env, args, url, "old")
    text = home.path.read_text()
    assert text.startswith("# Mine\n") and "# kept" in text and "LEVEL: info" in text
    assert [secret for secret in ("pw1", "u:postgres", "ssw0rd", "it's") if secret in text] == []
    assert env_file.read_text().startswith("A_API_KEY=theirs\n") and stat.S_IMODE(env_file.stat().st_mode) == 0o600
    assert "another server of that name" in home.said


def test_launchers(home):
    remote = ["mcp-remote", URL, "--header", "Authorization:${AUTH}", "--transport", "sse-only", "--ignore-tool", "rm*"]
    found = home.take(
        DESKTOP,
        servers(
            remote={"command": "npx", "args": remote, "env": {"AUTH": f"Bearer {TOKEN}"}},
            named={"command": "uvx", "args": ["--from", "a==1.0", "b", "c"]},
            mirror={"command": "npx", "args": ["--registry", "https://example.com", "a"]},
            wrapped={"command": "env", "args": ["A=1", "npx", "a@1.0.0"]},
            shell={"command": "cmd", "args": ["/c", "npx", "a@1.0.0", "%APPDATA%"]},
        ),
    )
    remote, named = found["remote"], found["named"]
    assert (remote.url, remote.transport, remote.deny) == (URL, "sse", ("rm*",))
    assert remote.headers == {"Authorization": f"Bearer {TOKEN}"}
    assert (named.pypi, named.bin, named.args) == ("a==1.0", "b", ("c",))
    assert [found[name].command for name in ("mirror", "wrapped", "shell")] == ["npx", "env", "cmd"]


def test_paths_keep_their_meaning(home):
    home.write("p/vars", f"TOKEN={TOKEN}\n")
    entries = {
        "a": {"command": "./run", "args": ["${workspaceFolder}/x", "${userHome}"], "envFile": "vars"},
        "b": {"command": "b", "cwd": "sub", "env": {"KEY": "${input:api-key}"}},
    }
    found = home.take("p/.vscode/mcp.json", {"servers": entries})
    assert (found["a"].cwd, found["b"].cwd) == (home.root / "p", home.root / "p/sub")
    assert (found["a"].args, found["a"].env) == ((f"{home.root}/p/x", str(home.root)), {"TOKEN": TOKEN})
    assert "INPUT_API_KEY is not set" in home.said


def test_only_a_package_that_names_a_relative_path_is_given_the_project(home):
    entries = {
        "package": {"command": "npx", "args": ["a@1.0.0", "--host", "example.com"]},
        "runner": {"command": "npx", "args": ["--prefer-offline", "b@1.0.0"]},
        "relative": {"command": "uvx", "args": ["c==1.0", "--repository", "."]},
    }
    found = home.take("p/.mcp.json", servers(**entries))
    assert [server.cwd for server in found.values()] == [None, None, home.root / "p"]
    assert home.said.count("starts in a folder of its own") == 2


def test_found_files_are_offered_and_duplicates_get_what_both_allow(home):
    one = {"command": "npx", "args": ["a@1.0.0"]}
    home.write(".cursor/mcp.json", servers(a=one | {"includeTools": ["x", "y"]}, b={"command": "b"}))
    home.write(".gemini/settings.json", servers(same=one | {"includeTools": ["y", "z"]}, b={"command": "other"}))
    home.write(".claude.json", "{broken")
    before = home.files()
    assert "Would add 3 servers" in home.run("import", "--dry-run").output
    assert "Nothing to add" in home.run("import", input="n\nn\n").output
    with pytest.raises(SetupError, match="--yes"):
        home.run("import", input="")
    assert home.files() == before
    assert ".claude.json: Expecting" in home.run("import", "--yes").output
    assert list(found := home.servers()) == ["a", "b", "b-gemini"] and found["a"].allow == ("y",)
    assert before.items() <= home.files().items() and "# What each kind of caller" in home.path.read_text()
    assert "Nothing to add" in home.run("import", "--yes").output


def test_bad_entries_are_named_and_the_rest_imported(home):
    bad = {
        "a": 1,
        "b": {},
        "c": {"url": "ftp://a"},
        "d": {"command": "d", "args": "x"},
        "e": {"url": URL, "disabled": 2},
    }
    assert list(home.take(DESKTOP, servers(**bad, good={"command": "good"}))) == ["good"]
    assert home.said.count("is left out") == len(bad)
    for content, cause in (("[]", "object"), ('{\n"a" 1}', "line 2"), ("{}", "no servers")):
        with pytest.raises(SetupError, match=cause):
            home.run("import", home.write("bad.json", content))


@pytest.mark.parametrize("host", HOSTS)
@pytest.mark.parametrize("options", [[], ["--persona", "reader"]])
def test_what_connect_prints_is_understood_and_never_imported(home, host, options):
    home.run("init")
    done = home.run("connect", host, *options)
    entry = (tomllib if host == "codex" else json).loads(done.stdout)[HOSTS[host].section]["wicket"]
    assert ("command" in entry) == (bool(options) or host in ("claude-desktop", "zed"))
    assert ("WICKET_KEY" in done.stdout) == ("http://127.0.0.1:8300/mcp" in done.stdout) == (not options)
    path = HOSTS[host].user_paths()[0]
    assert str(path) in done.stderr
    renamed = done.stdout.replace('"wicket":', '"gw":').replace(".wicket]", ".gw]")
    assert home.take(path, renamed) == {} and "Wicket itself" in home.said


@pytest.mark.parametrize("host", ["cursor", "zed"])
def test_connect_needs_no_key_with_an_identity_provider(home, host):
    oidc = {"issuer": "https://id.example.com", "audience": URL, "personas": {"staff": "reader"}}
    home.write("gateway/wicket.yaml", {"oidc": oidc, "personas": {"reader": {}}})
    printed = home.run("connect", host).stdout
    assert URL in printed and "KEY" not in printed


async def test_the_printed_commands_work_from_any_folder(wicket):
    wicket.serve({"p": wicket.puppet()})
    wicket.env["WICKET_LISTEN"] = wicket.url.partition("//")[2]
    for options in ([], ["--persona", "reader"]):
        printed = wicket.run("connect", "claude-desktop", *options).stdout.replace(
            "PASTE-YOUR-KEY-HERE", key_of("reader")
        )
        async with Client(StdioServerParameters(**json.loads(printed)["mcpServers"]["wicket"], cwd="/")) as client:
            assert not (await client.call_tool("p__echo", {})).is_error


def test_a_value_that_begins_with_a_colon_can_be_written_between_brackets(wicket):
    wicket.configure({"a": {"command": "a"}})
    (wicket.folder / "mcp.json").write_text('{"mcpServers": {"b": {"command": "b", "env": {"ADDR": ":8080"}}}}')
    wicket.run("import", "mcp.json")
    assert load(wicket.path).config.servers["b"].env == {"ADDR": ":8080"}


def test_the_env_file_fills_variables_and_is_followed(wicket):
    wicket.env["BOTH"] = "environment"
    env = {"A": "${ONLY:-absent}", "B": "${BOTH}", "C": "${SOME_TOKEN:-}"}
    host = wicket.serve({"p": wicket.puppet().entry | {"env": env}}).host()
    (wicket.folder / ".env").write_text("\ufeffONLY=file\r\nexport BOTH=file\r\nSOME_TOKEN='hunter22'\r\n")
    seen = eventually(lambda: (seen := json.loads(host.text("p__env")))["A"] == "file" and seen)
    assert (seen["B"], unsealed(seen["C"]), "ONLY" in seen) == ("environment", "[REDACTED:secret]", False)


def test_a_bad_env_file_matters_only_to_a_missing_variable(home):
    home.write("gateway/.env", "A=1\nB='open\n")
    assert load(home.write("gateway/wicket.yaml", servers(a={"command": "${A}"}))).config.servers["a"].command == "1"
    with pytest.raises(SetupError, match=r"line 2 of .*\.env"):
        load(home.write("gateway/wicket.yaml", servers(a={"command": "${B:-b}"})))


@pytest.mark.parametrize("value", ["", " a #b ", "${A}", "a\\", "a\\nb", "'\"", "a\r\nb", "é"])
def test_any_value_survives_the_env_file(tmp_path, value):
    (tmp_path / ".env").write_text(assignment("A", value) + assignment("B", "b"), "utf-8")
    assert read_env_file(tmp_path / ".env").values == {"A": value, "B": "b"}


def test_restrictions_in_other_spellings_and_files_are_kept(home):
    denied = ["mcp__db__drop", "mcp__git*", "mcp__my_db__wipe"]
    rules = {"permissions": {"deny": denied, "ask": ["mcp__db__send"]}, "deniedMcpServers": [{"serverName": "bad"}]}
    home.write("gateway/.claude/settings.json", rules)
    entries = {name: {"url": f"{URL}/{name}"} for name in ("db", "github", "my.db", "bad")}
    found = home.take(".claude.json", {"mcpServers": entries, "projects": {}})
    assert [(server.deny, server.enabled) for server in found.values()] == [
        (("drop",), True), (("*",), True), (("wipe",), True), ((), False),
    ]  # fmt: skip
    assert "asks before send" in home.said
    home.write("gateway/.codex/config.toml", "[mcp_servers.off]\nenabled = false")
    assert not home.take(".codex/config.toml", f'[mcp_servers.off]\nurl = "{URL}/off"')["off"].enabled
    excluded = {"tools": {"exclude": ["g__one", "two", "other__three", "shell(rm)"]}}
    assert home.take(".gemini/settings.json", servers(g={"url": URL}) | excluded)["g"].deny == ("one", "two")


@pytest.mark.parametrize(
    "entry",
    [
        {"command": "/usr/bin/node /s/a.js --api-key hidden1"},
        {"command": r"C:\node.exe a.js --api-key hidden1"},
        {"command": """run --config '{"apiKey":"hidden1"}'"""},
        {"command": "run", "args": ["--dsn", "bob:hidden1@tcp(db:3306)/x"]},
        {"command": "run", "env": {"PASSWORD": "{hidden1}x"}},
        {"command": "run", "env": {"MY_TOKEN": "/hidden1.abc"}},
        {"command": "run", "env": {"DATABASE_URL": "postgres://bob:hidden1 x@db/x"}},
        {"command": "run", "env": {"CHAT_WEBHOOK_URL": "https://example.com/hooks/hidden1"}},
    ],
)
def test_a_secret_of_an_odd_shape_moves_too(home, entry):
    assert home.take(".cursor/mcp.json", servers(s=entry))
    assert "hidden1" not in home.path.read_text() and "hidden1" in (home.folder / ".env").read_text()
