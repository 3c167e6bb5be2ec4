"""A model's reply is unusable, or gives an answer that can be stored, charged for and sent back."""

from contextlib import suppress

from yukta.model import CallFailed, copy_json, encode_json
from yukta.nodes.ai._answers import normalize_answer, require_whole
from yukta.nodes.ai._chat import Answer, Chat, Tool, Turn
from yukta.nodes.ai._judge import _object_in
from yukta.nodes.ai._providers import ANTHROPIC, OLLAMA, OPENAI
from yukta.nodes.ai._questions import Question, verdicts

PAGES = ["ai.md"]
_PROVIDERS = (OPENAI, ANTHROPIC, OLLAMA)
_CHAT = Chat(turns=[Turn("user", "Hi")], tools=[Tool("files.read")], action_tags=True)
_QUESTIONS = [
    Question(type="choice", instructions="Which?", criteria={"a": "A", "b": "B"}),
    Question(type="yesno", instructions="Is it?"),
    Question(type="score", instructions="How much?", criteria=["low", "high"]),
]


def check(data: bytes) -> None:
    text = data.decode(errors="replace")
    # The same bytes as a whole reply, and as what the model wrote inside of one.
    for reply in (text, encode_json({"message": {"content": text}}).decode()):
        for provider in _PROVIDERS:
            try:
                answer = normalize_answer(provider.read(reply), _CHAT, "seed")
            except ValueError:
                continue
            _use(answer)


def _use(answer: Answer) -> None:
    copy_json(answer)
    assert all(0 <= (count or 0) < 2**63 for count in (answer.input_tokens, answer.output_tokens))
    assert all(a.id and (a.error or isinstance(a.arguments, dict)) for a in answer.actions)
    turn = Turn("assistant", answer.content, answer.actions)
    for provider in _PROVIDERS:
        encode_json(provider.body("model", Chat(turns=[turn]), ()))
    with suppress(CallFailed):
        require_whole(answer)
    for question in _QUESTIONS:
        with suppress(CallFailed):
            verdict = verdicts(_object_in(answer.content), {"answer": question})["answer"]
            assert 0 <= verdict.get("probability", verdict.get("score")) <= 1
