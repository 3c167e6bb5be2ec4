"""JSON Schemas that a model's answers and arguments must fit."""

from itertools import islice

from yukta.model import Json, JsonObject, extend_path
from yukta.plugin import OptionError

_MOST_PROBLEMS = 5


class Schema:
    """Compiled when the workflow is. It fetches nothing, and its patterns take linear time."""

    def __init__(self, source: JsonObject, option: str) -> None:
        import jsonschema_rs

        self.source = source
        try:
            self._validator = jsonschema_rs.validator_for(
                source, offline=True, pattern_options=jsonschema_rs.RegexOptions()
            )
        except (ValueError, jsonschema_rs.ReferencingError) as error:
            reason = str(error).partition("\n")[0]
            raise OptionError(option, f"is not a usable JSON Schema: {reason}") from None

    def violations(self, value: Json) -> str:
        """What is wrong with the value, each with its place; empty if it fits."""
        errors = islice(self._validator.iter_errors(value), _MOST_PROBLEMS)
        return "; ".join(f"{extend_path('$', *e.instance_path)}: {e.message}" for e in errors)
