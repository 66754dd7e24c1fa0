"""Has one version of Wicket write a small but full state, and packs it for `test_released_state.py`.

    python -m tests.released.make PATH/TO/bin/wicket tests/released/NAME.tar.xz

Give it the `wicket` of a release, installed with its `cluster` extra. PostgreSQL's programs must be on PATH.
The archive has two folders, `single` and `cluster`. Each holds a configuration, a lock, a state directory, and
`facts.json`, which says what that version found there. `cluster` also holds a dump of the database.
"""

import json
import re
import subprocess
import sys
import tarfile
import tempfile
from contextlib import closing
from pathlib import Path

import httpx2

from tests.support.cluster import Postgres
from tests.support.gateway import Gateway, eventually, key_of
from tests.support.servers import program

# So that nothing in the archive expires.
_CENTURY = "36500d"
_CALLERS = ("ann", "Bob.B", "blocked", "revoked")


def connect(wicket, offer=None):
    """Starts the servers, and sets the variables through which the stored configuration finds them."""
    offered = offer or {}
    local, web = wicket.puppet("local", **offered), wicket.puppet("web", "stateless", "json", **offered)
    python, script, folder, *_ = local.command
    wicket.env |= {"PYTHON": python, "PUPPET": script, "PUPPET_FOLDER": folder, "WEB_URL": web.entry["url"]}
    return web


def folder_given(wicket, caller, variable):
    """The folder that the caller's process of the `files` server was started with."""
    return Path(json.loads(wicket.host(caller).call("files__env")["content"][0]["text"])[variable])


def _configure(wicket, is_cluster):
    web = {"url": "${WEB_URL}", "audit_args": ["what"]}
    files = {
        "command": "${PYTHON}",
        "args": ["${PUPPET}", "${PUPPET_FOLDER}", "stateless", "stdio"],
        "env": {"OWN": "${caller_dir}", "COMMON": "${server_dir}"},
    }
    servers = {
        "web": web,
        "off": web,
        # A token is bound to its server's address, so that is fixed, and the server stands in as the proxy to it.
        "mine": {
            "url": "http://mine.invalid/mcp",
            "proxy": "${WEB_URL}",
            "auth": {"type": "user_token", "lock_token": "for-locking", "allow_http": True},
        },
        "files": files | ({"replica": "first"} if is_cluster else {}),
    }
    wicket.configure(
        servers,
        personas={"held": {"access": "destructive", "approve": ["destructive"]}},
        callers={name: {"persona": "writer"} for name in _CALLERS} | {"granted": {"persona": "held"}},
        approvals={"wait": "10ms", "expires": _CENTURY},
        audit={"file_size": "8KiB", "compress_after": "1ms"},
        **({"cluster": {"database": "${DATABASE_URL}", "name": "first"}} if is_cluster else {}),
    )


def _store_token(wicket, caller):
    with httpx2.Client(base_url=wicket.url, trust_env=False, follow_redirects=True, timeout=30) as browser:
        page = browser.post("/ui/sign-in", data={"key": key_of(caller), "next": "/ui/connections"})
        csrf = re.search(r'name="csrf" value="([^"]+)"', page.text)[1]
        form = {"csrf": csrf, "back": "/ui/connections", "server": "mine", "token": f"token-of-{caller}"}
        browser.post("/ui/connect", data=form).raise_for_status()
    wicket.host(caller).text("mine__echo")


def _request_approvals(wicket):
    """Each request's id, by the argument that it was made with."""
    for what in ("waiting", "approved", "denied", "used"):
        wicket.host("held").refusal("web__destroy", what=what)
    wicket.host("granted").refusal("web__destroy", what="grant")
    ids = {item["arguments"]["what"]: item["id"] for item in wicket.json("approvals", "list")}
    wicket.run("approvals", "approve", ids["approved"])
    wicket.run("approvals", "approve", ids["used"])
    wicket.run("approvals", "deny", ids["denied"], "--note", "Not this one")
    wicket.run("approvals", "approve", ids["grant"], "--for", _CENTURY)
    wicket.host("held").text("web__destroy", what="used")
    wicket.host("granted").text("web__destroy", what="grant")
    return ids


def _use(wicket, is_cluster):
    web = connect(wicket)
    _configure(wicket, is_cluster)
    wicket.lock().start()
    for caller in _CALLERS:
        _store_token(wicket, caller)
        (folder_given(wicket, caller, "OWN") / "own.txt").write_text(f"of {caller}")
    (folder_given(wicket, "ann", "COMMON") / "common.txt").write_text("of everyone")
    wicket.run("login", "mine", input="token-of-the-operator\n")
    wicket.host("ann").text("web__echo_write", what="written")
    wicket.host("reader").error("tools/call", {"name": "web__echo_write"})
    approvals = _request_approvals(wicket)
    for kind, name in (("caller", "blocked"), ("server", "off"), ("tool", "web__big")):
        wicket.run("block", kind, name, "--reason", f"a {kind} to keep off")
    wicket.run("revoke", "revoked")
    # Old files are looked for as a gateway starts.
    wicket.restart()
    eventually(lambda: is_cluster or list(wicket.state.glob("audit/*.gz")))
    wicket.stop()
    return {
        "offer": web.offer,
        "approvals": approvals,
        "records": wicket.json("audit", "verify")["records"],
        "exported": [json.loads(line) for line in wicket.run("audit", "export").stdout.splitlines()],
    }


def _dump(database):
    """Plain statements, less the comments and settings that tie a dump to one version of PostgreSQL."""
    text = subprocess.check_output([program("pg_dump"), "--no-owner", "--inserts", database], text=True)
    return re.sub(r"^(--|\\(un)?restrict |SET ).*\n", "", text, flags=re.MULTILINE)


def _without_owner(member):
    return member.replace(uid=0, gid=0, uname="", gname="", deep=False)


def main(command, archive):
    with tempfile.TemporaryDirectory() as root, closing(Postgres()) as postgres, tarfile.open(archive, "w:xz") as tar:
        for name, database in (("single", None), ("cluster", postgres.new_database())):
            (folder := Path(root, name)).mkdir()
            with closing(Gateway(folder)) as wicket:
                wicket.command = [Path(command).absolute()]
                wicket.env |= {"LOGNAME": "operator", "DATABASE_URL": database or ""}
                (folder / "facts.json").write_text(json.dumps(_use(wicket, bool(database))))
            if database:
                (folder / "database.sql").write_text(_dump(database))
            for kept in ("wicket.yaml", "wicket.lock", ".wicket", "facts.json", *(["database.sql"] * bool(database))):
                tar.add(folder / kept, f"{name}/{kept}", filter=_without_owner)


if __name__ == "__main__":
    main(*sys.argv[1:])
