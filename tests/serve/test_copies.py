import asyncio
import json

import pytest

from sics.images.loading import data_url
from sics.serve.inputs import RequestImageLoader
from tests.helpers import textured
from tests.serve.gateways import Exchange, gateway, gateway_config


def chat(*messages, stream=False):
    def showing(seeds):
        parts = [{"type": "image_url", "image_url": {"url": data_url(textured(s))}} for s in seeds]
        return {"role": "user", "content": parts}

    async def ask():
        body = {"messages": list(map(showing, messages)), "stream": stream}
        return await Exchange(gateway()[0], "/v1/chat/completions").send(body).response()

    return asyncio.run(ask())


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([[0, 1, 0]], (1, True)),
        ([[0, 1], [2, 0]], (0, False)),
        ([[0]], (None, None)),
        ([[0], [0]], (1, True)),
    ],
)
def test_a_completion_has_the_copy_score_of_the_last_messages_images(messages, expected):
    response = chat(*messages)
    body = json.loads(response.text)
    assert (body.get("copy_score"), body.get("is_copy")) == expected
    assert body["choices"] and int(response.headers["content-length"]) == len(response.text)


def test_a_stream_has_it_in_its_first_chunk():
    assert json.loads(chat([0, 0], stream=True).text.removeprefix("data: "))["is_copy"]


def test_the_engine_gets_the_checked_images_and_not_the_clients():
    sent = [data_url(textured(seed)) for seed in range(2)]
    messages = [{"content": [{"type": "image_url", "image_url": url}]} for url in sent]
    RequestImageLoader(gateway_config()).rewrite(messages)
    urls = [message["content"][0]["image_url"]["url"] for message in messages]
    assert urls == [data_url(textured(seed), compress=False) for seed in range(2)]
