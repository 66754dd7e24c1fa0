"""Claude Code, Codex and Gemini CLI, each set up with what `wicket connect` prints and driven by a scripted model."""

import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager, suppress

import pytest

from tests.support.cluster import free_port
from tests.support.gateway import Gateway, key_of
from tests.support.identity_provider import IdentityProvider, browser_of
from tests.support.scripted_model import ScriptedModel
from tests.support.servers import ROOT, need, program

PACKAGES = ROOT / "tests/hosts/node_modules"
# Only the server's answer spells the word out, so a host that shows the arguments alone does not pass.
ARGUMENTS = {"raw": r'{"content": [{"type": "text", "text": "p\u006fng-from-the-server"}]}'}
ANSWER = re.compile("The results: .*pong-from-the-server")
SCRIPTS = {
    "claude-code": "@anthropic-ai/claude-code/cli-wrapper.cjs",
    "codex": "@openai/codex/bin/codex.js",
    "gemini": "@google/gemini-cli/bundle/gemini.js",
}
CODEX_SETTINGS = """model = "scripted"
model_provider = "scripted"
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = {{plugins = false, apps = false}}
mcp_oauth_credentials_store = "file"
model_providers.scripted = {{name = "scripted", base_url = "{url}/v1", wire_api = "responses", env_key = "MODEL_KEY"}}
"""
GEMINI_SETTINGS = {
    "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
    "privacy": {"usageStatisticsEnabled": False},
    "telemetry": {"enabled": False},
    "security": {"auth": {"selectedType": "gemini-api-key"}, "folderTrust": {"enabled": False}},
    "tools": {"useRipgrep": False},
}


