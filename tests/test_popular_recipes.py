"""The recipes of servers that front a service, against the real packages in a sandbox with no network."""

import json
import re
from contextlib import closing
from typing import NamedTuple

import pytest

from gateway.recipes.format import recipes
from tests.support.gateway import Gateway, eventually
from tests.support.hosts import text_of
from tests.support.servers import program

# The first test also installs every server, which takes minutes with an empty package cache.
pytestmark = pytest.mark.timeout(600)

# Each sandbox has a loopback of its own, on which nothing listens.
NOWHERE = "http://127.0.0.1:18931"
KEY = "a-dummy-key-0123456789"
AWS = {
    "AWS_ACCESS_KEY_ID": KEY,
    "AWS_SECRET_ACCESS_KEY": KEY,
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": NOWHERE,
    "AWS_MAX_ATTEMPTS": "1",
}
GRAFANA_TOOLS = (
    "search,datasource,incident,prometheus,loki,alerting,dashboard,folder,oncall,asserts,pyroscope,navigation,tempo,"
    "annotations,rendering,snapshot,plugin,api,config,provisioning,docs,user,sql,influxdb,runpanelquery"
)


class Expected(NamedTuple):
    """How a server is started, how many of its tools are reads, and the names of all the others."""

    entry: dict
    reads: int
    write: str = ""
    destructive: str = ""
    denied: str = ""


SERVERS = {
    "atlassian": Expected(
        {
            "env": {
                "JIRA_URL": NOWHERE,
                "JIRA_PERSONAL_TOKEN": KEY,
                "CONFLUENCE_URL": NOWHERE,
                "CONFLUENCE_PERSONAL_TOKEN": KEY,
                "TOOLSETS": "all",
                "FASTMCP_CHECK_FOR_UPDATES": "off",
            }
        },
        reads=58,
        write="""confluence_add_comment confluence_add_inline_comment confluence_add_label confluence_copy_page
            confluence_create_page confluence_create_page_from_template confluence_reply_to_comment jira_add_comment
            jira_add_watcher jira_add_worklog jira_batch_create_issues jira_batch_create_versions
            jira_create_customer_request jira_create_issue jira_create_issue_link jira_create_remote_issue_link
            jira_create_sprint jira_create_version""",
        destructive="""confluence_delete_attachment confluence_delete_page confluence_move_page
            confluence_set_page_restrictions confluence_update_page confluence_update_page_section
            confluence_upload_attachment jira_add_issues_to_sprint jira_assign_issue jira_delete_issue
            jira_edit_comment jira_link_to_epic jira_move_issue jira_move_issues_to_backlog jira_remove_issue_link
            jira_remove_watcher jira_transition_issue jira_update_issue jira_update_proforma_form_answers
            jira_update_sprint jira_update_version""",
        denied="confluence_upload_attachments",
    ),
    "aws-cloudwatch": Expected({"env": AWS}, reads=18, write="cancel_logs_insight_query"),
    "aws-documentation": Expected({"env": AWS}, reads=5),
    "brave-search": Expected({"env": {"BRAVE_API_KEY": KEY}}, reads=8),
    "chrome-devtools": Expected(
        {},
        reads=13,
        write="""close_page emulate hover lighthouse_audit navigate_page new_page open_devtools performance_start_trace
            performance_stop_trace resize_page reveal_in_devtools""",
        destructive="""click drag evaluate_script fill fill_form handle_dialog press_key resolve_devtools_comment
            screencast_start screencast_stop set_logpoints type_text""",
        denied="take_heapsnapshot upload_file",
    ),
    "context7": Expected({"env": {"CONTEXT7_API_URL": NOWHERE}}, reads=2),
    "grafana": Expected(
        {
            "args": ["--enabled-tools", GRAFANA_TOOLS],
            "env": {"GRAFANA_URL": NOWHERE, "GRAFANA_SERVICE_ACCOUNT_TOKEN": KEY, "DO_NOT_TRACK": "1"},
        },
        reads=64,
        write="""add_activity_to_incident alerting_routing_write create_annotation create_folder create_incident
            create_snapshot""",
        destructive="""alerting_rules_write alerting_silences_write create_datasource delete_annotation delete_snapshot
            grafana_api_request install_plugin query_influxdb query_sql run_panel_query update_alert_group
            update_annotation update_dashboard update_datasource update_incident""",
    ),
    "kubernetes": Expected(
        {"env": {"K8S_SERVER": NOWHERE, "K8S_TOKEN": KEY}},
        reads=7,
        write="kubectl_reconnect",
        destructive="""cleanup exec_in_pod install_helm_chart kubectl_apply kubectl_create kubectl_delete kubectl_patch
            kubectl_rollout kubectl_scale node_management uninstall_helm_chart upgrade_helm_chart""",
        denied="kubectl_generic port_forward stop_port_forward",
    ),
    "mongodb": Expected(
        {
            "env": {
                "MDB_MCP_API_BASE_URL": NOWHERE,
                "MDB_MCP_ASSISTANT_BASE_URL": NOWHERE,
                "MDB_MCP_API_CLIENT_ID": KEY,
                "MDB_MCP_API_CLIENT_SECRET": KEY,
                "DO_NOT_TRACK": "1",
            }
        },
        reads=27,
        write="atlas-create-project atlas-load-sample-dataset create-collection create-index insert-many",
        destructive="""atlas-connect-cluster atlas-create-access-list atlas-create-cluster atlas-create-db-user
            atlas-create-free-cluster atlas-pause-resume-cluster atlas-streams-build atlas-streams-manage
            atlas-streams-teardown atlas-upgrade-cluster connect delete-many drop-collection drop-database drop-index
            rename-collection update-many""",
    ),
    "notion": Expected(
        {"env": {"NOTION_TOKEN": KEY, "BASE_URL": NOWHERE}},
        reads=14,
        write="API-create-a-comment API-create-a-data-source API-patch-block-children API-post-page",
        destructive="""API-delete-a-block API-move-page API-patch-page API-update-a-block API-update-a-data-source
            API-update-page-markdown""",
    ),
    "sequential-thinking": Expected({}, reads=1),
    "sqlite": Expected(
        {"args": ["--db-path", "${server_dir}/team.db"]},
        reads=3,
        write="append_insight create_table",
        destructive="write_query",
    ),
    "tavily": Expected({"env": {"TAVILY_API_KEY": KEY}}, reads=5),
    "time": Expected({}, reads=2),
}


