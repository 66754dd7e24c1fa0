"""No other spelling of a path, an argument or a URI reaches what is denied, and no other way in does either."""

import json
import subprocess
import unicodedata

import psutil
import pytest

from gateway.config.section import Filter
from gateway.pipeline.audience import UPDATED
from gateway.policy.filters import UriFilter
from gateway.policy.withholding import NOTE
from tests.support.gateway import reloaded
from tests.support.hosts import ERAS, SESSION, text_of
from tests.support.servers import BIN, node_server, program

DOCUMENT = "static/document/architecture.md"
SECRET = {"uri": "note://secret/plan", "text": "the plan"}
OPEN = {"uri": "note://open/menu", "text": "the menu"}
BLOCKS = [
    {"type": "resource", "resource": SECRET},
    {"type": "resource_link", "uri": "note://@secret:/plan", "name": "the plan"},
    {"type": "resource", "resource": OPEN},
]


def nfd(text):
    return unicodedata.normalize("NFD", str(text))


@pytest.fixture(scope="module")
def wicket(module_wicket):
    module_wicket.files = files = module_wicket.folder / "files"
    for name in ("privé", "café", "public"):
        (files / name).mkdir(parents=True)
        (files / name / "note.txt").write_text(f"in {name}")
    subprocess.run([program("git"), "init", "-q", files / "privé"], check=True)
    raw = {
        "resources/read": {"contents": [OPEN, SECRET]},
        "completion/complete": {"completion": {"values": ["open", "secret", "note://secret/plan"], "total": 3}},
    }
    templates = [{"uriTemplate": "note://{folder}/{name}", "name": "note"}]
    module_wicket.p = puppet = module_wicket.puppet("p", "session", raw=raw, resourceTemplates=templates)
    module_wicket.q = module_wicket.puppet("q")
    servers = {
        "q": module_wicket.q,
        "listed": {**module_wicket.puppet("listed").entry, "resources": {"allow": ["doc://*"]}},
        "files": node_server("server-filesystem", files),
        "git": {"command": str(BIN / "mcp-server-git"), "env": {"WORK": str(files)}},
        "all": node_server("server-everything"),
        "p": {**puppet.entry, "sampling": True},
    }
    denied = [
        "demo://resource/static/*",
        "demo://resource/dynamic/text/2",
        "note://secret/*",
        "https://example.com/secret/*",
        f"file://{files}/privé/*",
    ]

    def ruled(when, then="deny", tools="files__*"):
        return {"access": "destructive", "rules": [{"tools": tools, "when": when, "then": then, "reason": "Not so."}]}

    personas = {
        "denied": ruled(f'path_under(args.path, "{files}/privé")'),
        "confined": ruled(f'!path_under(args.path, "{files}/café")'),
        "held": ruled(f'path_under(args.path, "{files}/privé")', "approve"),
        "nogit": ruled(f'path_under(args.repo_path, "{files}/privé")', tools="git__*"),
        "compared": ruled('args.path.contains("/privé/")'),
        "decomposed": ruled(nfd('args.path.contains("/privé/")')),
        "within": ruled('!args.path.contains("/café/")'),
        "keyed": ruled("has(args.force) || has(args.options) && has(args.options.force)", tools="p__echo"),
        "later": {},
        "watcher": {},
        "surfer": {"resources": {"allow": ["https://example.com/open/*"]}},
        "shy": {"resources": {"deny": denied}},
        "narrow": {"resources": {"allow": ["demo://resource/dynamic/*", "note://open/*", "note://{folder}/*"]}},
    }
    return module_wicket.serve(servers, personas=personas, approvals={"wait": "10ms"})


@pytest.mark.parametrize("caller", ["denied", "compared", "decomposed"])
def test_a_denied_file_is_not_reached_in_another_unicode_form(wicket, caller):
    host, note = wicket.host(caller), wicket.files / "privé/note.txt"
    assert wicket.host().text("files__read_text_file", path=nfd(note)) == "in privé"
    for path in (str(note), nfd(note)):
        assert "Not so." in host.refusal("files__read_text_file", path=path)
        assert "Not so." in host.refusal("files__write_file", path=path, content="overwritten")
    assert note.read_text() == "in privé"
    assert host.text("files__read_text_file", path=nfd(wicket.files / "café/note.txt")) == "in café"


