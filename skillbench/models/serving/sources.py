"""Where a proxy gets its answers: a llama-server of our own, or the user's endpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from skillbench.models.endpoint import Endpoint
from skillbench.models.lock import Settings
from skillbench.models.pinning import Model
from skillbench.models.serving.llama import Installation, Server, running
from skillbench.models.serving.upstream import Upstream
from skillbench.models.serving.wire import SYSTEM, Prompt


@dataclass(frozen=True)
class Supply:
    upstream: Upstream
    server: Server | None = None  # if it is ours

    @property
    def death(self) -> str | None:
        return self.server.death if self.server else None

    def objection(self, prompt: Prompt) -> str | None:
        """Why the model would not see all of `prompt`. An endpoint's template can't be checked."""
        needs = {
            "tools": bool(prompt.tools),
            "system message": any(part.role in SYSTEM for part in prompt.parts),
        }
        for lost in filter(needs.get, self.server.drops if self.server else []):
            return (
                f"The chat template of {self.upstream.model} leaves out the harness's {lost}. "
                "Choose another model, or give `skillbench pin` a --chat-template."
            )
        return None


@dataclass(frozen=True)
class LocalSource:
    installation: Installation
    model: Model
    make_room: Callable[[], None]  # in memory

    @property
    def settings(self) -> Settings:
        return self.model.pin.settings

    @contextmanager
    def open(self, seed: int, timeout: float = 0) -> Iterator[Supply]:
        """A new server each time: its cache would make a reply depend on what came before."""
        self.make_room()
        with running(self.installation, self.model, seed) as server:
            upstream = Upstream(server.link, self.model.name, self.settings, seed, timeout)
            yield Supply(upstream, server)


@dataclass(frozen=True)
class RemoteSource:
    endpoint: Endpoint

    @property
    def settings(self) -> Settings:
        return self.endpoint.settings

    @contextmanager
    def open(self, seed: int, timeout: float = 0) -> Iterator[Supply]:
        yield Supply(Upstream(self.endpoint.link, self.endpoint.name, self.settings, seed, timeout))


Source = LocalSource | RemoteSource
