"""Run a harness once, in the sandbox, with our proxy as its only model."""

import re
import shlex
from dataclasses import dataclass

from skillbench.agents.external.adapter import filled
from skillbench.agents.external.briefing import Briefing
from skillbench.agents.external.output import Account
from skillbench.agents.external.program import Program
from skillbench.agents.external.watch import Visit, Watch
from skillbench.agents.workdir import Workdir
from skillbench.config import Access
from skillbench.models import link
from skillbench.models.serving.proxy import Proxy
from skillbench.models.serving.sources import Supply
from skillbench.models.serving.wire import Exchange
from skillbench.storage import write_bytes
from skillbench.tasks.trace import Setback
from skillbench.text import clip, one_line, printable
from skillbench.workspace.process import KEPT_BYTES, Finished
from skillbench.workspace.runners.base import plain_file
from skillbench.workspace.sandbox import Scratch

CUSTOM_NAME = "benched"  # whatever its own, which the harness might have taken
SETTLE_SECONDS = 2  # a harness may end on the last event of a stream, before we have closed it


@dataclass(frozen=True)
class Outing:
    """All that we know of how it went."""

    visits: list[Visit]
    end: Visit
    stopped_by: Setback | None  # if we stopped it
    finished: Finished
    account: Account
    last_words: str
    log: str

    @property
    def exchanges(self) -> list[Exchange]:
        return [visit.exchange for visit in self.visits]


def launch(
    program: Program,
    briefing: Briefing,
    workdir: Workdir,
    access: Access,
    supply: Supply,
    watch: Watch,
) -> Outing:
    adapter, scratch = briefing.adapter, workdir.scratch
    # The proxy puts the true name back, so this one need only be safe in any file.
    model = re.sub(r"[^\w.:/@+-]", "-", supply.upstream.model, flags=re.ASCII)
    with Proxy() as proxy, proxy.serving(supply.upstream, watch, {"id": model, "object": "model"}):
        values = _values(briefing, scratch, proxy) | {"model": model}
        _furnish(program, briefing, scratch, values)
        env = {name: filled(text, values) for name, text in adapter.env.items()}
        # An edit can keep a file's size and second, and old bytecode would then run.
        env |= {"PYTHONDONTWRITEBYTECODE": "1"}
        script = _script(program, briefing, scratch, values)
        access = access.model_copy(update={"ports": [*access.ports, proxy.port]})
        finished = workdir.testbed.run(
            script, scratch, access, env, read=program.read, until=watch.stopped
        )
        if finished.limit is None:
            watch.settle(SETTLE_SECONDS)
        elif supply.server is None:  # only an answer tells a slow endpoint from a dead one
            watch.settle((link.RETRIES + 2) * max(link.REQUEST_SECONDS, access.timeout))
        end = watch.close()

    out, err, own = (
        plain_file(scratch.host / "io" / name).decode(errors="replace")
        for name in ("stdout", "stderr", adapter.output.file)
    )
    account = adapter.output.read(own)
    said = account.error or (finished.output.strip() or err.strip() or out)[-300:]
    log = printable(clip(out, 2 * KEPT_BYTES) + clip(err, KEPT_BYTES))
    return Outing(watch.visits, end, watch.setback, finished, account, one_line(said, 300), log)


def _values(briefing: Briefing, scratch: Scratch, proxy: Proxy) -> dict[str, str]:
    settings = proxy.upstream.settings
    return {name: str(scratch.inside / name) for name in ("home", "tree", "io")} | {
        "url": f"{proxy.origin}/v1",
        "origin": proxy.origin,
        "context": str(settings.context),
        "max_tokens": str(settings.context - settings.prompt_room),
        "prompt_tokens": str(settings.prompt_room),
        "prompt": briefing.prompt,
        "prompt_file": str(scratch.inside / "support/prompt.md"),
        "agent": CUSTOM_NAME,
    }


def _furnish(
    program: Program, briefing: Briefing, scratch: Scratch, values: dict[str, str]
) -> None:
    write_bytes(scratch.host / "support/prompt.md", briefing.prompt.encode())
    files = {path: filled(text, values) for path, text in briefing.adapter.files.items()}
    for path, text in (files | briefing.custom_file(CUSTOM_NAME)).items():
        write_bytes(scratch.host / "home" / filled(path, values), text.encode())
    (scratch.host / "support/helpers").mkdir()
    for name, target in program.helpers.items():
        (scratch.host / "support/helpers" / name).symlink_to(target)


def _script(program: Program, briefing: Briefing, scratch: Scratch, values: dict[str, str]) -> str:
    adapter, slot = briefing.adapter, briefing.custom and briefing.adapter.custom_agent
    words = [*adapter.arguments, *(slot.arguments if slot else []), *adapter.extra_arguments]
    command = shlex.join([*program.argv, *(filled(word, values) for word in words)])
    here = shlex.quote(str(scratch.inside))
    is_told = {"prompt", "prompt_file"} & adapter.blanks
    source = "/dev/null" if is_told else f"{here}/support/prompt.md"
    return (
        f"PATH=$PATH:{here}/support/helpers\n"
        f"exec {command} <{source} >{here}/io/stdout 2>{here}/io/stderr"
    )
