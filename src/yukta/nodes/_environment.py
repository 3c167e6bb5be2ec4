"""The variables that a child process inherits. Any other may be one of the server's credentials."""

import os
from contextlib import suppress

from yukta.expressions import Text
from yukta.model import BadInput
from yukta.plugin import Context

_BASIC = ("PATH", "HOME", "USER", "LOGNAME", "HOSTNAME", "SHELL", "LANG", "TZ", "TMPDIR")
_LIBRARIES = ("LD_LIBRARY_PATH", "SSL_CERT_FILE", "SSL_CERT_DIR")


def basic_environment() -> dict[str, str]:
    """What a program needs in order to start, and to know whose machine it is on."""
    names = (*_BASIC, *_LIBRARIES, *(name for name in os.environ if name.startswith("LC_")))
    return {name: os.environ[name] for name in names if name in os.environ}


def inherited_environment(context: Context) -> dict[str, str]:
    """The basics, and whatever the workflow could have read as `${env.NAME}`."""
    inherited = basic_environment()
    for name in os.environ:
        if name.startswith("YUKTA_VAR_") or name in context.settings.variables.allowed:
            with suppress(BadInput, ValueError):
                inherited[name] = Text(f"${{env.{name}}}").fill_text(None, context)
    return inherited
