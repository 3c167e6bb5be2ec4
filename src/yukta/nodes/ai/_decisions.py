"""CLASSIFY, GATE, SCORE, ASK, ANOMALY and DEDUPE: a model's verdict, put in the metadata."""

from functools import partial

import attrs

from yukta.model import DEFAULT_PORT, ERROR_PORT, Json, JsonObject, Message, as_text, extend_path
from yukta.plugin import Context, OptionError, Output, option, processor

from ._judge import Judge
from ._options import IN_FLIGHT
from ._questions import Question

_REMEMBERED_CHARACTERS = 500
_UNCERTAIN = "uncertain"
_NEW = "new"

_decision = partial(processor, effect="none", idle_timeout=Judge.idle_timeout, careful=True)


def _into(default: str) -> Json:
    return option(default, doc="The metadata key for the verdict")


def _probability(default: float, doc: str) -> Json:
    return option(default, at_least=0, at_most=1, doc=doc)


@attrs.define(kw_only=True, slots=False)
class ClassifyOptions(Judge):
    labels: dict[str, str] = option(at_least=2, doc="Each label, with what it stands for")
    question: str = option("Which label fits best?", doc="What the model is asked")
    min_probability: float = _probability(0.6, "Below this, the verdict is `uncertain`")
    route_by_label: bool = option(False, doc="Emit on the label's port, or on `uncertain`")
    into: str = _into("classification")

    def __attrs_post_init__(self) -> None:
        super().__attrs_post_init__()
        for port in (_UNCERTAIN, ERROR_PORT):
            if self.route_by_label and port in self.labels:
                raise OptionError(extend_path("labels", port), "is a port with another meaning")

    def ports(self) -> tuple[str, ...]:
        return (*self.labels, _UNCERTAIN) if self.route_by_label else (DEFAULT_PORT,)


@_decision("CLASSIFY", options=ClassifyOptions, concurrency=IN_FLIGHT, ports=ClassifyOptions.ports)
async def classify(message: Message, options: ClassifyOptions, context: Context) -> Output:
    """Picks a label: `choice`, `label`, `probability`, `probabilities` and `uncertain`."""
    question = Question(type="choice", instructions=options.question, criteria=options.labels)
    verdict = await options.ask_one(question, message, context)
    label, uncertain = verdict["choice"], verdict["probability"] < options.min_probability
    port = (_UNCERTAIN if uncertain else label) if options.route_by_label else DEFAULT_PORT
    return options.output(verdict | {"label": label, "uncertain": uncertain}, port)


@attrs.define(kw_only=True, slots=False)
class GateOptions(Judge):
    question: str = option(doc="A question with the answer yes or no")
    threshold: float = _probability(0.5, "The probability of yes at which a message passes")
    into: str = _into("gate")


@_decision("GATE", options=GateOptions, concurrency=IN_FLIGHT, ports=("pass", "reject"))
async def gate(message: Message, options: GateOptions, context: Context) -> Output:
    """Sends a message to `pass` or `reject`, with the `probability` of yes and `passed`."""
    question = Question(type="yesno", instructions=options.question)
    verdict = await options.ask_one(question, message, context)
    passed = verdict["probability"] >= options.threshold
    return options.output(verdict | {"passed": passed}, "pass" if passed else "reject")


@attrs.define(kw_only=True, slots=False)
class ScoreOptions(Judge):
    question: str = option(doc="What to rate")
    levels: list[str] = option(at_least=2, at_most=26, doc="The scale, from its lowest level")
    threshold: float | None = option(None, doc="Emit on `high` from this score, and else on `low`")
    into: str = _into("score")

    def ports(self) -> tuple[str, ...]:
        return (DEFAULT_PORT,) if self.threshold is None else ("high", "low")


@_decision("SCORE", options=ScoreOptions, concurrency=IN_FLIGHT, ports=ScoreOptions.ports)
async def score(message: Message, options: ScoreOptions, context: Context) -> Output:
    """Rates a message: a `score` counted from 0, and the name of the nearest `level`."""
    question = Question(type="score", instructions=options.question, criteria=options.levels)
    rating = (await options.ask_one(question, message, context))["score"]
    verdict = {"score": rating, "level": options.levels[int(rating + 0.5)]}
    if options.threshold is None:
        return options.output(verdict)
    return options.output(verdict, "high" if rating >= options.threshold else "low")


@attrs.define(kw_only=True, slots=False)
class AskOptions(Judge):
    questions: dict[str, Question] = option(at_least=1, at_most=64, doc="The questions, by name")


@_decision("ASK", options=AskOptions, concurrency=IN_FLIGHT)
async def ask(message: Message, options: AskOptions, context: Context) -> Output:
    """Puts several questions to the model in one call, and keeps each answer under its name."""
    return options.output(await options.ask(options.questions, message, context))


@attrs.define(kw_only=True, slots=False)
class AnomalyOptions(Judge):
    question: str = option(
        "Does the new item stand out from the recent ones?", doc="What the model is asked"
    )
    window: int = option(20, at_least=1, doc="Recent messages that the model is shown")
    min_history: int = option(5, at_least=0, doc="Messages that pass as normal at the start")
    threshold: float = _probability(0.5, "The probability at which a message is anomalous")
    into: str = _into("anomaly")


@_decision("ANOMALY", options=AnomalyOptions, ports=("anomalous", "normal"))
async def anomaly(message: Message, options: AnomalyOptions, context: Context) -> Output:
    """Compares a message with the run's recent ones: `probability`, and `warmup` at the start."""
    item, seen = options.state_of(message, context), context.state.get("seen", 0)
    recent = context.state.get("recent", [])
    verdict: JsonObject = {"probability": 0.0, "warmup": seen < options.min_history}
    if not verdict["warmup"]:
        question = Question(type="yesno", instructions=options.question)
        state = as_text({"recent": recent, "new": item})
        verdict |= await options.ask_one(question, message, context, state)
    recent = [*recent, item[:_REMEMBERED_CHARACTERS]][-options.window :]
    context.state.update(seen=seen + 1, recent=recent)
    is_odd = not verdict["warmup"] and verdict["probability"] >= options.threshold
    return options.output(verdict, "anomalous" if is_odd else "normal")


@attrs.define(kw_only=True, slots=False)
class DedupeOptions(Judge):
    window: int = option(10, at_least=1, doc="Unique messages that a new one is compared with")
    min_probability: float = _probability(0.6, "Below this, a message counts as unique")
    into: str = _into("dedupe")


@_decision("DEDUPE", options=DedupeOptions, ports=("unique", "duplicate"))
async def dedupe(message: Message, options: DedupeOptions, context: Context) -> Output:
    """Finds messages that say what a recent one said: `duplicate`, `duplicateOf`, `probability`."""
    item, recent = options.state_of(message, context), context.state.get("recent", [])
    if earlier := {f"item{place}": each for place, each in enumerate(recent, 1)}:
        criteria = {name: each["text"] for name, each in earlier.items()}
        question = Question(
            type="choice",
            instructions="Which earlier item, if any, is about the very same thing as this one?",
            criteria=criteria | {_NEW: "None of them"},
        )
        verdict = await options.ask_one(question, message, context, item)
        original, probability = earlier.get(verdict["choice"]), verdict["probability"]
        if original and probability >= options.min_probability:
            found = {"duplicate": True, "duplicateOf": original["id"], "probability": probability}
            return options.output(found, "duplicate")
    remembered = {"id": message.id, "text": item[:_REMEMBERED_CHARACTERS]}
    context.state["recent"] = [*recent, remembered][-options.window :]
    return options.output({"duplicate": False}, "unique")
