"""The dashboard in a real browser, and the API behind it."""

import json
import re

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.support.gateway import eventually, key_of
from tests.support.hosts import ACCEPTED, FORM
from tests.support.servers import program, tool

HOSTILE = '<img src=x onerror="window.ran=1"><script>window.ran=1</script>'
SECRET = "hunter2-hunter2"
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def wicket(module_wicket):
    wicket = module_wicket
    puppet = wicket.server = wicket.puppet(
        more_tools=[tool("odd", description=HOSTILE)], banner=f"{HOSTILE} {SECRET}", version=HOSTILE
    )
    server = {**puppet.entry, "env": {"API_TOKEN": SECRET}, "audit_args": ["text"]}
    ruled = {
        "access": "destructive",
        "approve": ["destructive"],
        "rules": [{"tools": "p__big", "then": "deny", "reason": "Too big."}],
    }
    wicket.configure({"p": server}, personas={"held": ruled}, approvals={"wait": "10ms"}).lock()
    puppet.change_tool("recall", description=f"Now {HOSTILE}\u202e")
    wicket.start()
    for _ in range(3):
        wicket.host("reader").text("p__echo", text=HOSTILE)
    wicket.host("reader").error("tools/call", {"name": "p__destroy"})
    wicket.host("reader").error("tools/call", {"name": HOSTILE})
    wicket.host("held").refusal("p__big", size=1)
    wicket.host("held").refusal("p__destroy", text=HOSTILE)
    eventually(lambda: wicket.get("/api/audit?outcome=awaiting_approval").json()["records"])
    return wicket


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program("chromium"), args=QUIET)


@pytest.fixture
def visit(wicket, browser):
    """Signs in on the way to a page. No page may break its security policy, throw, or reach another site."""
    context, troubles = browser.new_context(base_url=wicket.url), []
    page = context.new_page()
    page.on("pageerror", lambda error: troubles.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and troubles.append(message.text))
    page.on("request", lambda request: request.url.startswith(wicket.url) or troubles.append(request.url))

    def visit(path, caller="admin"):
        page.goto(path)
        if "/sign-in" in page.url:
            page.get_by_label("Your key").fill(key_of(caller))
            page.keyboard.press("Enter")
            page.wait_for_url(lambda url: "/sign-in" not in url)
        return page

    yield visit
    context.close()
    assert troubles == []


def rows(page):
    return page.locator("#records tr")


def test_hostile_text_stays_text_on_every_page_at_any_width(wicket, visit):
    call = wicket.records(name="p__echo")[0]["call"]
    showing = [
        "/audit",
        f"/calls/{call}",
        "/servers",
        "/servers/p",
        "/tools/p__odd",
        "/callers/reader",
        "/approvals",
        "/me",
    ]
    for path in (*showing, "/access", ""):
        page = visit(f"/ui{path}")
        assert ("<img src=x" in page.locator("main").inner_text()) == (path in showing), path
        assert page.evaluate("window.ran") is None and page.locator("main img, main script").count() == 0
        assert SECRET not in page.content() and "\u202e" not in page.content()
        page.set_viewport_size({"width": 380, "height": 800})
        assert page.evaluate("document.documentElement.scrollWidth") <= 380, path
    assert visit(f"/ui/audit?text={HOSTILE}").get_by_label("Text").input_value() == HOSTILE


def test_each_figure_and_chart_leads_to_the_records_that_it_counted(visit):
    for target in (
        ".figures a:has-text('Refused')",
        ".rank:has-text('p__echo')",
        ".rank:has-text('personas.held.rules.0')",
    ):
        link = visit("/ui").locator(target).first
        count = int(link.locator("b").inner_text())
        link.click()
        expect(rows(link.page)).to_have_count(count)
    column = visit("/ui").locator(".plot a").first
    count = sum(map(int, re.findall(r"(\d+) [a-z]", column.locator("title").text_content())))
    column.click()
    expect(rows(column.page)).to_have_count(count)


