"""Tools that ask the client something: elicitation, sampling and roots."""

import json

from mcp_types import CreateMessageResult, ListRootsResult

from ..call import field, filled, form, roots, sample
from .registry import STRING, reply, takes, tool

NAME = field("What is your name?", "name")
CONFIRM = field("Please confirm", "ok", "boolean")
GREETING = sample("Generate a greeting", 50)
OPTIONS = ["option1", "option2", "option3"]


def _describe(answer):
    if isinstance(answer, ListRootsResult):
        return ", ".join(str(root.uri) for root in answer.roots)
    if isinstance(answer, CreateMessageResult):
        return getattr(answer.content, "text", f"<{answer.content.type}>")
    return f"action={answer.action}, content={json.dumps(answer.content or {})}"


def _titled(noun):
    ordinals = enumerate(("First", "Second", "Third"), 1)
    return [{"const": f"value{number}", "title": f"{ordinal} {noun}"} for number, ordinal in ordinals]


@tool(takes("prompt", prompt=STRING))
async def test_sampling(call, prompt):
    """Sends a prompt to the client's model."""
    [answer] = await call.ask(completion=sample(prompt))
    return reply(f"LLM response: {_describe(answer)}")


@tool(takes("message", message=STRING))
async def test_elicitation(call, message):
    """Asks for a user name and an email address."""
    properties = {
        "username": {**STRING, "description": "User's response"},
        "email": {**STRING, "description": "User's email address"},
    }
    [answer] = await call.ask(user=form(message, properties, list(properties)))
    return reply(f"User response: {_describe(answer)}")


@tool()
async def test_elicitation_sep1034_defaults(call):
    """Shows a form with a default for every primitive type."""
    properties = {
        "name": {**STRING, "default": "John Doe"},
        "age": {"type": "integer", "default": 30},
        "score": {"type": "number", "default": 95.5},
        "status": {**STRING, "enum": ["active", "inactive", "pending"], "default": "active"},
        "verified": {"type": "boolean", "default": True},
    }
    [answer] = await call.ask(profile=form("Review the defaults", properties))
    return reply(f"Elicitation completed: {_describe(answer)}")


@tool()
async def test_elicitation_sep1330_enums(call):
    """Shows a form with every kind of choice."""
    properties = {
        "untitledSingle": {**STRING, "enum": OPTIONS},
        "titledSingle": {**STRING, "oneOf": _titled("Option")},
        "legacyEnum": {
            **STRING,
            "enum": ["opt1", "opt2", "opt3"],
            "enumNames": ["Option One", "Option Two", "Option Three"],
        },
        "untitledMulti": {"type": "array", "items": {**STRING, "enum": OPTIONS}},
        "titledMulti": {"type": "array", "items": {"anyOf": _titled("Choice")}},
    }
    [answer] = await call.ask(choices=form("Make your choices", properties))
    return reply(f"Elicitation completed: {_describe(answer)}")


@tool()
async def test_missing_capability(call):
    """Needs sampling, and fails for a client that has not declared it."""
    [answer] = await call.ask(greeting=GREETING)
    return reply(_describe(answer))


@tool()
async def test_input_required_result_elicitation(call):
    """Asks for a name, with no request state."""
    [answer] = await call.ask(user_name=NAME)
    return reply(f"Hello, {filled(answer, 'name')}!")


@tool()
async def test_input_required_result_sampling(call):
    """Asks the client's model a question."""
    [answer] = await call.ask(capital_question=sample("What is the capital of France?"))
    return reply(_describe(answer))


@tool()
async def test_input_required_result_list_roots(call):
    """Asks for the client's roots."""
    [answer] = await call.ask(client_roots=roots())
    return reply(f"Roots: {_describe(answer)}")


@tool()
async def test_input_required_result_request_state(call):
    """Asks for confirmation, and needs its request state back."""
    [answer] = await call.ask(confirm=CONFIRM, stateful=True)
    return reply(f"state-ok: {filled(answer, 'ok')}")


@tool()
async def test_input_required_result_tampered_state(call):
    """Asks for confirmation, and refuses request state that was altered."""
    [answer] = await call.ask(confirm=CONFIRM, stateful=True)
    return reply(f"Confirmed: {filled(answer, 'ok')}")


@tool()
async def test_input_required_result_multiple_inputs(call):
    """Asks for a name, a greeting and the roots at once."""
    answers = await call.ask(user_name=NAME, greeting=GREETING, client_roots=roots(), stateful=True)
    return reply(*map(_describe, answers))


@tool()
async def test_input_required_result_multi_round(call):
    """Asks two questions, one after the other."""
    [name] = await call.ask(step1=field("Step 1: What is your name?", "name"), stateful=True)
    [color] = await call.ask(step2=field("Step 2: What is your favorite color?", "color"), stateful=True)
    return reply(f"{filled(name, 'name')} likes {filled(color, 'color')}.")


@tool()
async def test_input_required_result_capabilities(call):
    """Asks only what the client has declared that it can answer."""
    questions = {"user_name": NAME, "greeting": GREETING, "client_roots": roots()}
    answers = await call.ask(**{key: question for key, question in questions.items() if call.can_ask(question)})
    return reply(f"Answers: {len(answers)}", *map(_describe, answers))
