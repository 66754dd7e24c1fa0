"""Tools that return each kind of content."""

from mcp_types import AudioContent, EmbeddedResource, ImageContent

from ..media import PNG, WAV
from ..resources import EMBEDDED, MIXED
from .registry import STRING, reply, takes, tool

IMAGE = ImageContent(data=PNG, mime_type="image/png")


@tool()
async def test_simple_text(call):
    """Returns text."""
    return reply("This is a simple text response for testing.")


@tool(takes("name", name=STRING))
async def greet(call, name):
    """Greets by name, never as a task."""
    return reply(f"Hello, {name}!")


@tool()
async def test_image_content(call):
    """Returns an image."""
    return reply(IMAGE)


@tool()
async def test_audio_content(call):
    """Returns a sound."""
    return reply(AudioContent(data=WAV, mime_type="audio/wav"))


@tool()
async def test_embedded_resource(call):
    """Returns an embedded resource."""
    return reply(EmbeddedResource(resource=EMBEDDED))


@tool()
async def test_multiple_content_types(call):
    """Returns text, an image and an embedded resource."""
    return reply("Multiple content types test:", IMAGE, EmbeddedResource(resource=MIXED))


@tool()
async def test_error_handling(call):
    """Returns a tool error."""
    return reply("This tool intentionally returns an error for testing", is_error=True)
