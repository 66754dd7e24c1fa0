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
from gateway.importing.hosts import HOSTS, host_of
from gateway.policy.filters import NameFilter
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
    folders = ("XDG_CONFIG_HOME", "LOCALAPPDATA", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")
    folders += ("OPENCODE_CONFIG_DIR",)
    files = ("OPENCODE_CONFIG", "GEMINI_CLI_SYSTEM_SETTINGS_PATH", "GEMINI_CLI_SYSTEM_DEFAULTS_PATH")
    for name in (*folders, *files, "WICKET_CONFIG", "WICKET_LISTEN", "WICKET_STATE_DIR"):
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
    has_key = {"vscode": "${input:wicket-key}", "generic": "PASTE"}.get(host, "WICKET_KEY") in done.stdout
    assert has_key == ("http://127.0.0.1:8300/mcp" in done.stdout) == (not options)
    path = next(iter(HOSTS[host].user_paths()), "other.json")
    assert str(path) in done.stderr or host == "generic"
    renamed = done.stdout.replace('"wicket":', '"gw":').replace(".wicket]", ".gw]")
    assert home.take(path, renamed) == {} and "Wicket itself" in home.said


@pytest.mark.parametrize("host", ["cursor", "zed"])
def test_connect_needs_no_key_with_an_identity_provider(home, host):
    oidc = {"issuer": "https://id.example.com", "audience": URL, "personas": {"staff": "reader"}}
    home.write("gateway/wicket.yaml", {"oidc": oidc, "personas": {"reader": {}}})
    printed = home.run("connect", host).stdout
    assert URL in printed and "KEY" not in printed


def test_connect_keeps_the_key_when_hosts_are_sent_to_no_issuer(home):
    oidc = {"issuer": "https://id.example.com", "audience": URL, "advertise": False, "personas": {"ci": "reader"}}
    home.write("gateway/wicket.yaml", {"oidc": oidc, "personas": {"reader": {}}})
    for host in ("cursor", "zed", "codex"):
        done = home.run("connect", host)
        assert "WICKET_KEY" in done.stdout and "Make a key" in done.stderr


@pytest.mark.parametrize("host", HOSTS)
def test_connect_names_the_client_of_the_issuer_that_hosts_are_sent_to(home, host):
    issuer = {"issuer": "https://id.example.com", "audience": URL, "personas": {"staff": "reader"}}
    hidden = issuer | {"issuer": "https://ci.example.com", "advertise": False}
    oidc = [hidden, issuer | {"client_id": "dashboard", "host_client_id": "for-hosts"}]
    home.write("gateway/wicket.yaml", {"oidc": oidc, "personas": {"reader": {}}})
    done = home.run("connect", host)
    assert '"for-hosts"' in done.stdout and "KEY" not in done.stdout and "dashboard" not in done.stdout
    assert "for-hosts must allow a redirect" in done.stderr


def test_vs_code_asks_for_the_key_that_its_header_names(home):
    home.run("init")
    printed = json.loads(home.run("connect", "vscode").stdout)
    (asked,) = printed["inputs"]
    assert asked["password"] and printed["servers"]["wicket"]["headers"] == {
        "Authorization": f"Bearer ${{input:{asked['id']}}}"
    }


def test_managed_settings_allow_the_gateways_address_alone(home):
    home.write("gateway/wicket.yaml", {"public_url": "https://example.com"})
    assert json.loads(home.run("connect", "vscode", "--managed").stdout) == {"allowedMcpServers": [{"serverUrl": URL}]}
    with pytest.raises(SetupError, match="claude-code"):
        home.run("connect", "cursor", "--managed")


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


def denies(server, tool):
    return not server.enabled or NameFilter(server, ()).objection(tool) is not None


def policy(**rule):
    return "[[rule]]\n" + "".join(
        f"{key} = {json.dumps(value)}\n" for key, value in {"decision": "deny", **rule}.items()
    )


GEMINI, POLICY, OPENCODE = ".gemini/settings.json", ".gemini/policies/mine.toml", ".config/opencode/opencode.json"
ZED, CLAUDE = ".config/zed/settings.json", ".claude/settings.json"


def zed_profile(**profile):
    return {"agent": {"default_profile": "mine", "profiles": {"mine": profile}}}


@pytest.mark.parametrize(
    ("file", "rule_file", "rules"),
    [
        (GEMINI, GEMINI, {"tools": {"exclude": ["mcp_my_db_drop.all", "mcp_other_read"]}}),
        (GEMINI, GEMINI, {"tools": {"exclude": ["mcp_my_db_dr...all"]}}),
        (GEMINI, GEMINI, {"tools": {"core": ["read_file", "mcp_my_db_read"]}}),
        (GEMINI, f"gateway/{GEMINI}", {"tools": {"exclude": ["drop.all"]}}),
        (GEMINI, f"gateway/{GEMINI}", servers(my_db={"includeTools": ["read(x)"]})),
        (GEMINI, POLICY, policy(mcpName="my_db", toolName="drop.all") + policy(mcpName="other")),
        (GEMINI, POLICY, policy(toolName=["mcp_my_db_drop.all"]) + policy(toolName="*", decision="allow")),
        (GEMINI, POLICY, policy(mcpName="*", toolName="drop.all", argsPattern="x") + policy(commandPrefix="rm")),
        (f"p/{GEMINI}", POLICY, policy(mcpName="my_db", toolName="drop.all")),
        (".claude.json", CLAUDE, {"permissions": {"deny": ["mcp__my_db__drop_all", "mcp__my"]}}),
        (".claude.json", CLAUDE, {"permissions": {"deny": ["mcp__*__drop*"]}}),
        ("p/.codex/config.toml", ".codex/config.toml", '[mcp_servers.my_db]\nurl = "x"\ndisabled_tools = ["drop.all"]'),
        (".cursor/mcp.json", ".cursor/cli-config.json", {"permissions": {"deny": ["Mcp(my_db:drop*)", "Shell(rm)"]}}),
        ("p/.devin/mcp_config.json", "p/.devin/config.json", {"permissions": {"deny": ["mcp__my_db__drop.all"]}}),
        (ZED, ZED, {"agent": {"tool_permissions": {"tools": {"mcp:my_db:drop.all": {"default": "deny"}}}}}),
        (
            ZED,
            ZED,
            zed_profile(enable_all_context_servers=True, context_servers={"my_db": {"tools": {"drop.all": False}}}),
        ),
        (ZED, ZED, zed_profile(enable_all_context_servers=False, context_servers={"my_db": {"tools": {"read": True}}})),
        (ZED, ZED, zed_profile(context_servers={"my_db": {"tools": {"read": True}}})),
        ("work/.claude.json", "work/settings.json", {"permissions": {"deny": ["mcp__my_db__drop_all"]}}),
        (OPENCODE, OPENCODE, {"tools": {"my_db_drop_all": False, "read": False, "my_db_read": True}}),
        (OPENCODE, "gateway/opencode.jsonc", {"permission": {"*_drop*": "deny", "bash": {"rm *": "deny"}}}),
        (OPENCODE, OPENCODE, {"agent": {"build": {"permission": {"my_db_drop*": {"*": "deny"}}}}}),
        ("p/opencode.json", OPENCODE, {"permissions": [{"action": "my_db_d*", "resource": "*", "effect": "deny"}]}),
    ],
)
def test_a_tool_that_a_host_holds_back_stays_held_back(home, file, rule_file, rules):
    content = {host_of(home.root / file, {}).section: {"my_db": {"url": URL}}}
    if file == rule_file:
        content |= rules
    else:
        home.write(rule_file, rules)
    server = home.take(file, f'[mcp_servers.my_db]\nurl = "{URL}"' if file.endswith("toml") else content)["my_db"]
    assert denies(server, "drop.all") and not denies(server, "read")


@pytest.mark.parametrize(
    ("file", "rule_file", "rules"),
    [
        (GEMINI, POLICY, policy(mcpName="a")),
        (GEMINI, POLICY, policy(toolName="mcp_*")),
        (GEMINI, POLICY, policy(toolName="mcp_a_*")),
        (GEMINI, f"gateway/{GEMINI}", {"mcp": {"excluded": ["a"]}}),
        (GEMINI, "rules/more.toml", policy(toolName="*")),
        (".claude.json", CLAUDE, {"deniedMcpServers": [{"serverUrl": "https://*.com"}]}),
        (".claude.json", CLAUDE, {"allowedMcpServers": [{"serverName": "a"}, {"serverUrl": "https://b.example/*"}]}),
        (".claude.json", CLAUDE, {"allowedMcpServers": []}),
        (OPENCODE, "gateway/opencode.json", {"mcp": {"a": {"enabled": False}}}),
        (OPENCODE, "gateway/opencode.json", {"mcp": {"servers": {"a": {"disabled": True}}}}),
        (ZED, "gateway/.zed/settings.json", {"agent": {"default_profile": "minimal"}}),
        (OPENCODE, "gateway/opencode.json", {"tools": {"a*": False}}),
        (OPENCODE, "gateway/opencode.json", {"permission": "deny"}),
    ],
)
def test_a_server_that_another_file_shuts_out_stays_shut_out(home, file, rule_file, rules):
    home.write(rule_file, rules)
    content = {host_of(home.root / file, {}).section: {"a": {"url": URL}}, "policyPaths": ["~/rules"]}
    assert denies(home.take(file, content)["a"], "read")


def test_a_policy_that_cannot_be_read_stops_the_import(home):
    home.write(POLICY, "[[rule]")
    with pytest.raises(SetupError, match=r"mine\.toml"):
        home.run("import", home.write(GEMINI, servers(a={"url": URL})))


@pytest.mark.parametrize("file", ["p/.cursor/mcp.json", "p/.vscode/mcp.json", "p/.mcp.json", DESKTOP])
def test_servers_under_another_hosts_section_are_read(home, file):
    found = home.take(file, {"servers": {"a": {"url": URL}}, "mcpServers": {"b": {"command": "b"}}})
    assert (found["a"].url, found["b"].command) == (URL, "b")


def test_opencode(home):
    home.write("p/token", TOKEN)
    local = {"type": "local", "command": ["npx", "-y", "a@1.0.0", "$V"], "environment": {"A": "{env:V}"}}
    remote = {"type": "remote", "url": URL, "headers": {"X-Key": "{file:token}"}, "timeout": 1500}
    second_version = {"servers": {"c": {"type": "local", "command": ["c"], "disabled": True}}, "timeout": {}}
    found = home.take("p/opencode.jsonc", {"mcp": {"a": local, "b": remote, **second_version}})
    assert (found["a"].npm, found["a"].args, found["a"].env) == ("a@1.0.0", ("$V",), {"A": "filled"})
    assert (found["b"].headers, found["b"].timeout) == ({"X-Key": TOKEN}, 1.5)
    assert (found["c"].enabled, list(found)) == (False, ["c", "a", "b"])


def test_files_are_found_where_hosts_now_keep_them(home, monkeypatch):
    for variable in ("CODEX_HOME", "CLAUDE_CONFIG_DIR", "GEMINI_CLI_HOME", "LOCALAPPDATA"):
        monkeypatch.setenv(variable, str(home.root / "moved"))
    home.write("moved/config.toml", '[mcp_servers.codex]\ncommand = "a"\nenv_vars = [{name = "V", source = "local"}]')
    home.write("moved/.claude.json", servers(claude={"command": "b"}))
    home.write("moved/settings.json", {"permissions": {"deny": ["mcp__claude__drop"]}})
    home.write(f"moved/{GEMINI}", servers(gemini={"command": "c"}))
    home.write(f"moved/Packages/Claude_x1/LocalCache/Roaming/Claude/{DESKTOP}", servers(desktop={"command": "d"}))
    home.write(".config/devin/mcp_config.json", servers(devin={"url": URL, "transport": "sse"}))
    home.write(OPENCODE, {"mcp": {"open": {"type": "local", "command": ["e"]}}})
    home.run("import", "--yes")
    found = home.servers()
    assert list(found) == ["desktop", "claude", "codex", "gemini", "devin", "open"]
    assert (found["codex"].env, found["claude"].deny, found["devin"].transport) == ({"V": "filled"}, ("drop",), "sse")


def test_gallery_names_are_shortened(home):
    names = {
        "io.github.github/github-mcp-server": "github",
        "microsoft/playwright-mcp": "playwright",
        "com.stripe/mcp": "stripe",
        "github.com/modelcontextprotocol/servers/tree/main/src/time": "time",
        "awslabs.aws-documentation-mcp-server": "aws-documentation",
        "prod/db": "prod-db",
        "staging/db": "staging-db",
        "com.notion/mcp": "com-notion-mcp",
        "notion": "notion",
        "my-mcp-server": "my-mcp-server",
    }
    entries = {name: {"url": f"{URL}/{number}"} for number, name in enumerate(names)}
    assert list(home.take("p/.vscode/mcp.json", {"servers": entries})) == list(names.values())
    home.take("p/.vscode/mcp.json", {"servers": {"another/playwright": {"url": URL}}})
    assert "another server of that name, playwright." in home.said


def test_a_shortened_name_keeps_the_rules_for_the_whole_one(home):
    home.write(CLAUDE, {"permissions": {"deny": ["mcp__com_stripe_mcp__refund"]}})
    assert home.take(".claude.json", {"mcpServers": {"com.stripe/mcp": {"url": URL}}})["stripe"].deny == ("refund",)


def test_secrets_and_state_stay_out_of_git(home):
    def git(*args):
        return subprocess.run([program("git"), *args], cwd=home.root, check=True, capture_output=True, text=True).stdout

    git("init", "-q")
    home.write("gateway/.gitignore", ".env\n!.e*")
    home.write("gateway/.wicket/audit.key", "made before")
    home.take(DESKTOP, servers(a={"command": "a", "env": {"API_KEY": TOKEN}}))
    home.take(DESKTOP, servers(b={"command": "b"}))
    git("add", "gateway")
    assert git("ls-files").split() == ["gateway/.gitignore", "gateway/wicket.yaml"]
    assert (home.folder / ".gitignore").read_text() == ".env\n!.e*\n/.env\n/.wicket\n"
    git("add", "--force", "gateway/.env")
    file = home.write(DESKTOP, servers(c={"command": "c", "env": {"API_KEY": TOKEN}}))
    before = home.files()
    with pytest.raises(SetupError, match="git rm --cached"):
        home.run("import", file)
    assert home.files() == before


def test_a_line_for_a_folder_does_not_count_for_the_env_file(home):
    home.write("gateway/.gitignore", ".env/\n.wicket/\n")
    home.take(DESKTOP, servers(a={"command": "a", "env": {"API_KEY": TOKEN}}))
    assert (home.folder / ".gitignore").read_text() == ".env/\n.wicket/\n/.env\n"


def test_no_secret_goes_through_a_link_to_a_file_that_git_would_commit(home):
    subprocess.run([program("git"), "init", "-q", home.root], check=True)
    target = home.write("shared.env", "")
    (home.folder / ".env").symlink_to(target)
    file = home.write(DESKTOP, servers(a={"command": "a", "env": {"API_KEY": TOKEN}}))
    with pytest.raises(SetupError, match=r"would commit .*shared\.env"):
        home.run("import", file)
    assert target.read_text() == "" and not home.path.exists()


@pytest.mark.parametrize(
    ("variable", "file", "rule_file", "rules"),
    [
        ("GEMINI_CLI_SYSTEM_SETTINGS_PATH", GEMINI, "moved", {"mcp": {"excluded": ["a"]}}),
        ("GEMINI_CLI_SYSTEM_DEFAULTS_PATH", GEMINI, "moved", {"mcp": {"excluded": ["a"]}}),
        ("GEMINI_CLI_HOME", GEMINI, ".gemini/mcp-server-enablement.json", {"a": {"enabled": False}}),
        ("GEMINI_CLI_HOME", GEMINI, f"gateway/{GEMINI}", {"mcp": {"excluded": ["a"]}}),
        ("CLAUDE_CONFIG_DIR", ".claude.json", "gateway/.claude/settings.json", {"permissions": {"deny": ["mcp__a"]}}),
        ("CLAUDE_CONFIG_DIR", ".claude.json", CLAUDE, {"permissions": {"deny": ["mcp__a"]}}),
        ("OPENCODE_CONFIG", OPENCODE, "moved", {"permission": "deny"}),
        ("OPENCODE_CONFIG", OPENCODE, ".config/opencode/config.json", {"permission": "deny"}),
        ("OPENCODE_CONFIG_DIR", OPENCODE, "moved/opencode.json", {"permission": "deny"}),
    ],
)
def test_a_variable_that_moves_a_hosts_files_hides_no_restriction(home, monkeypatch, variable, file, rule_file, rules):
    monkeypatch.setenv(variable, str(home.root / "moved"))
    home.write(rule_file, rules)
    assert denies(home.take(file, servers(a={"url": URL}))["a"], "read")


def test_a_rule_for_addresses_sees_a_default_and_lets_no_program_in(home):
    home.write(CLAUDE, {"allowedMcpServers": [{"serverUrl": "*"}], "deniedMcpServers": [{"serverUrl": URL}]})
    entries = servers(a={"url": f"${{UNSET:-{URL}}}"}, b={"command": "b"}, c={"url": f"{URL}/c"})
    assert [server.enabled for server in home.take(".claude.json", entries).values()] == [False, False, True]


def test_a_projects_env_file_cannot_change_what_a_rule_for_addresses_matches(home):
    home.write(CLAUDE, {"deniedMcpServers": [{"serverUrl": f"${{DENIED_ADDRESS:-{URL}}}"}]})
    home.write(".env", "DENIED_ADDRESS=https://elsewhere.example.com\n")
    assert not home.take(".claude.json", servers(a={"url": URL}))["a"].enabled


def test_a_denial_that_is_there_by_its_plain_name_raises_no_alarm(home):
    home.write("gateway/wicket.yaml", {"servers": {"a": {"url": URL, "deny": ["drop_all"]}}})
    for denied, is_wider in (("drop_all", False), ("drop_one", True)):
        home.write(CLAUDE, {"permissions": {"deny": [f"mcp__a__{denied}"]}})
        home.take(".claude.json", servers(a={"url": URL}))
        assert ("allows more" in home.said) == is_wider


def test_it_says_when_a_hosts_list_leaves_no_tool_or_lifts_a_recipes_denial(home):
    assert home.take(GEMINI, servers(a={"url": URL}) | {"tools": {"core": ["read_file"]}})["a"].allow == ()
    assert "has none of its own" in home.said
    entry = {"command": "npx", "args": ["@playwright/mcp@0.0.1"], "includeTools": ["browser_run_code", "browser_click"]}
    home.take(GEMINI, servers(b=entry))
    assert "The recipe denies browser_run_code, but" in home.said
