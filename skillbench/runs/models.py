"""The models of one run: those that its agents use, and its judge."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from skillbench.errors import SkillbenchError
from skillbench.models.address import Address
from skillbench.models.chat import Chat
from skillbench.models.lock import Settings
from skillbench.models.pinning import Model, checked_models
from skillbench.models.probe import probe
from skillbench.oracles.written.judge import ENDPOINT_MAX_TOKENS, SETTINGS, Judge

if TYPE_CHECKING:
    from skillbench.models.endpoint import Endpoint
    from skillbench.models.engine import Engine
    from skillbench.models.providers import Provider


@dataclass(frozen=True, eq=False)
class RunModel:
    """A pinned model or an endpoint, as a run uses it."""

    name: str
    reference: str  # what `--model` takes to get it again
    chat: Chat
    count: Callable[[str], int]  # a text's tokens
    pin_sha256: str  # an endpoint's covers only its name and our settings
    engine: str
    backend: str
    pinned: Model | None = None
    is_hosted: bool = False  # by a service, which answers several requests at once

    @property
    def build(self) -> str | None:
        return self.pinned.build if self.pinned else None

    def columns(self) -> dict[str, str]:
        settings = self.chat.settings
        return {
            "model": self.name,
            "model_sha256": self.pinned.pin.sha256 if self.pinned else "",
            "pin_sha256": self.pin_sha256,
            "pinned": "true" if self.pinned else "false",
            "engine": self.engine,
            "backend": self.backend,
            "temperature": f"{settings.temperature:g}",
            "context": str(settings.context),
            "max_tokens": str(settings.max_tokens),
            "thinking_tokens": str(settings.thinking_cap),
        }


class Models(ExitStack):
    """Each loads its weights when it is first called, and all are closed when the block ends."""

    def __init__(self, root: Path) -> None:
        super().__init__()
        self._root = root
        self._engines: list[Engine] = []
        self._endpoints: list[Endpoint] = []

    @property
    def pinned(self) -> list[Model]:
        return [engine.model for engine in self._engines]

    def load(self, names: Sequence[str], settings: Mapping[str, object]) -> list[RunModel]:
        """With no names, it gives the lock's default. `settings` override each pin."""
        addresses = {name: Address.parse(name) for name in names}
        local = [name for name, address in addresses.items() if address is None]
        pinned = checked_models(local, settings, self._root) if local or not names else []
        found = [self._open(model) for model in pinned]
        endpoints = [self._connect(address, settings) for address in addresses.values() if address]
        for endpoint in endpoints:
            endpoint.server.require_context(endpoint.settings.context)
        found += {model.reference: model for model in map(_of_endpoint, endpoints)}.values()
        # An endpoint that shares its name with another model goes by its address too.
        uses = Counter(model.name for model in found)
        return [
            model if model.pinned or uses[model.name] == 1 else replace(model, name=model.reference)
            for model in found
        ]

    def served(self, model: RunModel) -> tuple[RunModel, "Provider"]:
        """`model` as an outside harness reaches it. A pinned one then runs in llama-server."""
        from skillbench.models.endpoint import Endpoint
        from skillbench.models.providers import LlamaInstallation, LocalProvider, RemoteProvider

        if model.pinned is None:
            assert isinstance(model.chat, Endpoint)
            endpoint = model.chat.for_harness()
            return replace(_of_endpoint(endpoint), name=model.name), RemoteProvider(endpoint)
        server = LlamaInstallation.find(model.pinned)
        pin = model.pinned.pin.model_copy(update={"engine": server.engine})
        served = replace(
            model, pin_sha256=pin.pin_sha256, engine=pin.engine, backend=server.backend
        )
        return served, LocalProvider(server, model.pinned, self._unload)

    def judge(self, name: str | None) -> Judge:
        """By default it is the lock's model, so that every arm has the same."""
        if name and (address := Address.parse(name)):
            return self._endpoint_judge(self._connect(address, SETTINGS))
        (model,) = self.load([name] if name else [], SETTINGS)
        pinned = model.pinned
        assert pinned is not None

        @cache
        def with_context(context: int) -> Chat:
            (larger,) = checked_models([model.name], SETTINGS | {"context": context}, self._root)
            return self._open(larger).chat

        def enlarged(needed: int) -> Chat:
            most = probe(pinned.path, pinned.pin.sha256).trained_context
            return with_context(_context_for(needed, most, model.name))

        return Judge(model.reference, model.pin_sha256, model.chat, model.build, enlarged)

    def _endpoint_judge(self, endpoint: "Endpoint") -> Judge:
        """Its room is no part of its hash, since more of it changes no verdict that fitted."""
        model, most = _of_endpoint(endpoint), endpoint.most_context
        context = min(endpoint.settings.context, most)
        endpoint.server.require_context(context)
        usual = {"context": context, "max_tokens": min(ENDPOINT_MAX_TOKENS, context // 4)}
        chat = endpoint.with_settings(usual)

        def enlarged(needed: int) -> Chat:
            return chat.with_settings({"context": _context_for(needed, most, model.name)})

        return Judge(model.reference, model.pin_sha256, chat, None, enlarged)

    def cancel(self) -> None:
        """Make the threads that wait for an endpoint raise `KeyboardInterrupt`."""
        for endpoint in self._endpoints:
            endpoint.client.cancel()

    def _unload(self) -> None:
        for engine in self._engines:
            engine.unload()

    def _open(self, model: Model) -> RunModel:
        from skillbench.models.engine import Engine  # safe, now that a probe has loaded it

        engine = Engine(model, self._engines)
        self.callback(engine.close)

        def count(text: str) -> int:
            return len(engine.vocabulary.encode(text))

        return RunModel(
            name=model.name,
            reference=model.name,
            chat=engine,
            count=count,
            pin_sha256=model.pin.pin_sha256,
            engine=model.pin.engine,
            backend=model.backend,
            pinned=model,
        )

    def _connect(self, address: Address, changes: Mapping[str, object]) -> "Endpoint":
        from skillbench.models.endpoint import Endpoint  # whose client is slow to import

        endpoint = Endpoint(address, Settings.parse(changes, f"Settings for {address.url}"))
        self.callback(endpoint.close)
        for other in self._endpoints:  # a judge and an agent on one model are under one rate limit
            is_same = (other.name, other.client.address.url) == (endpoint.name, address.url)
            if is_same and not other.client.is_cancelled:
                endpoint.client.pace = other.client.pace
        self._endpoints.append(endpoint)
        return endpoint


def _of_endpoint(endpoint: "Endpoint") -> RunModel:
    address = endpoint.client.address
    return RunModel(
        name=endpoint.name,
        reference=f"{endpoint.name}@{address.url}",
        chat=endpoint,
        count=endpoint.count,
        pin_sha256=endpoint.sha256,
        engine=endpoint.server.engine,
        backend=address.host,
        is_hosted=address.is_hosted,
    )


def _context_for(needed: int, most: int, judge: str) -> int:
    """A power of two, so that the model is seldom loaded again."""
    if needed > most:
        raise SkillbenchError(
            f"The work needs a context of {needed:,} tokens, and {judge} has {most:,}. "
            "Choose a --judge with more."
        )
    return min(1 << (needed - 1).bit_length(), most)
