"""The worker's end of the pipe: it reads jobs, and does each on a thread of its own."""

import os
import sys
import threading
import traceback
from concurrent.futures import CancelledError

from src_models.errors import EvsegError, cause_of
from src_models.support.progress import outcome

_NICENESS = 5


def serve() -> None:
    """Runs until the client closes the pipe, which it also does by crashing."""
    if hasattr(os, "nice"):
        os.nice(_NICENESS)  # The window comes first. On Windows the client sets the priority.
    # Whatever libraries print must not get into the replies.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())
    # Not sys.stdin: on Windows, loading a library can hang while that is being read.
    requests = os.fdopen(os.dup(sys.stdin.fileno()), "rb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())

    from napari_evseg.worker.messages import Controls, Failed, Job, decode, encode
    from napari_evseg.worker.services import Services

    services, replying = Services(), threading.Lock()
    controls: dict[int, Controls] = {}
    cancelled: set[int] = set()

    def reply(number: int, message: object) -> None:
        with replying:
            replies.write(encode(number, message))
            replies.flush()

    def answer(number: int, job: Job[object]) -> None:
        def report(event: object) -> None:
            if number in cancelled:
                raise CancelledError
            reply(number, event)

        ending: object = None
        try:
            ending = outcome(services.do(job, lambda: controls[number].view), report)
        except CancelledError:
            pass
        except EvsegError as failure:
            ending = Failed(str(failure))
        except Exception as failure:
            traceback.print_exc()
            ending = Failed(f"The model's process failed ({cause_of(failure)}). Try again.")
        reply(number, ending)

    threads: list[threading.Thread] = []
    for number, message in map(decode, requests):
        controls[number] = message if isinstance(message, Controls) else Controls()
        if controls[number].cancel:
            cancelled.add(number)
        if isinstance(message, Job):
            threads = [*filter(threading.Thread.is_alive, threads)]
            threads.append(threading.Thread(target=answer, args=(number, message)))
            threads[-1].start()
    cancelled.update(controls)
    # Libraries refuse new work once the main thread has ended, and a checkpoint is new work.
    for thread in threads:
        thread.join()