def test_what_is_a_windows_path_to_a_rule_is_a_relative_one_to_the_server(wicket):
    path = "\\\\host/../privé/note.txt"
    assert wicket.host().text("files__read_text_file", path=path) == "in privé"
    assert "Not so." in wicket.host("denied").refusal("files__read_text_file", path=path)


@pytest.mark.parametrize("caller", ["confined", "within"])
def test_another_spelling_does_not_lead_out_of_a_folder_either(wicket, caller):
    host = wicket.host(caller)
    for name in (nfd("café"), "CAFÉ", "café."):
        assert "Not so." in host.refusal("files__create_directory", path=f"{wicket.files}/{name}/new")
    for name in (nfd("Été.txt"), "$id 100%.tsx"):
        host.text("files__write_file", path=f"{wicket.files}/café/{name}", content=nfd("déjà"))
        assert (wicket.files / "café" / name).read_text() == nfd("déjà")


def test_a_path_that_may_need_approval_waits_for_it(wicket):
    path = nfd(wicket.files / "privé/note.txt")
    assert "needs a person's approval" in wicket.host("held").refusal("files__read_text_file", path=path)


def test_the_git_server_is_not_led_in_by_a_variable(wicket):
    assert "note.txt" in wicket.host().text("git__git_status", repo_path="/$WORK/privé")
    for path in ("/$WORK/privé", f"/proc/self/root{wicket.files}/privé"):
        assert "Not so." in wicket.host("nogit").refusal("git__git_status", repo_path=path)


def test_a_rule_sees_an_argument_whose_name_is_in_another_case(wicket):
    host = wicket.host("keyed")
    assert "Not so." in host.refusal("p__echo", FORCE=True)
    assert "Not so." in host.refusal("p__echo", Options={"Force": True})
    assert "FORCE" in host.text("p__echo", env={"FORCE": "1"})


def test_a_heap_of_combining_marks_is_refused_before_it_is_sorted(wicket):
    assert "combining marks" in wicket.host("keyed").refusal("p__echo", text="a" + "\u0301\u0323" * 1000)


@pytest.mark.parametrize("caller", ["shy", "narrow"])
@pytest.mark.parametrize(
    "uri",
    [
        f"demo://resource:/{DOCUMENT}",
        f"demo://@resource/{DOCUMENT}",
        f"demo://:@resource:/{DOCUMENT}",
        f"\x01 DEMO://reso\turce/{DOCUMENT}\n",
        f"demo://resource/dynamic/%2E%2e/{DOCUMENT}",
        f"demo://resource/dynamic/a%2Fb/../../{DOCUMENT}",
        f"demo://resource/dynamic/%3F/../../{DOCUMENT}",
        f"\x01demo://resource/C:/../{DOCUMENT}",
    ],
)
def test_a_denied_document_is_not_reached_by_another_uri(wicket, caller, uri):
    assert (
        "# Everything"
        in wicket.host("admin", SESSION, "/mcp/all").result("resources/read", {"uri": uri})["contents"][0]["text"]
    )
    for path, spelled in (("/mcp/all", uri), ("/mcp", f"wicket.all+{uri}")):
        host = wicket.host(caller, SESSION, path)
        completion = {"ref": {"type": "ref/resource", "uri": spelled}, "argument": {"name": "a", "value": ""}}
        for method in ("resources/read", "resources/subscribe"):
            assert host.error(method, {"uri": spelled})["message"] == "Resource not found"
        assert host.error("completion/complete", completion)["message"] == "Resource not found"
    assert host.result("resources/read", {"uri": "wicket.all+demo://resource/dynamic/text/1"})["contents"]


