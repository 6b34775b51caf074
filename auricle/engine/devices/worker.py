"""A thread that does work in the order given."""

from __future__ import annotations

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeVar

from ...errors import OutOfMemory

_Result = TypeVar("_Result")


class Worker:
    """Unlike the library's executors, it still takes work after the main thread has ended."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Any] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="auricle", daemon=True)
        self._has_ended = threading.Event()
        try:
            self._thread.start()
        except RuntimeError as error:
            raise OutOfMemory(f"out of memory, or of threads: {error}") from None

    def submit(self, work: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        future: Future[_Result] = Future()
        self._queue.put((future, work, arguments))
        return future

    def stop(self) -> None:
        """Lets it end after the work that it has. A finaliser may call this."""
        self._queue.put(None)

    def join(self) -> None:
        # Thread.join would take the thread for ended, once Ctrl-C had cut a wait short.
        if self._thread is not threading.current_thread():
            self._has_ended.wait()

    def _serve(self) -> None:
        # Each task is let go before the next is awaited, or it would keep its owner alive.
        while _run(self._queue.get()):
            pass
        self._has_ended.set()


def _run(task: Any) -> bool:
    if task is None:
        return False
    future, work, arguments = task
    if future.set_running_or_notify_cancel():
        try:
            future.set_result(work(*arguments))
        except BaseException as error:
            future.set_exception(error)
    return True


def side_by_side(work: Callable[[Any], _Result], items: list[Any]) -> list[_Result]:
    """`work` of each item, each on a thread of its own."""
    futures = []
    for item in items:
        worker = Worker()
        futures.append(worker.submit(work, item))
        worker.stop()
    return [future.result() for future in futures]
