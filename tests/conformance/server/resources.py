"""The fixture's resources and its one template."""

import json

import mcp_types as types
from mcp import UriTemplate
from mcp.shared.exceptions import MCPError

from .eras import is_stateless
from .media import PNG

SESSION_NOT_FOUND = -32002
TEMPLATE = "test://template/{id}/data"
WATCHED = "test://watched-resource"

CONTENTS = {}
LISTED = {}


def put(uri, text, mime_type="text/plain"):
    CONTENTS[uri] = types.TextResourceContents(uri=uri, mime_type=mime_type, text=text)
    return CONTENTS[uri]


def publish(contents, description):
    CONTENTS[contents.uri] = contents
    name = contents.uri.removeprefix("test://")
    LISTED[contents.uri] = types.Resource(
        uri=contents.uri, name=name, description=description, mime_type=contents.mime_type
    )


publish(put("test://static-text", "This is the content of the static text resource."), "Fixed text.")
publish(types.BlobResourceContents(uri="test://static-binary", mime_type="image/png", blob=PNG), "A fixed image.")
publish(put(WATCHED, "Revision 0"), "Text that test_trigger_resource_update changes.")

# Tools embed these. They can be read back, but are not listed.
EMBEDDED = put("test://embedded-resource", "This is an embedded resource content.")
MIXED = put("test://mixed-content-resource", '{"test":"data","value":123}', "application/json")


async def list_resources(ctx, params):
    return types.ListResourcesResult(resources=list(LISTED.values()))


async def list_templates(ctx, params):
    template = types.ResourceTemplate(
        uri_template=TEMPLATE, name="template", description="Data for any id.", mime_type="application/json"
    )
    return types.ListResourceTemplatesResult(resource_templates=[template])


async def read_resource(ctx, params):
    uri = params.uri
    if uri in CONTENTS:
        return types.ReadResourceResult(contents=[CONTENTS[uri]])
    if found := UriTemplate.parse(TEMPLATE).match(uri):
        data = {"id": found["id"], "templateTest": True, "data": f"Data for ID: {found['id']}"}
        contents = types.TextResourceContents(uri=uri, mime_type="application/json", text=json.dumps(data))
        return types.ReadResourceResult(contents=[contents])
    raise MCPError(types.INVALID_PARAMS if is_stateless(ctx) else SESSION_NOT_FOUND, "Resource not found", {"uri": uri})
