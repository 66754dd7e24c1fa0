"""A journal file or a key that is deleted or swapped is noticed, stops calls, and has a way on."""

import os
import shutil

from tests.support.gateway import eventually

ANOTHER_KEY = "0123456789abcdef" * 4


def recover(wicket):
    return wicket.run("recover").stderr


def serve(wicket, **settings):
    """With a stored token, so that every key is in use."""
    wicket.server = web = wicket.puppet("p", "stateless", "json")
    mine = web.entry | {"auth": {"type": "user_token", "lock_token": "for-locking"}}
    wicket.configure({"p": web, "mine": mine}, **settings).lock()
    wicket.run("login", "mine", input="token-of-the-operator\n")
    wicket.start().host().text("p__echo")


def assert_stopped_by(wicket, cause):
    eventually(lambda: [record for record in wicket.records("state_damaged") if cause in record["cause"]])
    assert wicket.get("/readyz").status_code == 503
    error = wicket.get("/api/status").json()["audit_error"]
    assert cause in error and "wicket recover" in error and cause in wicket.log
    assert "did not run" in wicket.host().refusal("p__echo_write", while_stopped=True)
    assert not any(call["params"]["arguments"] for call in wicket.server.calls("echo_write"))
    assert wicket.records()[-1]["outcome"] == "audit_unavailable"


def assert_goes_on(wicket):
    said = recover(wicket)
    eventually(lambda: wicket.get("/readyz").status_code == 200)
    wicket.host().text("p__echo_write")
    return said


def swap(path, content):
    path.with_name("draft").write_text(content)
    path.with_name("draft").replace(path)


def test_the_open_file_is_put_back_whole_and_no_write_runs_without_it(wicket):
    serve(wicket)
    path = wicket.journal_files()[-1]
    path.unlink()
    assert "did not run" in wicket.host().refusal("p__echo_write", at_once=True)
    assert_stopped_by(wicket, f"audit/{path.name} was deleted")
    assert "wicket recover" in wicket.run("status").stdout
    swap(path, "{}\n")
    assert_stopped_by(wicket, f"audit/{path.name} was replaced")
    assert_goes_on(wicket)
    assert [path.read_text() for path in wicket.state.glob("damaged/*")] == ["{}\n"]
    assert wicket.records(name="p__echo", outcome="ok") and wicket.records("damage_acknowledged")
    assert "intact" in wicket.run("audit", "verify").stdout


def test_a_file_that_is_cut_short_is_reported_and_another_is_started(wicket):
    serve(wicket)
    os.truncate(path := wicket.journal_files()[-1], 0)
    assert_stopped_by(wicket, f"{path.name} was cut short")
    assert_goes_on(wicket)
    assert "records 1 to 3 are missing" in wicket.run("audit", "verify", status=1).stdout


def test_deleted_folders_are_noticed_and_verify_says_what_went_with_them(wicket):
    wicket.configure({}).run("block", "caller", "reader")
    (earlier,) = wicket.records("open")
    serve(wicket)
    shutil.rmtree(wicket.state / "audit")
    assert_stopped_by(wicket, ".jsonl was deleted")
    assert f"{earlier['chain']}: records 1 to 3 are missing" in wicket.run("audit", "verify", status=1).stdout
    shutil.rmtree(wicket.state / "heads")
    assert_stopped_by(wicket, ".json was deleted")
    assert_goes_on(wicket)


def test_keys_that_change_under_a_gateway_are_put_back(wicket):
    serve(wicket)
    keys = {path: path.read_bytes() for path in wicket.state.glob("*.key")}
    eventually(lambda: wicket.host().call("mine__echo"))
    (wicket.state / "audit.key").unlink()
    assert_stopped_by(wicket, "audit.key was deleted")
    (wicket.state / "secret.key").write_text("")
    assert_stopped_by(wicket, "secret.key was emptied")
    swap(wicket.state / "tokens.key", ANOTHER_KEY)
    assert_stopped_by(wicket, "tokens.key was replaced")
    assert "Given up" not in assert_goes_on(wicket)
    assert {path: path.read_bytes() for path in keys} == keys
    wicket.run("call", "--persona", "admin", "mine__echo")
    assert "intact" in wicket.run("audit", "verify").stdout