class Hazard(NamedTuple):
    """An ordinary call, and changes to its arguments that one rule must each refuse to this persona."""

    server: str
    rule: int
    persona: str
    tool: str
    ordinary: dict
    changes: list[dict]


PAGE = {"space_key": "DOC", "title": "A page", "content": "Text"}
ISSUE = {"issue_key": "AB-1", "fields": '{"summary": "List the \\"attachments\\": caf\\u00e9"}'}
PIPELINE = {"connectionId": "none", "database": "shop", "pipeline": [{"$match": {"note": "$out"}}]}
WRITING_STAGES = [{"pipeline": [{"$limit": 1}, {stage: "copy"}]} for stage in ("$out", "$merge")]
DATABASE = NOWHERE.replace("http", "mongodb") + "/?serverSelectionTimeoutMS=1"
POD = {"resourceType": "pod", "name": "secrets", "namespace": "default"}
CHART = {"name": "web", "chart": "charts/web", "namespace": "default"}
# fmt: off
HAZARDS = [
    Hazard("atlassian", 0, "admin", "confluence_create_page", PAGE, [{"content_file": "note.txt"}]),
    Hazard("atlassian", 0, "admin", "confluence_upload_attachment",
           {"content_id": "1", "filename": "a.txt", "content_base64": "YQ=="}, [{"file_path": "note.txt"}]),
    Hazard("atlassian", 1, "admin", "jira_update_issue", ISSUE,
           [{"attachments": "note.txt"}, {"fields": '{"attachments" : ["note.txt"]}'},
            {"additional_fields": '{"\\u0061ttachments": ["note.txt"]}'}]),
    Hazard("atlassian", 2, "writer", "jira_add_worklog", {"issue_key": "AB-1", "time_spent": "1h"},
           [{"original_estimate": "1h"}, {"remaining_estimate": "1h"}]),
    Hazard("aws-cloudwatch", 0, "reader", "describe_log_groups", {"profile_name": None}, [{"profile_name": "other"}]),
    # The server refuses this region before it makes a request.
    Hazard("aws-cloudwatch", 1, "reader", "get_promql_label_values",
           {"label_name": "@resource.service.name", "region": "none"}, [{"label_name": "../a"}, {"label_name": "a?b"}]),
    Hazard("chrome-devtools", 0, "reader", "take_screenshot", {"pageId": 1}, [{"filePath": "a.png"}]),
    Hazard("chrome-devtools", 0, "reader", "get_network_request", {"pageId": 1},
           [{"requestFilePath": "a"}, {"responseFilePath": "a"}]),
    Hazard("chrome-devtools", 1, "writer", "new_page", {"url": NOWHERE},
           [{"url": "file:///note.txt"}, {"url": "data:text/html,a"}, {"url": "about:blank.html"}]),
    Hazard("chrome-devtools", 2, "writer", "navigate_page", {"pageId": 1, "url": "about:blank"}, [{"initScript": "1"}]),
    Hazard("grafana", 0, "reader", "generate_deeplink",
           {"resourceType": "dashboard", "dashboardUid": "a", "shorten": False}, [{"shorten": True}]),
    Hazard("grafana", 1, "writer", "get_panel_image", {"dashboardUid": "a"},
           [{"explore": {"datasourceUid": "a"}}, {"variables": {"a": "b"}}]),
    Hazard("grafana", 2, "admin", "create_snapshot", {"dashboard": {"title": "A"}}, [{"external": True}]),
    Hazard("kubernetes", 0, "writer", "kubectl_context", {"operation": "list", "name": "a"}, [{"operation": "set"}]),
    Hazard("kubernetes", 1, "writer", "kubectl_get", POD,
           [*({"resourceType": kind} for kind in ("Secret", "pods,secrets", "secrets.v1./a")),
            {"resourceType": "pod/a", "name": "secret/a"}]),
    Hazard("kubernetes", 2, "admin", "kubectl_create", {"resourceType": "configmap", "name": "a"},
           [{"filename": "note.txt"}, {"fromFile": ["note.txt"]}]),
    Hazard("kubernetes", 3, "admin", "upgrade_helm_chart", CHART, [{"chart": "/charts/web"}, {"chart": "a/../../b"}]),
    Hazard("kubernetes", 4, "reader", "kubectl_logs", POD, [{"name": "--help"}]),
    Hazard("kubernetes", 5, "reader", "kubectl_logs", POD | {"follow": False}, [{"follow": True}]),
    Hazard("mongodb", 0, "writer", "aggregate", PIPELINE | {"collection": "orders"}, WRITING_STAGES),
    Hazard("mongodb", 0, "writer", "aggregate-db", PIPELINE, WRITING_STAGES),
    Hazard("mongodb", 1, "admin", "connect", {"connectionString": DATABASE + "&appName=profile"},
           [{"connectionString": f"{DATABASE}&{option}=note.txt"} for option in ("tlsCAFile", "tlsCA%46ile")]),
    Hazard("sqlite", 0, "admin", "write_query", {"query": "-- Tidy up.\ndrop table if exists attach"},
           [{"query": sql} for sql in ("ATTACH 'a.db' AS a", "/**/ vacuum into 'a.db'", "VACUUM main INTO 'a.db'")]),
]
# fmt: on


