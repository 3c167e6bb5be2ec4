"""Stand-ins for a provider, and the replies that each provider really sends."""

import json

import trio

from tests.support.http_mock import Answer
from yukta.nodes.http import Reply

PATHS = {"openai": "/v1/chat/completions", "anthropic": "/v1/messages", "ollama": "/api/chat"}


def says(content=None, *calls, finish=None, usage=(10, 5), **message):
    """A chat completion. Each call is a tool's name and its arguments, as text or as JSON."""
    tool_calls = [
        {
            "id": f"call_{place}",
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for place, (name, arguments) in enumerate(calls, 1)
    ]
    message = {"role": "assistant", "content": content, "refusal": None, **message}
    choice = {
        "index": 0,
        "message": message | ({"tool_calls": tool_calls} if calls else {}),
        "finish_reason": finish or ("tool_calls" if calls else "stop"),
    }
    counts = usage and {"prompt_tokens": usage[0], "completion_tokens": usage[1]}
    body = {"object": "chat.completion", "model": "m-1", "choices": [choice], "usage": counts}
    return Answer(body=body)


def claude_says(*blocks, stop="end_turn", **fields):
    content = [{"type": "text", "text": b} if isinstance(b, str) else b for b in blocks]
    usage = {"input_tokens": 7, "cache_read_input_tokens": 3, "output_tokens": 5}
    message = {"type": "message", "role": "assistant", "model": "m-1", "content": content}
    return Answer(body=message | {"stop_reason": stop, "usage": usage, **fields})


def ollama_says(content, done_reason="stop", **message):
    counts = {"prompt_eval_count": 10, "eval_count": 5}
    message = {"role": "assistant", "content": content, **message}
    return Answer(body={"model": "m-1", "message": message, "done_reason": done_reason, **counts})


def complains(status, text="no", **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return Answer(status, {"error": {"message": text}}, headers)


def following(*script):
    """Answers by the number of turns that the model has had, so a repeated request is no matter."""
    return lambda request: script[
        sum(turn["role"] == "assistant" for turn in request.json["messages"])
    ]


class FakeModel:
    def __init__(self, mock):
        self.mock = mock

    def __call__(self, *answers, provider="openai", **options):
        """Script the replies, and return the options that reach them."""
        self.mock.on(PATHS[provider], *answers)
        base_url = self.mock.url("/v1" if provider == "openai" else "")
        return {"provider": provider, "baseUrl": base_url, "model": "m", **options}

    @property
    def asked(self):
        return [request.json for request in self.mock.requests]


class InProcessModel:
    def __init__(self):
        self.times = []
        self.seconds = self.in_flight = self.most_in_flight = 0

    def __call__(self, *answers, seconds=0, **options):
        self._answers, self.seconds = list(answers), seconds
        return {"provider": "openai", "baseUrl": "http://model.invalid", "model": "m", **options}

    @property
    def gaps(self):
        return [later - earlier for earlier, later in zip(self.times, self.times[1:], strict=False)]

    async def fetch(self, context, call):
        self.times.append(trio.current_time())
        answer = self._answers.pop(0) if len(self._answers) > 1 else self._answers[0]
        self.in_flight += 1
        self.most_in_flight = max(self.most_in_flight, self.in_flight)
        await trio.sleep(self.seconds)
        self.in_flight -= 1
        text = json.dumps(answer.body)
        return Reply(target="POST", status=answer.status, headers=answer.headers, text=text)
