"""Options that several AI nodes share."""

from collections.abc import Callable

import attrs

from yukta.expressions import Text
from yukta.model import DEFAULT_PORT, BadInput, Json, JsonObject, Message
from yukta.plugin import Context, OptionError, option

from .._common import FailureMode
from ._credentials import check_url, credential
from ._model import Model
from ._providers import Provider, endpoint

IN_FLIGHT = 256


@attrs.define(kw_only=True, slots=False)
class Routing:
    failure_mode: FailureMode = option(
        "ERROR", doc="`CONTINUE` emits a message for a failed call too, and says so in its metadata"
    )
    route_by_status: bool = option(False, doc="With `CONTINUE`: emit on `success` or `failure`")

    def check_routing(self) -> None:
        if self.route_by_status and self.failure_mode != "CONTINUE":
            raise OptionError("routeByStatus", "needs failureMode CONTINUE")

    def ports(self) -> list[str]:
        return list(dict.fromkeys(map(self.port, (True, False))))

    def port(self, success: bool) -> str:
        return ("success" if success else "failure") if self.route_by_status else DEFAULT_PORT


@attrs.define(kw_only=True, slots=False)
class ModelOptions:
    model: Text = option(doc="The model's name")
    base_url: Text | None = option(None, doc="By default, the provider's own address")
    api_key: Text | None = option(None, secret=True, doc="Best written as `decrypted:<name>`")
    timeout: float = option(30, above=0, doc="Seconds for each request")

    def check_address(self) -> None:
        if self.base_url:
            check_url("baseUrl", self.base_url)

    def address(self, default: str, path: str, message: Message, context: Context) -> str:
        base_url = self.base_url.fill_url(message, context) if self.base_url else default
        return endpoint(base_url, path)

    def reach(self, provider: Provider, message: Message, context: Context) -> Model:
        return Model(
            provider=provider,
            name=self.model.fill_text(message, context),
            url=self.address(provider.default_base_url, provider.path, message, context),
            key=credential(self.api_key, message, context),
            timeout=self.timeout,
        )


def as_object(payload: Json) -> JsonObject:
    return payload if isinstance(payload, dict) else {"input": payload}


def checked(key: str, check: Callable[..., object], *arguments: object) -> None:
    """Refuse now, as an option, what would fail on every message."""
    try:
        check(*arguments)
    except BadInput as error:
        raise OptionError(key, str(error)) from error
