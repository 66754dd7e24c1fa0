"""The SDK's Skills extension over a folder, which is read again for every request.

Any `extra.json` beside the folder has more `skills` to list as they are, and `files` to serve by their URIs.
"""

import json
import sys
from pathlib import Path

from mcp.extensions.skills.catalog import SkillCatalog
from mcp.extensions.skills.server import Skills
from mcp.server.mcpserver import MCPServer
from mcp_types import EmbeddedResource, TextResourceContents, ToolAnnotations

FOLDER = Path(sys.argv[1])


def extra(key, default):
    path = FOLDER.parent / "extra.json"
    return json.loads(path.read_text()).get(key, default) if path.exists() else default


async def catalog(_):
    return SkillCatalog(FOLDER)


async def with_extras(ctx, call_next):
    uri, files = (ctx.params or {}).get("uri"), extra("files", {})
    if ctx.method == "resources/read" and uri in files:
        return {"contents": [{"uri": uri, "text": files[uri]}], "resultType": "complete"}
    result = await call_next(ctx)
    if ctx.method == "skills/list":
        result["skills"] += extra("skills", [])
    elif ctx.method == "resources/list":
        result["resources"] += [{"uri": uri, "name": "extra"} for uri in files]
    return result


server = MCPServer("library", version="1.0.0", extensions=[Skills(get_catalog=catalog)], middleware=[with_extras])


@server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)
def embed(uri: str, text: str):
    return EmbeddedResource(type="resource", resource=TextResourceContents(uri=uri, text=text))


server.run()
