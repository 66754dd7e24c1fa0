"""The operations that act: blocks and approvals."""

from typing import Any, Literal

import msgspec

from gateway.config.problems import SetupError
from gateway.config.units import parse_duration
from gateway.dashboard.operations import Nothing, Operation
from gateway.pipeline.controls import Controls
from gateway.pipeline.pipeline import Pipeline
from gateway.ports import Caller


class Target(msgspec.Struct, forbid_unknown_fields=True):
    kind: Literal["caller", "server", "tool"]
    name: str
    reason: str | None = None


class Which(msgspec.Struct, forbid_unknown_fields=True):
    all: bool = False


class Verdict(msgspec.Struct, forbid_unknown_fields=True):
    id: str
    note: str | None = None


class Approval(Verdict, forbid_unknown_fields=True):
    duration: str | None = msgspec.field(default=None, name="for")


class ControlApi:
    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self.controls = Controls(
            pipeline.decisions.database, pipeline.recorder.journal, lambda: pipeline.in_force.policy
        )

    def operations(self) -> list[Operation]:
        return [
            Operation("GET", "/api/blocks", ("auditor", "approver"), "What is blocked", self.blocks),
            Operation("POST", "/api/blocks", ("approver",), "Block a caller, server or tool", self.block, Target),
            Operation("DELETE", "/api/blocks/{kind}/{name:path}", ("approver",), "Unblock it", self.unblock, Target),
            Operation(
                "GET",
                "/api/approvals",
                ("auditor", "approver"),
                "Waiting calls, or all recent ones",
                self.approvals,
                Which,
            ),
            Operation(
                "POST",
                "/api/approvals/{id}/approve",
                ("approver",),
                "Approve one call, or with `for`, grant its tool for a time",
                self.approve,
                Approval,
            ),
            Operation(
                "POST", "/api/approvals/{id}/deny", ("approver",), "Deny a call, or end its grant", self.deny, Verdict
            ),
            Operation("GET", "/api/grants", ("auditor", "approver"), "Grants in force", self.grants),
        ]

    async def blocks(self, _: Caller, __: Nothing) -> Any:
        return await self.controls.blocks()

    async def grants(self, _: Caller, __: Nothing) -> Any:
        return await self.controls.grants()

    async def approvals(self, _: Caller, which: Which) -> Any:
        requests = await self.controls.approvals(waiting_only=not which.all)
        return [{**request, "arguments": msgspec.Raw(request["arguments"])} for request in requests]

    async def block(self, caller: Caller, target: Target) -> Any:
        return await self._in_effect(await self.controls.block(target.kind, target.name, caller.name, target.reason))

    async def unblock(self, caller: Caller, target: Target) -> Any:
        return await self._in_effect(await self.controls.unblock(target.kind, target.name, caller.name))

    async def approve(self, caller: Caller, approval: Approval) -> Any:
        try:
            grant = parse_duration(approval.duration) if approval.duration else None
        except ValueError as error:
            raise SetupError(f"{error}.") from None
        return await self._in_effect(await self.controls.approve(approval.id, caller.name, approval.note, grant))

    async def deny(self, caller: Caller, verdict: Verdict) -> Any:
        return await self._in_effect(await self.controls.deny(verdict.id, caller.name, verdict.note))

    async def _in_effect(self, done: Any) -> Any:
        await self._pipeline.decisions.refresh()
        return done