def test_a_gateway_outlives_its_whole_state_directory(wicket):
    serve(wicket, audit={"forward": ["stdout"]})
    key = (wicket.state / "audit.key").read_bytes()
    wicket.state.rename(wicket.folder / "doomed")
    shutil.rmtree(wicket.folder / "doomed")
    eventually(lambda: wicket.records("state_damaged", name="audit.key"))
    assert wicket.get("/readyz").status_code == 503
    assert_goes_on(wicket)
    assert (wicket.state / "audit.key").read_bytes() == key and wicket.state.stat().st_mode & 0o077 == 0
    assert len(wicket.json("audit", "list", "--outcome", "ok", "--method", "tools/call")) == 2
    report = wicket.json("audit", "verify", status=3)
    assert report["problems"] == [] and "other chains may have gone" in report["doubts"][0]
    eventually(lambda: '"name":"p__echo_write"' in wicket.log and wicket.metric("wicket_audit_followed") == 1)
    assert list(wicket.state.glob("run/*.reserve"))


def test_no_key_is_made_again_or_accepted_at_a_start_without_the_operators_word(wicket):
    serve(wicket)
    wicket.stop()
    for name, content, what in (("audit.key", None, "deleted"), ("secret.key", "", "emptied"),
                                ("audit.key", ANOTHER_KEY, "replaced")):  # fmt: skip
        key = (path := wicket.state / name).read_text()
        path.unlink() if content is None else path.write_text(content)
        said = wicket.run("serve", status=1).stderr
        assert f"{name} was {what}" in said and "wicket recover" in said
        path.write_text(key)
    (wicket.state / "secret.key").write_text("")
    (wicket.state / "tokens.key").unlink()
    assert "tokens.key was deleted" in wicket.run("login", "mine", input="another\n", status=1).stderr
    assert "everyone must connect" in recover(wicket)
    assert {record["name"] for record in wicket.records("key_given_up")} == {"secret.key", "tokens.key"}
    assert wicket.start().get("/readyz").status_code == 200
    assert "intact" in wicket.run("audit", "verify").stdout


def test_a_key_that_is_needed_only_later_is_missed_at_the_start(wicket):
    serve(wicket)
    wicket.stop()
    (wicket.state / "tokens.key").unlink()
    assert_stopped_by(wicket.start(), "tokens.key was deleted")
    assert "everyone must connect" in assert_goes_on(wicket)


def test_a_replicas_key_and_marker_are_guarded_too(wicket, postgres):
    serve(wicket, cluster={"database": postgres.new_database()})
    key = (path := wicket.state / "cluster.key").read_text()
    for name in ("cluster.key", "clustered"):
        (wicket.state / name).unlink()
        assert_stopped_by(wicket, f"{name} was deleted")
    assert_goes_on(wicket)
    wicket.stop()
    assert path.read_text() == key

    path.unlink()
    assert "There is no" in wicket.run("serve", status=1).stderr and not path.exists()
    for content, told in (("", "is empty"), (ANOTHER_KEY, "not the key that the cluster was started with")):
        path.write_text(content)
        assert told in wicket.run("serve", status=1).stderr
    path.write_text(key)

    (wicket.state / "clustered").unlink()
    cluster = wicket.config.pop("cluster")
    wicket.save()
    assert "belongs to a cluster" in wicket.run("serve", status=1).stderr
    wicket.config["cluster"] = cluster | {"database": postgres.new_database()}
    wicket.save()
    assert "another key than the cluster's database now has" in wicket.run("serve", status=1).stderr
