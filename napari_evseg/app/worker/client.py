"""Starting the worker process, and asking things of it."""

import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Generic

import platformdirs

from napari_evseg.app.worker.messages import PREFIX, Answer, Controls, Event, Job, decode, encode
from src_models.errors import EvsegError, writing

_WINDOWS_FLAGS = ("BELOW_NORMAL_PRIORITY_CLASS", "CREATE_NO_WINDOW")
_LOG_BYTES = 2**20


def _shorten(log: Path) -> None:
    """Cut the start off a long log. The rest stays, since it tells why the last process ended."""
    with suppress(OSError):
        if log.stat().st_size > 2 * _LOG_BYTES:
            log.write_bytes(log.read_bytes()[-_LOG_BYTES:])


class _Connection:
    """One run of the worker process, with an inbox for each of its jobs."""

    def __init__(self, name: str) -> None:
        self.log = platformdirs.user_log_path("napari-evseg", appauthor=False) / f"{name}.log"
        with writing(self.log):
            self.log.parent.mkdir(parents=True, exist_ok=True)
            _shorten(self.log)
            with self.log.open("ab") as log:
                log.write(f"Started {datetime.now():%Y-%m-%d %H:%M:%S}\n".encode())
                log.flush()
                # -P keeps the user's own modules, such as a training.py, off the path.
                self.process = subprocess.Popen(
                    [sys.executable, "-P", "-m", "napari_evseg.app.worker"],
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    stderr=log,
                    creationflags=sum(getattr(subprocess, flag, 0) for flag in _WINDOWS_FLAGS),
                )
        self.inboxes: dict[int, SimpleQueue[Any]] = {}
        self.has_ended = False
        self._sending = threading.Lock()
        threading.Thread(target=self._listen, daemon=True).start()

    def send(self, job_number: int, message: object) -> None:
        assert self.process.stdin
        # The listener reports a process that has ended.
        with self._sending, suppress(OSError, ValueError):
            self.process.stdin.write(encode(job_number, message))
            self.process.stdin.flush()

    def close(self) -> None:
        assert self.process.stdin
        with self._sending, suppress(OSError):
            self.process.stdin.close()

    def ending(self) -> EvsegError:
        return EvsegError(
            "The model's process ended unexpectedly, perhaps for lack of memory. "
            f"Finished work is kept, so try again. Its log is {self.log}."
        )

    def _listen(self) -> None:
        assert self.process.stdout
        with suppress(OSError, ValueError), self.process:
            for line in self.process.stdout:
                if line.startswith(PREFIX):
                    number, message = decode(line)
                    self.inboxes[number].put(message)
        self.has_ended = True
        for inbox in list(self.inboxes.values()):
            inbox.put(self.ending())


class Request(Generic[Answer]):
    """A job that the worker has been given."""

    def __init__(self, connection: _Connection, number: int) -> None:
        self._connection, self._number = connection, number
        self._inbox = connection.inboxes[number] = SimpleQueue()
        if connection.has_ended:
            self._inbox.put(connection.ending())

    def steer(self, controls: Controls) -> None:
        self._connection.send(self._number, controls)

    def cancel(self) -> None:
        self.steer(Controls(cancel=True))

    def follow(self, report: Callable[[Event], object] = lambda _: None) -> Answer | None:
        """Wait for the answer, which is None after `cancel`. It belongs on a background thread."""
        while isinstance(message := self._inbox.get(), Event):
            report(message)
        del self._connection.inboxes[self._number]
        if isinstance(message, EvsegError):
            raise message
        return message


class Worker:
    """A worker process. It starts with the first request, and again if it has ended."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._connection: _Connection | None = None
        self._numbers = count()
        self._starting = threading.Lock()

    @property
    def pid(self) -> int | None:
        return self._connection.process.pid if self._connection else None

    def request(self, job: Job[Answer]) -> Request[Answer]:
        with self._starting:
            if self._connection is None or self._connection.has_ended:
                self._connection = _Connection(self._name)
            connection, number = self._connection, next(self._numbers)
        request = Request[Answer](connection, number)
        connection.send(number, job)
        return request

    def close(self) -> None:
        """Have the process cancel its requests and end."""
        if self._connection:
            self._connection.close()


WORKER = Worker("worker")
"""The one worker of the program, so that all its windows share one copy of the model."""
