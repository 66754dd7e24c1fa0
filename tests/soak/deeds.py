"""What hosts do. Each deed checks that whatever comes back is its own."""

import json
from contextlib import closing, suppress

from tests.soak.stage import REPLY_SIZE
from tests.soak.visit import SessionExpired, Visit
from tests.support.hosts import FORM, SESSION


def read(visit, tool="echo"):
    text = visit.call(tool, padding="x" * visit.random.choice([0, 0, 0, 1000, 20_000]))
    visit.require(text is None or visit.mark in text, f"it got another's reply: {text}")
    if not visit.ledger.calls[visit.mark].is_disk_full:
        visit.ledger.count(f"plain calls to {visit.server}: {'failed' if text is None else 'ok'}")


def write(visit):
    read(visit, "echo_write")


def list_things(visit):
    kind = visit.random.choice(["tools", "prompts", "resources"])
    response = visit.host.request(f"{kind}/list")
    visit.require(response and (kind in response.get("result", ()) or "error" in response), f"it listed {response}")


def leave_state(visit):
    visit.call("remember", value=visit.caller)


def look_for_state(visit):
    puppet, text = visit.stage.puppets[visit.server], visit.call("recall")
    # Callers share a stateless HTTP server, which is meant to keep nothing.
    if puppet.era == "session" or puppet.transport == "stdio":
        visit.require(text in (None, "null", visit.caller), f"it saw the state of {text}")


def follow_progress(visit):
    size = int(visit.mark, 16) % 997
    text = visit.call("progress", steps=20, size=size)
    heard = [item["params"] for item in visit.host.notifications if item["method"] == "notifications/progress"]
    visit.require(all(len(params["message"]) == size for params in heard), "it heard another's progress")
    visit.require(text is None or len(heard) >= 20, f"it heard {len(heard)} of 20 steps")
    if text:
        visit.ledger.count("progress followed")


def answer_a_question(visit):
    text = visit.call("ask_write", method="elicitation/create", params=FORM | {"message": visit.caller})
    names = {answer["content"]["name"] for answer in json.loads(text or "[]") if "content" in answer}
    visit.require(names <= {visit.caller}, f"its server got the answers of {names}")
    if names:
        visit.ledger.count("questions answered")


def announce_a_change(visit):
    visit.call("announce", method=f"notifications/{visit.random.choice(['tools', 'resources'])}/list_changed")


def crash_the_server(visit):
    visit.require(visit.call(visit.random.choice(["crash", "crash_write"])) is None, "a crash passed for a success")


def outwait_a_hang(visit):
    visit.require(visit.call(visit.random.choice(["hang", "hang_write"])) is None, "a hang passed for a success")


def ask_for_too_much(visit):
    visit.require(visit.call("big", size=2 * REPLY_SIZE) is None, "a reply past the limit was delivered")


def make_the_server_babble(visit):
    visit.call("babble", lines=5000)


def vanish_while_sending(visit):
    visit.send_unread("echo_write", share=visit.random.random()).close()


def vanish_after_sending(visit):
    visit.send_unread("echo_write").close()


def vanish_during_a_call(visit):
    visit.send_unread("hang")


def ignore_a_question(visit):
    visit.send_unread("ask", method="elicitation/create", params=FORM | {"message": visit.caller})


def stop_reading_a_reply(visit):
    visit.send_unread("big", size=REPLY_SIZE - 1000)


def stop_reading_a_flood(visit):
    visit.send_unread("progress", steps=200, size=50_000)


def stop_reading_a_subscription(visit):
    uri = f"wicket.{visit.server}+note://shared"
    if visit.host.revision == SESSION:
        visit.host.request("resources/subscribe", {"uri": uri})
        visit.open_unread("GET", "/mcp")
    else:
        wanted = {"toolsListChanged": True, "resourcesListChanged": True, "resourceSubscriptions": [uri]}
        visit.open_unread("POST", "/mcp", visit.host.message("subscriptions/listen", {"notifications": wanted}))


def stop_reading_the_older_transport(visit):
    visit.open_unread("GET", "/sse")


# How often each comes in a host's shuffled round.
DEEDS = {
    read: 300,
    write: 150,
    list_things: 8,
    leave_state: 10,
    look_for_state: 10,
    follow_progress: 10,
    answer_a_question: 8,
    announce_a_change: 2,
    crash_the_server: 1,
    outwait_a_hang: 1,
    ask_for_too_much: 1,
    make_the_server_babble: 2,
    vanish_while_sending: 4,
    vanish_after_sending: 4,
    vanish_during_a_call: 2,
    ignore_a_question: 1,
    stop_reading_a_reply: 1,
    stop_reading_a_flood: 1,
    stop_reading_a_subscription: 3,
    stop_reading_the_older_transport: 2,
}


def keep_visiting(stage, ledger, random, ended, first):
    """`first` are done before the shuffled rounds, so that even a short soak has every deed."""
    waiting, owed = list(first), len(first)
    while owed > 0 or not ended.is_set():
        with closing(Visit(stage, ledger, random)) as visit, suppress(SessionExpired):
            ledger.count(f"hosts of {visit.host.revision}")
            for _ in range(random.randrange(1, 80)):
                waiting = waiting or random.sample(list(DEEDS), sum(DEEDS.values()), counts=DEEDS.values())
                deed, owed = waiting.pop(), owed - 1
                ledger.count(deed.__name__)
                deed(visit)
                visit.turn_to_next_call()
                if owed <= 0 and ended.is_set():
                    break
