"""URLs in which an id stays one segment, whatever it holds."""

from urllib.parse import quote, urlencode


def url(*segments: str, **query: object) -> str:
    """Query values that are `None` are left out."""
    given = urlencode({key: value for key, value in query.items() if value is not None})
    path = "".join(f"/{quote(segment, safe='')}" for segment in segments) or "/"
    return f"{path}?{given}" if given else path


def session_url(session_id: str) -> str:
    """Without its slash, the session `new` would be the page that makes one."""
    return url("sessions", session_id) + ("/" if session_id == "new" else "")


def workflow_url(session_id: str, workflow_id: str, *rest: str, **query: object) -> str:
    return url("sessions", session_id, "workflow", workflow_id, *rest, **query)
