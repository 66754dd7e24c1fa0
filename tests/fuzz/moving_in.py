"""Hosts' files, and the command lines in them."""

import json
from functools import cache
from pathlib import Path

from gateway.config.editing import edited, with_short_lists
from gateway.config.env_file import assignment
from gateway.config.loading import parse
from gateway.config.problems import SetupError
from gateway.config.supply import Spec
from gateway.importing.files import read_entries
from gateway.importing.hosts import HOSTS
from gateway.importing.plan import plan_import
from gateway.packages.runners import find_runs
from tests.fuzz.target import fields, fresh_file, leaves_scratch, names_a_file_elsewhere, strict_json, target

_START = b"personas:\n  all: {access: read}\n"
_TOKEN = "tok3nAbCdEfGh1234567890xyz"
_ENTRIES = (
    '{"command":"npx","args":["-y","@a/b@1.2.3","./c","--token=§"],"env":{"API_KEY":"§","B":"${C:-d}"},"cwd":"e"}',
    '{"command":"cmd","args":["/c","npx","mcp-remote","https://a/b","--header","Authorization: Bearer §"]}',
    '{"url":"https://a/b?key=§","type":"sse","headers":{"A":"${env:B} ${input:c}"},"timeout":30,"disabled":true}',
    '{"command":"uvx --from a==1 b","envFile":"a.env","enabled_tools":["a*"],"excludeTools":["b"],"env_vars":["A"]}',
    '{"command":{"path":"docker","args":["run","-e","A","a:1"]},"enabled":false,"env":{"TOKEN":"§"}}',
    '{"url":"http://a","bearer_token_env_var":"A","env_http_headers":{"B":"C"},"startup_timeout_sec":1.5}',
)


@target(*((bytes([number]), "a b", entry) for number, entry in enumerate(_ENTRIES)))
def host_files(data):
    """Each entry is added or explained. What is added loads, is no more switched on, and has its secret moved."""
    choice, name, text = fields(data, 3)
    host = list(HOSTS.values())[sum(choice) % len(HOSTS)]
    try:
        entry = strict_json(text.replace("§".encode(), _TOKEN.encode()))
    except ValueError:
        return
    if names_a_file_elsewhere(entry) or any(map(leaves_scratch, _env_files(entry))):
        return
    content = json.dumps({host.section: {name.decode(errors="replace"): entry}})
    try:
        # This name has it read by the faster of the two JSON readers.
        plan = plan_import(read_entries(fresh_file("project/.claude.json", content.encode()), host), _setup(Path.cwd()))
    except SetupError:
        return
    assert len(plan.added) + len(plan.left_out) == 1
    for candidate in plan.added:
        path = fresh_file("saved/wicket.yaml", _START)
        fresh_file("saved/.env", "".join(assignment(*pair) for pair in plan.variables.items()).encode())
        added = {candidate.name: with_short_lists(candidate.settings)}
        saved = parse(edited(path, "servers", lambda servers: servers.update(added)), path, credentials_for=())  # noqa: B023
        assert saved.document.data["servers"] == {candidate.name: candidate.settings}
        assert not (entry.get("disabled") is True and saved.config.servers[candidate.name].enabled)
        assert _TOKEN not in candidate.settings.get("env", {}).values()


@target(
    "npx\n-y\n--package=@a/b@1.2.3\nb\n--flag",
    "sh\n-c\ncd a && uv tool run --with 'b[c,d]>1,e' f@latest | g",
    "op\nrun\n--\nC:\\bin\\docker.exe\n--context\na\nrun\n-it\n-e\nA=b\n--rm\nc/d:1.2.3\ne",
    "npm\nexec\n--\na@^1\n--\nb",
)
def command_lines(data):
    """A run is made of its command's own words, and a wrapper hides none."""
    argv = data.decode(errors="replace").split("\n")
    runs, bare = list(find_runs(argv)), "".join(argv).replace('"', "").replace("'", "")
    for run in runs:
        for fetched in (run.package, *run.extras):
            assert fetched.text.replace('"', "").replace("'", "") in bare
            if spec := fetched.spec:
                assert Spec.parse(spec.registry, str(spec)) == spec
                assert not (fetched.is_pinned and set(spec.wanted) & set("*^~<>|,"))
    if runs and argv[0] in ("npx", "uvx", "docker"):
        assert list(find_runs(["env", "A=b", *argv]))


def _env_files(entry):
    holders = (entry, entry.get("command")) if isinstance(entry, dict) else ()
    return [str(holder.get("envFile", "")) for holder in holders if isinstance(holder, dict)]


@cache
def _setup(folder):
    return parse(_START, folder / "wicket.yaml", credentials_for=())
