"""What was worked out from a result's files, kept while it is current."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar
from weakref import WeakValueDictionary

T = TypeVar("T")


class Memo:
    """Holds the latest value of each topic. Threads that want the same value make it once."""

    def __init__(self) -> None:
        self._latest: dict[str, tuple[object, Any]] = {}
        self._locks: dict[str, threading.Lock] = {}

    def get(self, topic: str, key: object, make: Callable[[], T]) -> T:
        """The value that was made for this key, or else a new one, which replaces the last."""
        with self._locks.setdefault(topic, threading.Lock()):
            latest = self._latest.get(topic)
            if latest is None or latest[0] != key:
                latest = self._latest[topic] = key, make()
            return latest[1]

    def clear(self) -> None:
        self._latest = {}


_memos_in_use: WeakValueDictionary[Path, Memo] = WeakValueDictionary()


def memo_of(result: Path) -> Memo:
    """All who have a result open share one memo, so that its writer repeats no reader's work."""
    return _memos_in_use.setdefault(result, Memo())
