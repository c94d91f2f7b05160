"""Where a proxy gets its answers: a llama-server that we start, or the user's endpoint."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from skillbench.models.endpoint import Endpoint
from skillbench.models.lock import Settings
from skillbench.models.pinning import Model
from skillbench.models.serving.llama import Installation, LlamaServer, start_llama_server
from skillbench.models.serving.upstream import Upstream
from skillbench.models.serving.wire import SYSTEM_ROLES, Prompt


@dataclass(frozen=True)
class Supply:
    """A model that is ready for a proxy's requests."""

    upstream: Upstream
    server: LlamaServer | None = None  # None for an endpoint

    @property
    def death(self) -> str | None:
        """Why our server ended, if it has."""
        return self.server.exit_message if self.server else None

    def objection(self, prompt: Prompt) -> str | None:
        """Why the model would not see all of `prompt`. An endpoint's template can't be checked."""
        if self.server is None:
            return None
        if self.server.drops_system and any(part.role in SYSTEM_ROLES for part in prompt.parts):
            lost = "system message"
        elif self.server.drops_tools and prompt.tools:
            lost = "tools"
        else:
            return None
        return (
            f"The chat template of {self.upstream.model} leaves out the harness's {lost}. "
            "Choose another model, or give `skillbench pin` a --chat-template."
        )


@dataclass(frozen=True)
class LocalSource:
    """Serves a pinned model with llama-server."""

    installation: Installation
    model: Model
    free_memory: Callable[[], None]  # unloads the models that are in this process

    @property
    def settings(self) -> Settings:
        return self.model.pin.settings

    @contextmanager
    def open(self, seed: int, timeout: float = 0) -> Iterator[Supply]:
        """A new server each time: its cache would make a reply depend on what came before."""
        self.free_memory()
        with start_llama_server(self.installation, self.model, seed) as server:
            upstream = Upstream(server.link, self.model.name, self.settings, seed, timeout)
            yield Supply(upstream, server)


@dataclass(frozen=True)
class RemoteSource:
    """Serves an endpoint's model."""

    endpoint: Endpoint

    @property
    def settings(self) -> Settings:
        return self.endpoint.settings

    @contextmanager
    def open(self, seed: int, timeout: float = 0) -> Iterator[Supply]:
        yield Supply(Upstream(self.endpoint.link, self.endpoint.name, self.settings, seed, timeout))


Source = LocalSource | RemoteSource
