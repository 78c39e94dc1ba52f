"""The worker's end of the pipe: a JSON message a line, and a thread for each request."""

import json
import os
import sys
import threading
import traceback
from contextlib import closing
from typing import Any

from src_models.errors import EvsegError, cause_of

_NICENESS = 5


def serve() -> None:
    """Runs until the client closes the pipe, which it also does by crashing."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)  # The window comes first. On Windows the client sets the priority.
    # Whatever libraries print must not get into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w", encoding="ascii")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Not sys.stdin: on Windows, loading a library can hang while that is being read.
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    from napari_evseg.worker.services import Controls, Services

    services, replying = Services(), threading.Lock()
    running: dict[int, Controls] = {}

    def reply(number: int, **content: Any) -> None:
        with replying:
            print(json.dumps({"id": number, **content}), file=replies, flush=True)

    def answer(number: int, name: str, arguments: dict[str, Any]) -> None:
        controls, error = running[number], None
        try:
            with closing(getattr(services, name)(controls, **arguments)) as events:
                for event in events:
                    if controls.get("cancel"):
                        break
                    reply(number, event=event)
        except EvsegError as failure:
            error = str(failure)
        except Exception as failure:
            traceback.print_exc()
            error = f"The model's process failed ({cause_of(failure)}). Try again."
        del running[number]
        reply(number, end=True, error=error)

    threads: list[threading.Thread] = []
    for line in requests:
        message = json.loads(line)
        number = message["id"]
        if "name" in message:
            running[number] = message["controls"]
            task = number, message["name"], message["arguments"]
            threads = [*filter(threading.Thread.is_alive, threads)]
            threads.append(threading.Thread(target=answer, args=task))
            threads[-1].start()
        else:
            running.get(number, {}).update(message["controls"])
    for controls in list(running.values()):
        controls["cancel"] = True
    # Libraries refuse new work once the main thread has ended, and a checkpoint is new work.
    for thread in threads:
        thread.join()
