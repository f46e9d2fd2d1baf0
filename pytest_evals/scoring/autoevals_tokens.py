"""Count the tokens of an autoevals judge, whose Score does not report them."""

from collections.abc import Awaitable, Callable
from copy import copy
from typing import Any

from pytest_evals.agents.recording import record_judgement
from pytest_evals.agents.shapes import field
from pytest_evals.agents.usage import read_usage


class _Replacing:
    """An object with some attributes replaced. The user's own client is never changed."""

    def __init__(self, original: object, **replaced: object) -> None:
        vars(self).update(replaced, _original=original)

    def __getattr__(self, name: str) -> object:
        return getattr(self._original, name)


class TokenCounter:
    """Gives a judge a client that counts each reply towards the case that is being scored."""

    def __init__(self, judge: Any, is_async: bool) -> None:
        self._judge = judge
        self._is_async = is_async
        # The last client and its counting twin. autoevals caches embeddings by the client's id.
        self._clients: tuple[object, object] | None = None

    def counting_judge(self) -> Any:
        """A copy of the judge. The client is found anew each time, as `init` may change it."""
        from autoevals.oai import _client_var  # type: ignore[import-untyped]

        given = self._judge.client or _client_var.get(None)
        clients = self._clients
        if given is None or clients is None or clients[0] is not given:
            # Two threads may both get here. Each then uses the whole pair that it made.
            self._clients = clients = (given, self._counting_client())
        judge = copy(self._judge)
        judge.client = clients[1]
        return judge

    def _counting_client(self) -> object:
        from autoevals.oai import LLMClient, prepare_openai

        options = self._judge.extra_args
        client = prepare_openai(
            self._judge.client, self._is_async, options.get("api_key"), options.get("base_url")
        )
        if getattr(client.complete, "__module__", None) != LLMClient.__module__:
            client = copy(client)
            client.complete = _counted(client.complete)
            return client
        # Its own `complete` drops the usage of the Responses API, so count one level below it.
        chat, responses = client.openai.chat, client.openai.responses
        completions = _Replacing(chat.completions, create=_counted(chat.completions.create))
        sdk_client: Any = _Replacing(
            client.openai,
            chat=_Replacing(chat, completions=completions),
            responses=_Replacing(responses, create=_counted(responses.create)),
        )
        # Given any function of its own, LLMClient does not wrap the SDK's client a second time.
        counting = LLMClient(sdk_client, embed=client.embed, is_async=self._is_async)
        counting.embed, counting.moderation = client.embed, client.moderation
        return counting


def _counted(create: Callable[..., object]) -> Callable[..., object]:
    async def count_when_done(pending: Awaitable[object]) -> object:
        return _count(await pending)

    def call(**request: object) -> object:
        response = create(**request)
        return count_when_done(response) if isinstance(response, Awaitable) else _count(response)

    return call


def _count(response: object) -> object:
    record_judgement(read_usage(field(response, "usage")))
    return response
