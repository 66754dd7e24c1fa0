"""Settings that would pass for doing something: each works, or `check` reports it."""

from tests.support.servers import node_server

TOKEN = "ghp_" + "a1B2" * 9


def test_audit_args_takes_globs_and_what_it_records_is_bounded_and_masked(wicket):
    entry = wicket.puppet().entry
    host = wicket.serve(
        {"all": {**entry, "audit_args": ["*", "z"]}, "some": {**entry, "audit_args": ["*_id", "a[0]"]}}
    ).host()
    host.call("all__echo", key=TOKEN, long="x" * 5000, **{"n" * 5000: 1}, **{f"n{n}": n for n in range(500)}, z=1)
    host.call("some__echo", issue_id=7, body="private", **{"a[0]": 1})

    every, some = (record["args"] for record in wicket.records(method="tools/call"))
    assert some == {"issue_id": 7, "a[0]": 1}
    assert (len(every), every["z"], every["n0"], len(every["long"]), max(map(len, every))) == (33, 1, 0, 1025, 512)
    assert every["key"].startswith("[REDACTED:")


def test_check_reports_each_setting_that_does_nothing(wicket):
    files = node_server("server-filesystem", wicket.folder)
    sound = {"when": "has(args.path) && args.path == 'args.nothing' && args.size() > 0", "then": "deny"}
    misspelt = {"tools": ["*write_file"], "when": "has(args.contents)", "then": "deny"}
    servers = {
        "files": {**files, "audit_args": ["*", "path", "pth", "x*"], "rules": [sound, misspelt], "transport": "http"},
        "web": {**wicket.puppet("web", "stateless", "json").entry, "concurrent_writes": 1, "audit_args": ["any"]},
    }
    odd = {"listed": ["files__*"], "rules": [misspelt], "resources": {"deny": ["/etc/*", "file:///etc/*", "*.key"]}}
    origins = ["https://app.example.com", "https://*.example.com"]
    warnings = (
        wicket.configure(servers, personas={"odd": odd}, allowed_origins=origins).lock().json("check")["warnings"]
    )

    expected = [
        ("allowed_origins", "no page has the origin 'https://*.example.com'"),
        ("servers.files.transport", "no effect without `url`"),
        ("servers.web.concurrent_writes", "no effect on a `url` server"),
        ("personas.odd.listed", "without `catalog: search`"),
        ("personas.odd.resources.deny", "'/etc/*' matches no URI"),
        ("servers.files.audit_args", "'pth', so it records nothing. Did you mean 'path'?"),
        ("servers.files.audit_args", "'x*'"),
        ("servers.files.rules", "'contents'. Did you mean 'content'?"),
        ("personas.odd.rules", "'contents'"),
    ]
    for warning, (place, text) in zip(warnings, expected, strict=True):
        assert place in warning and text in warning


def test_a_transport_that_leaves_no_way_to_connect_is_an_error(wicket):
    servers = {
        "a": {"command": "a", "transport": "sse"},
        "b": {"url": "http://b.example", "transport": "sse", "era": "stateless"},
    }
    assert wicket.configure(servers).run("check", status=1).stderr.count("`transport: sse` is only for") == 2
