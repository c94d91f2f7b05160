"""`serve`: the pinned model on a loopback port, for any harness."""

import json
import logging
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO

from skillbench.config import SERVE_PORT
from skillbench.errors import SkillbenchError, explained
from skillbench.models.apis import Exchange
from skillbench.models.chat import EngineError
from skillbench.models.client import RequestError
from skillbench.models.providers import ModelServer
from skillbench.models.proxy import Proxy
from skillbench.runs.models import Models
from skillbench.runs.options import model_settings
from skillbench.runs.trial import derive_seed
from skillbench.text import StrPath, one_line

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Serving:
    """What `serve` yields: where to reach the model, and its name."""

    url: str  # ends in `/v1`
    model: str
    _server: ModelServer = field(repr=False)

    def wait(self) -> None:
        """Block until interrupted. Raises `SkillbenchError` if the model's server ends first."""
        while (message := self._server.exit_message) is None:
            time.sleep(0.2)
        raise SkillbenchError(message)


@contextmanager
def serve(
    model: StrPath | None = None,
    *,
    port: int = SERVE_PORT,
    log: StrPath | None = None,
    seed: int | None = None,
    root: StrPath = ".",
    **settings: float | bool | str | None,
) -> Iterator[Serving]:
    """Serve `model` until the block ends. Port 0 takes any that is free.

    `log` is a file that gets a line of JSON for each request. `settings` override the pin.
    """
    changes = model_settings(settings, "serve")
    if not 0 <= port <= 65535:
        raise SkillbenchError(f"There is no port {port}. Choose one from 0 to 65535.")
    with ExitStack() as stack:
        with explained():
            proxy = stack.enter_context(Proxy(port))
            file = stack.enter_context(Path(log).open("ab", buffering=0)) if log else None
            models = stack.enter_context(Models(Path(root)))
            (loaded,) = models.load([str(model)] if model else [], changes)
            served, provider = models.served(loaded)
            try:
                server = stack.enter_context(provider.open(derive_seed(seed or 0, "", 0, 0)))
            except EngineError as error:
                raise SkillbenchError(f"{error}.") from error
        card = {"id": served.name, "object": "model", "skillbench": served.columns()}
        stack.enter_context(proxy.serving(server.upstream, _RequestLog(server, file), card))
        context = f"{server.upstream.settings.context:,}"
        logger.info("Serving %s, with a context of %s tokens.", served.name, context)
        yield Serving(f"{proxy.origin}/v1", served.name, server)


@dataclass(frozen=True)
class _RequestLog:
    """The proxy's `Listener`. It reports each request on stderr, and as a line of `file`."""

    server: ModelServer
    file: BinaryIO | None

    def opened(self, exchange: Exchange) -> None:
        if objection := self.server.why_unsuited(exchange.prompt):
            logger.warning("%s", objection)
            raise RequestError(400, objection)

    def closed(self, exchange: Exchange) -> None:
        answer, first_byte = exchange.answer, exchange.first_byte_seconds
        tools = [one_line(use.name) for use in answer.uses.values()]
        if exchange.ending == "answered":
            logger.info(
                "%s tokens in and %s out, in %.1f s%s",
                answer.prompt_tokens or "?",
                answer.output_tokens or "?",
                exchange.seconds,
                f", calling {', '.join(tools)}" if tools else "",
            )
        else:
            logger.warning("%s", exchange.detail or "The harness hung up before the answer ended.")
        entry = {
            "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
            "ending": exchange.ending,
            "stop": answer.stop,
            "prompt_tokens": answer.prompt_tokens,
            "output_tokens": answer.output_tokens,
            "seconds": round(exchange.seconds, 3),
            "first_byte_seconds": None if first_byte is None else round(first_byte, 3),
            "tools": tools,
            "detail": exchange.detail,
        }
        if self.file:
            self.file.write(f"{json.dumps(entry)}\n".encode())
