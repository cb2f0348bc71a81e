"""The `document` service: one text, such as a policy, which a cue can change midway."""

from collections.abc import Iterable

from aiohttp import web

from ambit_replay.formats.digests import digest_of
from ambit_replay.formats.document import Document
from ambit_replay.services.base import SimulatedService


class Text(Document):
    text: str


class ServedDocument(SimulatedService[Text]):
    """The service that serves one text."""

    settings_model = Text
    operations = ("read",)
    actions = {"set": Text}

    def routes(self) -> Iterable[web.AbstractRouteDef]:
        return [web.get("/", self._read)]

    async def act(self, action: str, data: Text) -> None:
        self.settings = data

    async def _read(self, _request: web.Request) -> web.Response:
        async with self.handling("read") as entry:
            text = self.settings.text
            entry["digest"] = digest_of(text.encode())
        return web.Response(text=text, headers={"Cache-Control": "no-store"})
