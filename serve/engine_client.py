"""The gateway's calls to the engine behind it, which is an ASGI app in the same process."""

import asyncio
import json
from dataclasses import dataclass, replace

from PIL import Image
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from sics.chat.openai_protocol import read_completion, request_body
from sics.chat.prompts import fewest_references
from sics.chat.types import ChatRequest, Completion
from sics.images.loading import data_url
from sics.judges.conversation import advance, converse
from sics.records import Verdict
from sics.rubric import Prompting
from sics.scoring.runner import JudgeInput

from .config import GatewayConfig
from .errors import ApiError

CHAT_PATH = "/v1/chat/completions"


async def _wait_forever() -> Message:
    return await asyncio.Future()


def _encode(body: object) -> bytes:
    return json.dumps(body).encode()


@dataclass(frozen=True)
class EngineClient:
    app: ASGIApp
    scope: Scope
    """The scope of the client's request that these calls serve."""
    hang_up: Receive = _wait_forever
    """Returns when that client disconnects, which makes the engine cancel its work."""

    async def post(self, path: str, content: bytes, send: Send) -> None:
        length = b"%d" % len(content)
        headers = [(b"content-type", b"application/json"), (b"content-length", length)]
        route = {"method": "POST", "path": path, "raw_path": path.encode(), "query_string": b""}
        unsent: list[Message] = [{"type": "http.request", "body": content}]

        async def receive() -> Message:
            return unsent.pop() if unsent else await self.hang_up()

        await self.app({**self.scope, **route, "headers": headers}, receive, send)

    async def judge(
        self, model: str, prompting: Prompting, pair: JudgeInput, explain: bool = False
    ) -> Verdict:
        conversation = converse(prompting, pair, explain)
        urls = await asyncio.to_thread(lambda: [data_url(i, compress=False) for i in pair.images])
        step: ChatRequest | Verdict = next(conversation)
        while isinstance(step, ChatRequest):
            step = advance(conversation, await self.complete(step, model, urls))
        return step.model_copy(update={"judge": model})

    async def complete(self, request: ChatRequest, model: str, urls: list[str]) -> Completion:
        sent: list[Message] = []

        async def collect(message: Message) -> None:
            sent.append(message)

        body = request_body(request, model, urls)
        await self.post(CHAT_PATH, await asyncio.to_thread(_encode, body), collect)
        content = b"".join(message.get("body", b"") for message in sent)
        if (status := sent[0]["status"]) != 200:
            raise ApiError(status, json.loads(content)["error"]["message"])
        return read_completion(content)


async def check_adapters(inner: EngineClient, offer: GatewayConfig) -> None:
    """Raise an error if an adapter gives exactly the same output as its base model."""
    picture = Image.radial_gradient("L").convert("RGB").resize((56, 56))
    for model in offer.models:
        if model.has_adapter and offer.terms.check_adapters:
            images = [picture] * (fewest_references(model.prompting.rubric) + 1)
            request = next(converse(model.prompting, JudgeInput(images, "a circle"), explain=False))
            request = replace(request, max_tokens=1, top_logprobs=5)
            urls = [data_url(picture)] * len(images)
            tuned = await inner.complete(request, model.name, urls)
            if tuned.tokens == (await inner.complete(request, offer.base_name, urls)).tokens:
                raise ApiError(
                    500,
                    f"the adapter of {model.name} changes nothing: it answers exactly as its base "
                    "model does. Train it for more steps, or add --skip-adapter-check.",
                )
