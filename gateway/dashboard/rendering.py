"""Templates into responses. Every value is escaped, and what is invisible in it is spelled out."""

from typing import Any
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup
from starlette.responses import HTMLResponse

from gateway import __version__
from gateway.audit.groups import GROUPS, group_of
from gateway.audit.times import shown_time
from gateway.protocol.rawjson import indented_lines
from gateway.protocol.text import printable

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; "
    "connect-src 'self'; form-action 'self'; frame-ancestors 'none'; base-uri 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def render(template: str, status: int = 200, /, **values: Any) -> HTMLResponse:
    return HTMLResponse(_templates.get_template(f"{template}.html").render(values), status, HEADERS)


def _shown(value: Any) -> Any:
    if isinstance(value, str) and not isinstance(value, Markup):
        return printable(value)
    return "" if value is None else value


def _link(path: str, base: dict[str, Any] | None = None, /, **changes: Any) -> str:
    query = urlencode({name: value for name, value in ((base or {}) | changes).items() if value})
    return f"/ui{path}?{query}" if query else f"/ui{path}"


def _duration(ms: float | None) -> str:
    if ms is None:
        return ""
    return (
        f"{ms / 1000:,.3g} s" if 999.5 <= ms < 999_500 else f"{ms:.3g} ms" if ms < 1000 else f"{ms / 60_000:,.0f} min"
    )


def _compact(number: float) -> str:
    size, letter = next(
        ((size, letter) for size, letter in ((1e9, "B"), (1e6, "M"), (1e3, "k")) if number >= size), (1, "")
    )
    return f"{number / size:.4g}{letter}"


def _moment(time: str | float | None) -> str:
    return shown_time(time) if isinstance(time, int | float) else (time or "")[:19].replace("T", " ")


_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("gateway.dashboard"),
    autoescape=True,
    finalize=_shown,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.globals.update(link=_link, GROUPS=GROUPS, group_of=group_of, version=__version__)
_templates.filters.update(
    duration=_duration,
    compact=_compact,
    moment=_moment,
    number=lambda count: f"{count or 0:,}",
    segment=lambda name: quote(str(name), safe=""),
    words=lambda name: str(name or "").replace("_", " "),
    json_lines=indented_lines,
)