def test_filters_live_in_the_address_and_exports_follow_them(visit):
    page = visit("/ui/audit")
    page.get_by_label("Decision").select_option("deny")
    page.locator("h1").click()
    page.keyboard.press("/")
    page.keyboard.type("too BIG")
    page.keyboard.press("Enter")
    page.wait_for_url("**/ui/audit?text=too+BIG&decision=deny")
    expect(rows(page)).to_have_count(1)
    with page.expect_download() as download:
        page.get_by_text("Export CSV").click()
    assert [line.count("personas.held.rules.0") for line in download.value.path().read_text().splitlines()] == [0, 1]
    rows(page).get_by_role("link").first.click()
    expect(page.locator("main")).to_contain_text("Refused: Too big.")
    expect(page.locator("tr.current + tr")).to_contain_text("p__destroy")
    expect(visit("/ui/audit?since=soon").locator(".notice")).to_contain_text("is not a time")


def test_the_live_tail_shows_new_calls_and_a_running_call_is_unknown(wicket, visit):
    page, host = visit("/ui/audit?caller=writer"), wicket.host("writer")
    expect(page.get_by_text("No record matches")).to_be_visible()
    page.get_by_text("Live tail", exact=True).click()
    host.text("p__big", size=1)
    expect(rows(page)).to_contain_text(["p__big"], timeout=30_000)
    running = host.begin("p__hang_write")
    (record,) = eventually(lambda: wicket.get("/api/audit?group=unknown").json()["records"])
    expect(visit(f"/ui/calls/{record['call']}").locator(".notice")).to_contain_text("no result is on record")
    host.text("p__release")
    running.result()


def test_a_server_shows_its_drift_side_by_side_and_its_masked_stderr(visit):
    page = visit("/ui")
    page.get_by_text("p differs from the lock").click()
    expect(page.locator("ins").filter(has_text="description")).to_contain_text("\\u202e")
    expect(page.locator("pre").last).to_contain_text("[REDACTED:secret]")


def test_the_access_matrix_gives_reasons_cost_and_what_is_unused(visit):
    page = visit("/ui/access")
    cells = page.locator("tr", has_text="p__destroy").locator("td[title]")
    expect(cells).to_contain_text(["denied", "denied", "allowed", "approval"])
    assert "personas.reader.access, line" in cells.first.get_attribute("title")
    expect(page.locator("tr", has_text="p__echo").first.locator("td[title]").first).to_contain_text("3")
    expect(page.locator(".persona").first).to_contain_text(
        re.compile(r"about \d+ tokens.*granted, but unused", re.DOTALL)
    )


def test_approving_and_denying_with_a_note(wicket, visit):
    host = wicket.host("held")
    for verdict in ("Approve", "Deny"):
        host.refusal("p__destroy", which=verdict, big=9007199254740993)
        request = visit("/ui/approvals").locator(".request", has_text=f'"which": "{verdict}"')
        expect(request).to_contain_text("9007199254740993")
        request.get_by_label("Note").fill(f"{verdict} it")
        request.get_by_label("Note").press("Enter")
        request.get_by_role("button", name=verdict).click()
        expect(request.page.get_by_role("status")).to_be_visible()
    host.text("p__destroy", which="Approve", big=9007199254740993)
    assert "Deny it" in host.refusal("p__destroy", which="Deny", big=9007199254740993)


@pytest.mark.parametrize("path", ["callers/other", "servers/p", "tools/p__log"])
def test_blocking_from_a_page(wicket, visit, path):
    page, host = visit(f"/ui/{path}"), wicket.host("other")
    page.get_by_role("button", name="Block").click()
    expect(page.locator("h1")).to_contain_text("blocked")
    assert "is blocked" in host.refusal("p__log", level="info", data="")
    page.get_by_role("button", name="Unblock").click()
    expect(page.get_by_role("status")).to_contain_text("no longer")
    host.text("p__log", level="info", data="")


