"""The sections of the server's settings that also apply on its workers."""

import attrs
import msgspec

from yukta.model import JsonObject
from yukta.settings import Settings

# Placing a node must not be a way around the server's guards. But which programs run on a machine,
# and which of its variables are read, is for that machine alone to say.
_SHARED = ("var", "spel", "http", "script", "llm", "mcp_client", "session_memory")


def shared_settings(settings: Settings) -> JsonObject:
    return {name: msgspec.to_builtins(getattr(settings, name)) for name in _SHARED}


def with_shared_settings(own: Settings, from_server: JsonObject) -> Settings:
    """A worker's settings, with the server's value for each shared one that it has not changed."""
    default, given = shared_settings(Settings()), shared_settings(own)
    changes = {}
    for name in _SHARED:
        changed = {
            key: value for key, value in given[name].items() if value != default[name].get(key)
        }
        section = attrs.fields_dict(Settings)[name].type
        changes[name] = msgspec.convert(from_server.get(name, {}) | changed, section)
    return attrs.evolve(own, **changes)