class GatewayWithOwnLog(Gateway):
    """Leaves out what servers print, as they print a traceback when they cannot reach their service."""

    @property
    def log(self):
        return re.sub(rf"(?m)^.* INFO +({'|'.join(SERVERS)}): .*\n", "", super().log)


@pytest.fixture(scope="module")
def wicket(tmp_path_factory):
    """No entry names its recipe, so each must be found by its package."""
    program("npm")
    program("bwrap")
    servers = {}
    for name, expected in SERVERS.items():
        package = recipes()[name].tested
        servers[name] = {"pypi" if "==" in package else "npm": package, "sandbox": {"network": False}} | expected.entry
    with closing(GatewayWithOwnLog(tmp_path_factory.mktemp("gateway"))) as gateway:
        gateway.configure(servers, limits={"name_length": 64})
        # In two halves, as one command has only so long on a busy machine.
        yield gateway.lock(*list(servers)[::2]).lock(*list(servers)[1::2]).start()


def locked_tools(wicket, server):
    tools = json.loads((wicket.folder / "wicket.lock").read_text("utf-8"))["servers"][server]["tools"]
    return {tool["name"]: set(tool["inputSchema"].get("properties", ())) for tool in tools}


@pytest.mark.parametrize("server", SERVERS)
def test_every_tool_and_argument_that_a_recipe_names_exists(wicket, server):
    settings, tools = recipes()[server].settings, locked_tools(wicket, server)
    assert {*settings.classify, *settings.deny} <= tools.keys()
    assert set(settings.audit_args) <= set().union(*tools.values())
    for rule in settings.rules:
        declared = set().union(*(tools[name] for name in (tools if rule.tools == ("*",) else rule.tools)))
        selected = re.findall(r"\bargs\.(\w+)\b(?!\()", rule.when)
        listed = [name for names in re.findall(r'(\[".*?"\])\.exists', rule.when) for name in json.loads(names)]
        assert {*selected, *listed} <= declared