def test_a_caller_without_a_role_sees_only_their_own(wicket, visit):
    page = visit("/ui", "reader")
    assert page.url.endswith("/ui/me") and page.locator("nav a").all_inner_texts() == ["My access", "My connections"]
    text = page.locator("main").inner_text()
    assert "p__echo" in text and "p__echo_write" not in text and "Too big" not in text
    assert len({call["reason"] for call in wicket.get("/api/me", "reader").json()["refused"]}) == 1
    assert {
        page.goto(f"/ui/{path}").status for path in ("audit", "audit/export", "servers/p", "access", "approvals")
    } == {403}


def test_themes_keyboard_and_signing_out(wicket, visit):
    page, colour = visit("/ui"), "getComputedStyle(document.body).backgroundColor"
    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the content")).to_be_focused()
    light = page.evaluate(colour)
    page.get_by_role("button", name="Switch between light and dark").click()
    page.reload()
    assert page.evaluate(colour) != light
    (cookie,) = page.context.cookies()
    assert cookie["httpOnly"] and key_of("admin") not in cookie["value"]
    page.get_by_text("Sign out").click()
    page.wait_for_url("**/sign-in")
    assert wicket.get("/ui", None, headers={"Cookie": f"{cookie['name']}={cookie['value']}"}).status_code == 303


def test_forms_need_their_token_and_their_own_origin(wicket):
    assert wicket.http("POST", "/ui/sign-in", None, data={"key": "wrong"}).status_code == 401
    entered = wicket.http("POST", "/ui/sign-in", None, data={"key": key_of("admin"), "next": "//evil.example.com/ui"})
    assert entered.headers["location"] == "/ui"
    cookie = {"Cookie": entered.headers["set-cookie"].partition(";")[0]}
    shown = wicket.get("/ui/servers", None, headers=cookie)
    assert "default-src 'none'" in shown.headers["content-security-policy"]
    form = {"kind": "caller", "name": "writer", "csrf": re.search(r'name="csrf" value="(.*?)"', shown.text)[1]}
    for headers, fields in (
        (cookie, {**form, "csrf": "guess"}),
        (cookie | {"Origin": "https://evil.example.com"}, form),
    ):
        assert wicket.http("POST", "/ui/block", None, headers, data=fields).status_code == 403
    assert wicket.get("/api/blocks", None, headers=cookie).status_code == 401
    assert wicket.get("/api/blocks").json() == []


def test_every_described_operation_answers_and_checks_its_role(wicket):
    names = {"calls": wicket.records()[0]["call"], "servers": "p", "tools": "p__echo", "callers": "reader"}
    paths = wicket.get("/api/openapi.json").json()["paths"]
    assert len(paths) > 15
    for path, methods in paths.items():
        for method, described in methods.items():
            address = re.sub(r"\{\w+\}", names.get(path.split("/")[2], "tool"), path)
            is_open = described["description"] == "For any caller."
            assert wicket.http(method, address, "reader").status_code == (200 if is_open else 403), path
            assert method != "get" or wicket.get(address).status_code == 200, path
    assert "nonsense" in wicket.get("/api/audit?nonsense=1").json()["error"]
    exported = [
        json.loads(line) for line in wicket.get("/api/audit/export?caller=reader&decision=deny").text.splitlines()
    ]
    assert exported == wicket.json("audit", "list", "--caller", "reader", "--decision", "deny")


def test_a_call_of_several_rounds_is_counted_once_and_a_wrong_filter_is_explained(wicket):
    host = wicket.host("admin", capabilities={"elicitation": {}}, answer=lambda *_: ACCEPTED)
    host.text("p__ask", method="elicitation/create", params=FORM, times=2)
    eventually(lambda: wicket.get("/api/audit?tool=p__ask&outcome=ok&until=now").json()["records"])
    assert sum(wicket.get("/api/overview?tool=p__ask").json()["counts"].values()) == 1
    assert "Did you mean 'deny'" in wicket.get("/api/audit?decision=denyed").json()["error"]
