"""The fixture's prompts, and completion of their arguments."""

import inspect

import mcp_types as types
from mcp.shared.exceptions import MCPError

from .call import Call, field, filled
from .media import PNG

SUGGESTIONS = {"arg1": ["paris", "park", "party", "test", "testing"], "id": ["123", "124", "200"]}

PROMPTS = {}


def prompt(handler, description=None):
    """Offer `handler(call, **arguments)` under its own name, described by its docstring."""
    names = list(inspect.signature(handler).parameters)[1:]
    definition = types.Prompt(
        name=handler.__name__,
        description=description or handler.__doc__,
        arguments=[types.PromptArgument(name=name, required=True) for name in names],
    )
    PROMPTS[definition.name] = definition, handler
    return handler


def _from_user(*blocks):
    contents = [types.TextContent(text=block) if isinstance(block, str) else block for block in blocks]
    return types.GetPromptResult(messages=[types.PromptMessage(role="user", content=content) for content in contents])


@prompt
async def test_simple_prompt(call):
    """Fixed text."""
    return _from_user("This is a simple prompt for testing.")


@prompt
async def test_prompt_with_arguments(call, arg1, arg2):
    """Quotes its two arguments."""
    return _from_user(f"Prompt with arguments: arg1='{arg1}', arg2='{arg2}'")


@prompt
async def test_prompt_with_embedded_resource(call, resourceUri):
    """Embeds a resource under the given URI."""
    text = "Embedded resource content for testing."
    resource = types.TextResourceContents(uri=resourceUri, mime_type="text/plain", text=text)
    return _from_user(types.EmbeddedResource(resource=resource), "Please process the embedded resource above.")


@prompt
async def test_prompt_with_image(call):
    """Holds an image."""
    return _from_user(types.ImageContent(data=PNG, mime_type="image/png"), "Please analyze the image above.")


@prompt
async def test_input_required_result_prompt(call):
    """Asks the user for its context."""
    [answer] = await call.ask(user_context=field("What context should the prompt use?", "context"))
    return _from_user(f"Use this context: {filled(answer, 'context')}")


@prompt
async def test_changing_prompt(call):
    """A prompt that test_trigger_prompt_change redefines."""
    return _from_user("This prompt's description changes.")


async def list_prompts(ctx, params):
    return types.ListPromptsResult(prompts=[definition for definition, _ in PROMPTS.values()])


async def get_prompt(ctx, params):
    if params.name not in PROMPTS:
        raise MCPError(types.INVALID_PARAMS, f"Unknown prompt: {params.name}")
    definition, handler = PROMPTS[params.name]
    try:
        arguments = {argument.name: (params.arguments or {})[argument.name] for argument in definition.arguments}
    except KeyError as missing:
        raise MCPError(types.INVALID_PARAMS, f"Missing argument: {missing}") from None
    return await Call(ctx, params).run(handler, arguments)


async def complete(ctx, params):
    values = [value for value in SUGGESTIONS.get(params.argument.name, []) if value.startswith(params.argument.value)]
    return types.CompleteResult(completion=types.Completion(values=values, total=len(values), has_more=False))
