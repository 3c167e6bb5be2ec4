"""Options that several AI nodes share."""

import attrs

from yukta.expressions import Text
from yukta.model import Message
from yukta.plugin import Context, option

from .._common import FailureMode, check_routing, routed_port, routed_ports
from ..http import check_url
from ._credentials import credential
from ._model import Model
from ._providers import Provider, endpoint

IN_FLIGHT = 256


@attrs.define(kw_only=True, slots=False)
class Routing:
    failure_mode: FailureMode = option(
        "ERROR",
        doc="After the last retry, `CONTINUE` emits a message for a failed call too, and says so "
        "in its metadata",
    )
    route_by_status: bool = option(False, doc="With `CONTINUE`: emit on `success` or `failure`")

    def check_routing(self) -> None:
        check_routing("routeByStatus", self.route_by_status, self.failure_mode)

    def ports(self) -> tuple[str, ...]:
        return routed_ports(self.route_by_status)

    def port(self, success: bool) -> str:
        return routed_port(self.route_by_status, success)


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
