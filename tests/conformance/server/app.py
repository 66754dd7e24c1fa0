"""Puts the fixture together."""

from mcp.server.caching import CacheHint
from mcp.server.lowlevel.server import NotificationOptions, Server
from mcp.server.request_state import RequestStateBoundary, RequestStateSecurity
from mcp_types import NotificationParams

from . import audience, prompts, resources, tasks, tools
from .eras import HOLDS
from .replay import MemoryEventStore

NAME = "wicket-conformance-fixture"
LISTS = ("tools/list", "prompts/list", "resources/list", "resources/templates/list")


class FixtureServer(Server):
    def create_initialization_options(self):
        # The HTTP transport passes no options, which would leave sessions without `listChanged`.
        options = super().create_initialization_options(NotificationOptions(True, True, True))
        options.capabilities.extensions = None
        return options


def build_app(era):
    server = FixtureServer(
        NAME,
        version="1.0.0",
        instructions="A fixture for the MCP conformance suite.",
        cache_hints=dict.fromkeys(LISTS, CacheHint(ttl_ms=60_000, scope="public")),
        get_tool_input_schema=tools.input_schema,
        on_list_tools=tools.list_tools,
        on_call_tool=tools.call_tool,
        on_list_prompts=prompts.list_prompts,
        on_get_prompt=prompts.get_prompt,
        on_completion=prompts.complete,
        on_list_resources=resources.list_resources,
        on_list_resource_templates=resources.list_templates,
        on_read_resource=resources.read_resource,
        on_subscribe_resource=audience.subscribe,
        on_unsubscribe_resource=audience.unsubscribe,
        on_subscriptions_listen=audience.listen,
        on_set_logging_level=audience.set_level,
    )
    server.add_notification_handler("notifications/initialized", NotificationParams, audience.join)
    server.middleware.append(RequestStateBoundary(RequestStateSecurity.ephemeral(), default_audience=NAME))
    if era != "session":
        tasks.install(server)
    events = MemoryEventStore()
    return HOLDS[era](events.per_session(server.streamable_http_app(event_store=events, retry_interval=100)))