@pytest.mark.parametrize("server", SERVERS)
def test_each_persona_gets_the_tools_of_its_class(wicket, server):
    expected, prefix = SERVERS[server], f"{server}__"
    reader, writer, admin = (
        {name.removeprefix(prefix) for name in wicket.host(persona).tools() if name.startswith(prefix)}
        for persona in ("reader", "writer", "admin")
    )
    assert writer - reader == set(expected.write.split())
    assert admin - writer == set(expected.destructive.split())
    assert locked_tools(wicket, server).keys() - admin == set(expected.denied.split())
    assert len(reader) == expected.reads


def test_every_rule_has_a_hazard():
    rules = {(server, index) for server in SERVERS for index in range(len(recipes()[server].settings.rules))}
    assert {(hazard.server, hazard.rule) for hazard in HAZARDS} == rules


@pytest.mark.parametrize("hazard", HAZARDS, ids=lambda hazard: f"{hazard.server}-{hazard.rule}-{hazard.tool}")
def test_a_rule_refuses_its_hazard_and_passes_an_ordinary_call(wicket, hazard):
    host, tool = wicket.host(hazard.persona), f"{hazard.server}__{hazard.tool}"

    def record_of(arguments):
        earlier = len(wicket.records())
        host.request("tools/call", {"name": tool, "arguments": arguments})
        return eventually(lambda: wicket.records()[earlier:])[0]

    for change in hazard.changes:
        record = record_of(hazard.ordinary | change)
        assert record["decision"] == "deny", record
        assert record["rule"].endswith(f"recipe.{hazard.server}.rules.{hazard.rule}"), record
    # The server has no service behind it, so its own answer is usually an error.
    record = record_of(hazard.ordinary)
    assert record["decision"] == "allow", record
    assert record["outcome"] in ("ok", "tool_error", "error"), record


def test_a_reader_of_sqlite_reads_and_cannot_write(wicket):
    reader = wicket.host("reader")
    wicket.host("writer").text("sqlite__create_table", query="CREATE TABLE notes AS SELECT 'kept' AS note")
    for query in ("DELETE FROM notes", "SELECT 1; DELETE FROM notes", "WITH a AS (SELECT 1) DELETE FROM notes"):
        assert "rror" in text_of(reader.call("sqlite__read_query", query=query))
    assert "rror" in text_of(reader.call("sqlite__describe_table", table_name="notes); DELETE FROM notes; --"))
    assert "kept" in reader.text("sqlite__read_query", query="SELECT note FROM notes")