@pytest.mark.parametrize(
    ("glob", "denied", "others"),
    [
        (
            "https://example.com/a/*",
            ["https://example.com:0443/a/b", "https://u:p@example.com./a/b", "https:example.com\\a\\b"],
            ["https://example.com:8443/a/b", "https://example.com/b?to=/a/c", "https://example.com/dev/root/a%2Fb"],
        ),
        ("https://example.com:443/*", ["https://example.com/a"], []),
        ("http://127.0.0.1/*", ["http://0x7f.1/a", "http://2130706433"], ["http://127.0.0.2/a"]),
        ("https://bücher.example/*", ["https://xn--bcher-kva.example/a", "https://BÜCHER\u3002example/a"], []),
        ("*://xn--bcher-kva.example/*", ["https://bücher.example/a"], ["https://bucher.example/a"]),
        ("note://a/b", ["note://a/b?c", "note://a/b#c", "note://a/b/", "note://%61//b", "note://c/../a/b"], []),
        ("file:///my%20files/priv%C3%A9/*", ["file:///my files/prive\u0301/a"], ["file:///my%20files/a"]),
        ("file:///%5Bid%5D/*", ["file:///[id]/a", "file:///%5b%69d%5d/a"], ["file:///i/a"]),
        (
            "file:///etc/*",
            ["file://LOCALHOST/etc/a", "file://b/etc/a", "file:etc/a", "file:///etc./a", "file:///b#/../etc/a"],
            [],
        ),
        ("file:///etc/*", ["file:///proc/self/root/etc/a", "file:///private/etc/a"], ["file:///srv/etc/a"]),
        (
            "file:///C:/a.txt",
            ["file:///c%3A/a.txt::$DATA", "file://C|/a.txt", "file:///C|/a.txt"],
            ["file:///D:/a.txt"],
        ),
        ("db://t?table=pay", ["db://t?table=%70ay", "db://t?a=1&table=pay#b"], ["db://t?table=menu", "db://t"]),
        ("db://admin@t/*", ["db://%61dmin@t:/a"], ["db://guest@t/a"]),
        ("doc://a#pay", ["doc://a?b#p%61y"], ["doc://a", "doc://a#menu"]),
        ("urn:pay:*", ["URN:p%61y:a"], ["urn:menu:a", "data:," + "a" * 20_000]),
        ("wicket.a+https://example.com/*", ["https://example.com:443/a"], ["https://example.org/a"]),
    ],
)
def test_deny_lists(glob, denied, others):
    lists = UriFilter(Filter(deny=[glob]), ())
    assert [uri for uri in denied + others if lists.objection(uri, f"wicket.a+{uri}")] == denied


@pytest.mark.parametrize(
    ("glob", "allowed", "others"),
    [
        (
            "https://*.example.com/*",
            ["https://a.example.com/", "https://a.example.com/b/../c?d#e", "https://a.example.com/b%2Fc"],
            [f"https://example.org{trick}.example.com/" for trick in ("/", "#", "?", "\\", "/@a")],
        ),
        ("https://example.com*", ["https://example.com/a"], ["https://example.com@example.org/"]),
        ("https://bücher.example:443/*", ["https://bücher.example:443/a"], []),
        ("file:///my%20files/*", ["file:///my%20files/a"], ["file:///my%20files/%2e%2e/a", "file:///MY%20files/a"]),
        ("file:///a/*", ["file:///a/", "file:///a/b%3F"], ["file:///a/%3F/../../b", "file:///a/b%2Fc/../../d"]),
        ("file:///a/*", [], ["file:///a/%3F%2F..%2F..%2Fb", "file:///a/b?/../../c", "file:///a/..%5Cb"]),
        ("db://me@t/a?table=*", ["db://me@t/a?table=menu"], ["db://me@t/a", "db://t/a?table=menu"]),
        ("note://*.md", ["note://a/b.md"], ["note://a/b.txt#.md", "note://../b.txt?.md"]),
        ("wicket.a+note://open/*", ["note://open/a"], ["note://open/../a"]),
    ],
)
def test_allow_lists(glob, allowed, others):
    lists = UriFilter(Filter(allow=[glob]), ())
    assert [uri for uri in allowed + others if not lists.objection(uri, f"wicket.a+{uri}")] == allowed