class Desk:
    """A new user's home, with an environment that holds nothing of this machine's but its PATH."""

    def __init__(self, home, model):
        self.home, self.model = home, model
        self.env = {
            "HOME": str(home),
            "PATH": os.environ["PATH"],
            "WICKET_KEY": key_of("reader"),
            **dict.fromkeys(("HTTP_PROXY", "HTTPS_PROXY", "ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), model.url),
            **dict.fromkeys(("ANTHROPIC_API_KEY", "GEMINI_API_KEY", "MODEL_KEY"), "dummy"),
            "BROWSER": "true",
            "NO_PROXY": "127.0.0.1,localhost",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "CLAUDE_CODE_MCP_STARTUP_WAIT_MS": "30000",
            "DISABLE_AUTOUPDATER": "1",
            "ENABLE_TOOL_SEARCH": "false",
            "GEMINI_CLI_NO_RELAUNCH": "true",
        }

    def set_up(self, host, printed):
        if host == "codex":
            file, printed = ".codex/config.toml", CODEX_SETTINGS.format(url=self.model.url) + printed
            if "\nurl = " in printed:
                # On a busy machine, even a running gateway may need more than the second that Codex allows.
                printed = "mcp_optional_startup_grace_ms = 0\n" + printed
        elif host == "gemini":
            file, printed = ".gemini/settings.json", json.dumps(GEMINI_SETTINGS | json.loads(printed))
        else:
            file = ".claude.json"
        (self.home / file).parent.mkdir(exist_ok=True)
        (self.home / file).write_text(printed)

    @contextmanager
    def running(self, host, *args, stdin=subprocess.DEVNULL):
        command = [program("node"), PACKAGES / SCRIPTS[host], *args]
        streams = {"stdin": stdin, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        with subprocess.Popen(command, cwd=self.home, env=self.env, start_new_session=True, **streams) as process:
            try:
                yield process
            finally:
                # The script only launches the host, which would outlive a test that fails.
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)

    def sign_in(self, host, user):
        """Follows the link that the host prints, and returns it."""
        # Claude Code signs in only from a terminal.
        ours, terminal = os.openpty()
        with open(ours), open(terminal), self.running(host, "mcp", "login", "wicket", stdin=terminal) as process:
            said = ""
            while not (found := re.search(r"http://[!-~]+client_id=[!-~]+", said)):
                line = process.stdout.readline()
                assert line, said
                said += line
            link = found[0]
            with browser_of(user) as browser:
                browser.get(link).raise_for_status()
            _output_of(process)
        return link

    def ask(self, host, *options):
        args = {
            "claude-code": ["-p", "Go.", "--allowedTools", "mcp__wicket"],
            "codex": ["exec", "--skip-git-repo-check", "Go."],
            "gemini": ["-m", "gemini-2.5-flash", "--yolo", "-p", "Go."],
        }[host]
        with self.running(host, *args, *options) as process:
            return _output_of(process)


def _output_of(process):
    output = process.communicate(timeout=90)[0]
    assert process.returncode == 0, output
    return output


@pytest.fixture
def desk(tmp_path):
    need(
        not PACKAGES.exists() and "the real hosts are not installed: run `npm ci --prefix tests/hosts --ignore-scripts`"
    )
    model = ScriptedModel(ARGUMENTS)
    yield Desk(tmp_path, model)
    model.stop()
    assert model.strays == []


@pytest.fixture(scope="module")
def shared(module_wicket):
    module_wicket.serve({"p": module_wicket.puppet(era="session")})
    module_wicket.env["WICKET_LISTEN"] = module_wicket.url.partition("//")[2]
    return module_wicket


@pytest.fixture(scope="module")
def with_provider(tmp_path_factory):
    """A gateway whose provider has a client for hosts."""
    wicket = Gateway(tmp_path_factory.mktemp("sign-in"))
    provider = IdentityProvider(wicket.folder / "provider")
    wicket.cleanup.callback(provider.stop)
    redirects = [f"http://{name}:8377/callback" for name in ("localhost", "127.0.0.1")]
    wicket.client_id = provider.register(None, redirect_uris=redirects)["client_id"]
    listen = f"127.0.0.1:{free_port()}"
    oidc = {"issuer": provider.issuer, "audience": f"http://{listen}/mcp", "scopes": ["mcp"]}
    oidc |= {"personas": {"*": "reader"}, "host_client_id": wicket.client_id}
    try:
        yield wicket.serve({"p": wicket.puppet(era="session")}, listen=listen, oidc=oidc)
    finally:
        wicket.close()


@pytest.mark.parametrize("options", [[], ["--persona", "reader"]], ids=["key", "persona"])
@pytest.mark.parametrize("host", SCRIPTS)
def test_a_host_calls_a_tool_and_sees_only_what_its_persona_may(desk, shared, host, options):
    earlier = len(shared.records())
    desk.set_up(host, shared.run("connect", host, *options).stdout)
    assert ANSWER.search(desk.ask(host))
    assert [name for name in desk.model.offered if name.endswith(("p__destroy", "p__echo_write"))] == []
    assert len(shared.records()) > earlier


def test_managed_settings_keep_claude_code_from_every_other_server(desk, shared):
    settings = json.loads(shared.run("connect", "claude-code").stdout)
    local, remote = shared.puppet("local"), shared.puppet("remote", transport="json")
    settings["mcpServers"] |= {"local": local.entry, "remote": {"type": "http", **remote.entry}}
    desk.set_up("claude-code", json.dumps(settings))
    managed = shared.run("connect", "claude-code", "--managed").stdout
    own_list = json.dumps({"allowedMcpServers": [{"serverName": "local"}]})
    assert ANSWER.search(desk.ask("claude-code", "--managed-settings", managed, "--settings", own_list))
    assert local.seen() == remote.seen() == []


@pytest.mark.parametrize("host", ["claude-code", "codex"])
def test_a_host_signs_in_as_the_registered_client(desk, with_provider, host):
    del desk.env["WICKET_KEY"]
    desk.set_up(host, with_provider.run("connect", host).stdout)
    assert f"client_id={with_provider.client_id}" in desk.sign_in(host, "lin.staff")
    assert ANSWER.search(desk.ask(host))
