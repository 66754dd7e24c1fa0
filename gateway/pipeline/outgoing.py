"""The last look at a result before its host gets it."""

from gateway.catalog.entries import Entry
from gateway.pipeline.context import Context
from gateway.protocol.rawjson import Object, members, value_of
from gateway.sanitising.output_schema import fit_schema
from gateway.sanitising.size_cap import cap


def finish_result(context: Context, result: Object) -> None:
    is_changed, entry = context.clean(result) > 0, context.entry
    if entry and entry.kind == "tools":
        fit_to_tool(context, entry, result, is_changed)


def fit_to_tool(context: Context, entry: Entry, result: Object, is_changed: bool) -> None:
    """Holds a clean result, or the one inside a task's state, to its tool's size cap and output schema."""
    if "result" in result and "taskId" in result and (inner := members(result["result"])):
        fit_to_tool(context, entry, inner, is_changed)
        result["result"] = inner
    if (
        entry.max_result
        and ("content" in result or "structuredContent" in result)
        and cap(result, entry.max_result, context.sanitiser.seal)
    ):
        is_changed = context.record.ending.cut = True
    if is_changed and "structuredContent" in result and value_of(result.get("isError")) is not True:
        _fit(context, entry, result)


def _fit(context: Context, entry: Entry, result: Object) -> None:
    if "outputSchema" in entry.shown:
        fit_schema(result, context.policy.check_for(entry, "outputSchema").validator.is_valid)