@pytest.mark.parametrize("era", ERAS)
def test_the_everything_server_neither_embeds_nor_links_nor_completes_a_denied_resource(wicket, era):
    host = wicket.host("shy", era)

    def ways_to(number):
        arguments = {"resourceType": "Text", "resourceId": number}
        reference = {"type": "ref/resource", "uri": "wicket.all+demo://resource/dynamic/text/{resourceId}"}
        prompt = host.result("prompts/get", {"name": "all__resource-prompt", "arguments": arguments})
        completing = {"ref": reference, "argument": {"name": "resourceId", "value": number}}
        return (
            prompt["messages"][1]["content"],
            host.call("all__get-resource-reference", resourceId=int(number))["content"][1],
            host.call("all__get-resource-links", count=4)["content"][int(number)],
        ), host.result("completion/complete", completing)["completion"]["values"]

    assert ways_to("2") == (({"type": "text", "text": NOTE},) * 3, [])
    blocks, values = ways_to("4")
    assert ([block["type"] for block in blocks], values) == (["resource", "resource", "resource_link"], ["4"])


def test_a_denied_file_is_not_left_in_structured_content(wicket):
    path = str(wicket.files / "privé/note.txt")
    assert "blob" in json.dumps(wicket.host().call("files__read_media_file", path=path)["structuredContent"])
    result = wicket.host("shy").call("files__read_media_file", path=path)
    assert NOTE in text_of(result) and "blob" not in json.dumps(result)


@pytest.mark.parametrize("caller", ["shy", "narrow"])
@pytest.mark.parametrize("era", ERAS)
def test_a_denied_resource_is_taken_out_of_every_kind_of_message(wicket, caller, era):
    asked = []

    def answer(_, params):
        asked.append(params)
        return {"role": "assistant", "content": {"type": "text", "text": "read"}, "model": "none"}

    host = wicket.host(caller, era, capabilities={"sampling": {"tools": {}}}, answer=answer)
    used = {"role": "user", "content": [{"type": "tool_result", "toolUseId": "1", "content": BLOCKS}]}
    host.call("p__ask", method="sampling/createMessage", params={"messages": [used], "maxTokens": 1})
    failing = {"name": "p__fail", "arguments": {"error": {"code": 1, "message": "Failed", "data": BLOCKS}}}
    for message in (
        asked,
        host.call("p__reply", raw=json.dumps({"content": BLOCKS, "_meta": {"again": BLOCKS}})),
        host.call("p__reply", raw=json.dumps({"content": BLOCKS}).replace('"uri"', '"\\u0075ri"')),
        host.error("tools/call", failing),
        host.result("resources/read", {"uri": "wicket.p+note://open/menu"}),
    ):
        said = json.dumps(message)
        assert NOTE in said and "the menu" in said and "plan" not in said
    assert wicket.records(caller=caller)[-1]["redactions"] == 1


def test_a_record_that_only_looks_like_a_resource_passes_an_allow_list(wicket):
    result = {"content": [], "structuredContent": {"uri": "at://a/post/1", "text": "hello"}}
    assert wicket.host("narrow").call("p__reply", raw=json.dumps(result)).items() >= result.items()


def test_completions_name_no_denied_resource(wicket):
    def values(reference, name, **given):
        params = {"ref": reference, "argument": {"name": name, "value": ""}, "context": {"arguments": given}}
        return wicket.host("shy").result("completion/complete", params)["completion"]["values"]

    template = {"type": "ref/resource", "uri": "wicket.p+note://{folder}/{name}"}
    assert "secret" not in values(template, "folder")
    assert values(template, "name", folder="secret") == []
    assert len(values(template, "name", folder="open")) == 3
    assert values({"type": "ref/prompt", "name": "p__greet"}, "who") == ["open", "secret"]


def test_an_allow_list_leaves_a_prompt_its_web_addresses_and_paths(wicket):
    values = ["https://example.com/a", "C:/notes", "note://secret/plan"]
    wicket.q.change(raw={"completion/complete": {"completion": {"values": values}}})
    params = {"ref": {"type": "ref/prompt", "name": "q__greet"}, "argument": {"name": "who", "value": ""}}
    assert wicket.host("narrow").result("completion/complete", params)["completion"]["values"] == values[:2]


