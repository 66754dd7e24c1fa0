"""Keeps the events of session-era streams, so that a client can resume with Last-Event-ID."""

from contextvars import ContextVar

from mcp.server.streamable_http import EventMessage, EventStore
from starlette.datastructures import Headers

SESSION_HEADER = "mcp-session-id"


class MemoryEventStore(EventStore):
    def __init__(self):
        self._sessions = {}
        self._events = ContextVar("events")

    def per_session(self, app):
        """Give each session its own events: the SDK names a stream by its request id alone, which sessions share."""

        async def scoped(scope, receive, send):
            if scope["type"] != "http":
                await app(scope, receive, send)
                return
            events = self._sessions.get(Headers(scope=scope).get(SESSION_HEADER), [])
            # A session's tasks inherit this from the request that opens it.
            self._events.set(events)

            async def note_session(message):
                if session := Headers(raw=message.get("headers", [])).get(SESSION_HEADER):
                    self._sessions.setdefault(session, events)
                await send(message)

            await app(scope, receive, note_session)

        return scoped

    async def store_event(self, stream_id, message):
        events = self._events.get()
        events.append((stream_id, message))
        return str(len(events) - 1)

    async def replay_events_after(self, last_event_id, send_callback):
        events = self._events.get()
        if not last_event_id.isdecimal() or int(last_event_id) >= len(events):
            return None
        position = int(last_event_id)
        resumed, _ = events[position]
        # The list may grow while an event is being sent.
        while (position := position + 1) < len(events):
            stream_id, message = events[position]
            if stream_id == resumed and message is not None:
                await send_callback(EventMessage(message, str(position)))
        return resumed
