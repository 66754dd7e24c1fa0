"""A server on the official SDK, which speaks both eras. Each start adds its process id to FOLDER/starts.

Usage: both_eras.py FOLDER stdio|http|sessionless
"""

import os
import socket
import sys
from pathlib import Path

import uvicorn
from mcp.server.mcpserver import Context, MCPServer
from mcp.types import InputRequiredResult, SamplingMessage, TextContent, ToolAnnotations
from pydantic import BaseModel

server = MCPServer("both", version="1.0.0", log_level="CRITICAL")
read = server.tool(annotations=ToolAnnotations(read_only_hint=True), structured_output=False)


class Person(BaseModel):
    """What `ask` asks for."""

    name: str


@read
async def ask(ctx: Context) -> str:
    return (await ctx.elicit("Who?", Person)).data.name


@read
async def sample(ctx: Context) -> str:
    message = SamplingMessage(role="user", content=TextContent(type="text", text="Hello"))
    return (await ctx.session.create_message([message], max_tokens=5)).content.text


@read
async def era(ctx: Context) -> str:
    return ctx.request_context.protocol_version


@read
async def confirm(ctx: Context) -> str | InputRequiredResult:
    if ctx.input_responses:
        return ctx.input_responses["who"].content["name"]
    params = {"message": "Who?", "requestedSchema": Person.model_json_schema()}
    return InputRequiredResult(input_requests={"who": {"method": "elicitation/create", "params": params}})


@server.tool(structured_output=False)
async def write(ctx: Context) -> str | InputRequiredResult:
    with Path(sys.argv[1], "writes").open("a") as writes:
        print(ctx.request_context.protocol_version, file=writes)
    return await confirm(ctx)


with Path(sys.argv[1], "starts").open("a") as starts:
    print(os.getpid(), file=starts)
if sys.argv[2] == "stdio":
    server.run()
else:
    listener = socket.create_server(("127.0.0.1", 0))
    print(listener.getsockname()[1], flush=True)
    app = server.streamable_http_app(stateless_http=sys.argv[2] == "sessionless")
    uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
