"""Hand jobs to a scheduler's workers. Dask runs a lost worker's jobs again on another."""

import logging
import math
import secrets
import threading
import time
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from typing import Any, Generic

import cloudpickle
from distributed import Client, Future, KilledWorker
from distributed.comm.core import CommClosedError

from skillbench.errors import SkillbenchError
from skillbench.executor import Executor, Job, Result
from skillbench.integrations.dask.worker import WorkerReply, WorkerSetup, hold, leave, serve
from skillbench.storage import MB
from skillbench.text import count, duration, one_line
from skillbench.workspace.hashing import installation_sha256

log = logging.getLogger(__name__)

CONNECT_SECONDS = 10
WAIT_SECONDS = 600  # with no worker at all; a batch queue may take a while to start one
MAX_SETUP_BYTES = 1024 * MB


@dataclass(frozen=True)
class _SentJob:
    worker: str
    deliver: Callable[[Any], None]


class DaskExecutor(Generic[Job, Result]):
    """An `Executor`. Results are delivered in this thread, as they arrive.

    A worker gets a job for each of its threads, or with `alone`, just one. `limit` caps the total.
    """

    def __init__(
        self, client: Client, setup: WorkerSetup[Job, Result], alone: bool, limit: int | None
    ) -> None:
        self._client, self._alone, self._limit = client, alone, limit
        self._name = f"skillbench-{secrets.token_hex(6)}"
        self._running: dict[Future[WorkerReply], _SentJob] = {}
        self._finished = SimpleQueue[Future[WorkerReply]]()
        self._workers: dict[str, int] = {}
        self._warned, self._fetch_seconds = set[str](), CONNECT_SECONDS
        if len(data := cloudpickle.dumps(setup)) > MAX_SETUP_BYTES:
            raise SkillbenchError(
                f"The workers would need {len(data) // MB:,} MB of files, and the limit is "
                f"{MAX_SETUP_BYTES // MB:,} MB. Take fewer tasks or commits at a time."
            )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            self._setup = client.submit(hold, data, key=f"{self._name}-setup")

    def check(self) -> None:
        """Have each worker set itself up, so that one which can't is named before any job."""
        workers = self._slots()
        log.info("Checking %s.", count(len(workers), "worker"))
        for worker in workers:
            self._send(worker, None, lambda _: None)
        self.wait()

    def submit(self, job: Job, deliver: Callable[[Result], None]) -> None:
        self._send(self._free_worker(), cloudpickle.dumps(job), deliver)
        self._free_worker()

    def wait(self) -> None:
        while self._running:
            self._collect()
            if self._running:
                self._slots()  # which raises if the scheduler or every worker is gone

    def close(self) -> None:
        if self._client.status == "running":
            with suppress(Exception):  # whatever ended the run may have been the scheduler
                self._client.cancel([*self._running, self._setup])
                self._client.run(leave, self._name, on_error="ignore")

    def _free_worker(self) -> str:
        """Wait until a worker is free, and return its address."""
        while True:
            busy = Counter(sent.worker for sent in self._running.values())
            slots = self._slots()
            if len(self._running) < min(sum(slots.values()), self._limit or math.inf):
                return max(slots, key=lambda worker: slots[worker] - busy[worker])
            self._collect()

    def _send(self, worker: str, job: bytes | None, deliver: Callable[[Any], None]) -> None:
        arguments = (self._name, installation_sha256(), self._setup, job, self._alone)
        key = f"{self._name}-{secrets.token_hex(6)}"
        future = self._client.submit(
            serve, *arguments, key=key, workers=[worker], allow_other_workers=True
        )
        self._running[future] = _SentJob(worker, deliver)
        future.add_done_callback(self._finished.put)

    def _collect(self) -> None:
        """Take in one finished job, if there is one within a second."""
        try:
            future = self._finished.get(timeout=1)
        except Empty:
            return
        if not future.done():  # its worker was lost before we fetched it, so it runs again
            future.add_done_callback(self._finished.put)
            return
        try:
            reply = future.result(timeout=self._fetch_seconds)
        except TimeoutError:
            if future.done():  # the result is still there, so the link is slow
                self._fetch_seconds *= 2
            self._finished.put(future)
            return
        for warning in reply.warnings:
            if warning not in self._warned:
                self._warned.add(warning)
                log.warning("%s", warning)
        self._running.pop(future).deliver(reply.result)

    def _slots(self) -> dict[str, int]:
        """How many jobs each worker takes at once. Waits for one, if there is none."""
        deadline, has_said = time.monotonic() + WAIT_SECONDS, False
        while True:
            if self._client.status != "running":
                raise CommClosedError
            workers: dict[str, int] = self._client.nthreads()
            for lost in self._workers.keys() - workers.keys():
                log.warning("The worker at %s is gone. Another will do its work.", lost)
            self._workers = workers
            if workers:
                return dict.fromkeys(workers, 1) if self._alone else workers
            if time.monotonic() > deadline:
                raise SkillbenchError(
                    f"The scheduler has had no worker for {duration(WAIT_SECONDS)}. Start one with "
                    "`dask worker ADDRESS`."
                )
            if not has_said:
                log.warning("The scheduler has no worker. Waiting for one.")
            has_said = True
            time.sleep(0.5)


@contextmanager
def connected(
    address: str, setup: WorkerSetup[Job, Result], alone: bool, limit: int | None
) -> Iterator[Executor[Job, Result]]:
    with _quiet_dask(), _client(address) as client:
        try:
            with closing(DaskExecutor(client, setup, alone, limit)) as executor:
                executor.check()
                yield executor
        except KilledWorker as error:
            raise SkillbenchError(
                f"One job has cost {count(error.allowed_failures + 1, 'worker')}. Memory is the "
                "usual cause: start them with `--memory-limit 0`, or on larger machines."
            ) from error
        except (CancelledError, OSError) as error:
            if client.status == "running" and not isinstance(error, CommClosedError):
                raise
            raise SkillbenchError(f"The scheduler at {address} is gone. Start it again.") from error


def _client(address: str) -> Client:
    """In a thread, since Dask waits for ever on a port that is open but says nothing."""
    outcome = SimpleQueue[Client | Exception]()

    def connect() -> None:
        try:
            outcome.put(Client(address, timeout=CONNECT_SECONDS, set_as_default=False))
        except Exception as error:
            outcome.put(error)

    threading.Thread(target=connect, daemon=True).start()
    try:
        if isinstance(found := outcome.get(timeout=2 * CONNECT_SECONDS), Client):
            return found
    except Empty:
        found = TimeoutError("it says nothing")
    raise SkillbenchError(
        f"No Dask scheduler answers at {one_line(address)} ({one_line(str(found))}). Give the "
        "address that `dask scheduler` prints, such as tcp://127.0.0.1:8786."
    )


@contextmanager
def _quiet_dask() -> Iterator[None]:
    """It logs a traceback for each lost connection, which we explain ourselves."""
    logger = logging.getLogger("distributed")
    level = logger.level
    logger.setLevel(logging.CRITICAL)
    try:
        yield
    finally:
        logger.setLevel(level)