def test_no_update_names_a_denied_resource(wicket):
    host = wicket.host("shy", SESSION)
    with host.listening("wicket.p+note://open") as events:
        for uri in ("note://open/%2e%2e/secret/plan", "note://open/menu"):
            host.text("p__announce", method="notifications/resources/updated", params={"uri": uri})
        assert next(events)["params"]["uri"] == "wicket.p+note://open/menu"


def test_a_log_message_holds_no_denied_resource(wicket):
    host = wicket.host("shy", SESSION)
    host.text("p__log", level="error", data=BLOCKS)
    said = json.dumps(host.notifications)
    assert NOTE in said and "the menu" in said and "plan" not in said


def test_a_task_gives_up_no_resource_that_was_denied_after_it_began(wicket):
    done = {"taskId": "1", "status": "completed", "result": {"content": BLOCKS}}
    host = wicket.host("later", capabilities={"extensions": {"io.modelcontextprotocol/tasks": {}}})
    wicket.q.change(raw={"tasks/get": json.dumps(done)})
    made = json.dumps({"resultType": "task", "taskId": "1", "status": "working"})
    task = {"taskId": host.call("q__reply", raw=made)["taskId"]}
    with host.stream(host.message("subscriptions/listen", {"notifications": {"taskIds": [task["taskId"]]}})) as events:
        next(events)
        assert "the plan" in json.dumps(host.result("tasks/get", task))
        wicket.config["personas"]["later"] = {"resources": {"deny": "note://secret/*"}}
        reloaded(wicket)
        host.text("q__announce", method="notifications/tasks", params=done)
        for state in (next(events)["params"], host.result("tasks/get", task)):
            said = json.dumps(state["result"])
            assert NOTE in said and "the menu" in said and "plan" not in said


def test_odd_json_is_searched_for_resources_or_left_out(wicket):
    host = wicket.host("shy")
    latin = b'{"content": [], "structuredContent": {"caf\xe9": %s}}' % json.dumps(BLOCKS).encode()
    said = json.dumps(host.call("p__reply", raw=latin.hex(), is_hex=True))
    assert NOTE in said and "plan" not in said
    deep = '{"content": [], "structuredContent": {"a": ' + "[" * 200 + json.dumps(BLOCKS) + "]" * 200 + "}}"
    said = json.dumps(host.call("p__reply", raw=deep))
    assert "nests too deeply" in said and "plan" not in said


def test_a_web_link_passes_an_allow_list_that_names_no_web_address(wicket):
    def shown(caller):
        content = wicket.host(caller).call("p__reply", raw=json.dumps({"content": links}))["content"]
        return [block.get("uri", block.get("text")) for block in content]

    pages = ["https://example.com/open/a", "https://example.com/secret/a"]
    links = [{"type": "resource_link", "uri": page, "name": "a page"} for page in pages]
    assert shown("narrow") == pages
    assert shown("surfer") == [pages[0], NOTE]
    assert (
        wicket.host("narrow", path="/mcp/p").error("resources/read", {"uri": pages[0]})["message"]
        == "Resource not found"
    )
    embedded = {"content": [{"type": "resource", "resource": {"uri": pages[0], "text": "the page"}}]}
    assert wicket.host("narrow").text("p__reply", raw=json.dumps(embedded)) == NOTE


def test_a_servers_allow_list_does_not_spare_what_a_persona_denies(wicket):
    link = {"type": "resource_link", "uri": "https://example.com/secret/a", "name": "the plan"}
    raw = json.dumps({"content": [link], "structuredContent": SECRET})
    assert json.dumps(wicket.host().call("listed__reply", raw=raw)).count("the plan") == 2
    assert "the plan" not in json.dumps(wicket.host("shy").call("listed__reply", raw=raw))


def test_catching_up_after_a_restart_names_no_resource_that_has_since_been_denied(wicket):
    host, uris = wicket.host("watcher", SESSION), ["wicket.q+note://secret/plan", "wicket.q+note://open/menu"]
    with host.listening(*uris) as events:
        wicket.config["personas"]["watcher"] = {"resources": {"deny": "note://secret/*"}}
        reloaded(wicket)
        psutil.Process(host.call("q__echo")["structuredContent"]["pid"]).kill()
        assert next(event for event in events if event["method"] == UPDATED)["params"]["uri"] == uris[1]
