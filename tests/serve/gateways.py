"""The real gateway and embedded app in this process, before a model that the test controls."""

import asyncio
import json
from types import SimpleNamespace

from sics.chat.protocol import Completion
from sics.records import Verdict
from sics.rubric import Prompting, load_rubric
from sics.serve.config import GatewayConfig, Limits, ServedModel
from sics.serve.embedded.app import build_app
from sics.serve.embedded.scheduler import ScoreRequest


class HeldScheduler:
    """Answers at once. While `holding`, it puts each job in `held` instead."""

    def __init__(self):
        self.holding, self.held = False, asyncio.Queue()

    def submit(self, job):
        (self.held.put_nowait if self.holding else self.answer)(job)

    def answer(self, job):
        is_pair = isinstance(job.request, ScoreRequest)
        job.report(Verdict(score=3) if is_pair else Completion("3", finish_reason="stop"))

    def drop(self, job):
        pass


def gateway_config(limits=None):
    prompting = Prompting(rubric=load_rubric())
    model = ServedModel(
        name="judge", prompting=prompting, identity="", has_adapter=False, kind="lite"
    )
    return GatewayConfig(
        models=[model], base_name="judge", base_folder=None, limits=limits or Limits()
    )


def gateway(key=None, limits=None):
    scheduler = HeldScheduler()
    return build_app(scheduler, gateway_config(limits), key), scheduler


class Exchange:
    """A request in progress. It has no Content-Length, as if its body were chunked."""

    def __init__(self, app, path="/v1/score", method="POST", **headers):
        headers = [(k.replace("_", "-").encode(), v.encode()) for k, v in headers.items()]
        scope = {"type": "http", "method": method, "path": path, "query_string": b""}
        self._incoming, self._sent = asyncio.Queue(), asyncio.Queue()
        self._task = asyncio.create_task(
            app(scope | {"headers": headers}, self._receive, self._sent.put)
        )

    async def _receive(self):
        message = await self._incoming.get()
        self._incoming.task_done()
        return message

    def send(self, body, more=False):
        content = json.dumps(body).encode() if isinstance(body, dict) else body
        self._incoming.put_nowait({"type": "http.request", "body": content, "more_body": more})
        return self

    def hang_up(self):
        self._incoming.put_nowait({"type": "http.disconnect"})
        return self

    async def received(self):
        await self._incoming.join()

    async def response(self):
        await asyncio.wait_for(self._task, 120)
        start, body = self._sent.get_nowait(), self._sent.get_nowait()
        headers = {name.decode(): value.decode() for name, value in start["headers"]}
        return SimpleNamespace(status=start["status"], headers=headers, text=body["body"].decode())
