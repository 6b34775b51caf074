"""A module's weights and plans on one device, and the thread that runs them."""

from __future__ import annotations

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

from numpy.typing import ArrayLike

from ...errors import OutOfMemory
from ..devices.backend import Backend
from ..devices.execution import Execution
from ..devices.registry import forked_error
from ..graph.module import Module
from ..graph.node import Node
from .lowerers import Lowerer, choose_lowerer
from .plan import Plan
from .weights import WeightStore

PLAN_CACHE_BYTES = 512 << 20

Trace = Callable[[], tuple[Sequence[Node], Sequence[Node]]]
_Result = TypeVar("_Result")


class Session:
    """All ggml work happens on one thread that the session owns.

    That orders calls from many threads, and leaves the caller free to prepare the next batch or
    take Ctrl-C. It also survives a fork: OpenMP hangs in a child on a thread that computed in the
    parent, but works on a fresh one.
    """

    _lock: threading.Lock
    _worker: ThreadPoolExecutor

    def __init__(
        self, module: Module, weights: Mapping[str, ArrayLike], execution: Execution
    ) -> None:
        self.backend = Backend(execution)
        try:
            self.lowerer = choose_lowerer(self.backend, execution)
        except BaseException:
            self.backend.free()
            raise
        self._weights = WeightStore(self.backend, module, weights)
        self._plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._owner = os.getpid()
        self._free = weakref.finalize(
            self, _free, self._plans, self._weights, self.lowerer, self.backend, self._owner
        )
        self._start_worker()
        _sessions.add(self)

    def submit(self, work: Callable[..., _Result], *arguments: Any) -> Future[_Result]:
        """Queues work for the session's thread, the only one that may touch plans."""
        if not self.backend.is_cpu and os.getpid() != self._owner:
            raise forked_error(self.backend.name)
        with self._lock:
            if self._closed:
                raise ValueError("the model is closed")
            return self._worker.submit(_exclusively, self.backend, work, *arguments)

    def plan(self, key: Hashable, trace: Trace) -> Plan:
        """The plan kept under `key`, built from `trace`'s inputs and outputs if there is none."""
        if key not in self._plans:
            build = partial(Plan, self.backend, self.lowerer, self._weights, *trace())
            try:
                self._plans[key] = build()
            except OutOfMemory:
                _drop_plans(self._plans)
                self._plans[key] = build()
        self._plans.move_to_end(key)
        while len(self._plans) > 1 and self.plan_bytes > PLAN_CACHE_BYTES:
            self._plans.popitem(last=False)[1].free()
        return self._plans[key]

    @property
    def plan_bytes(self) -> int:
        return sum(plan.size for plan in self._plans.values())

    def drop_plans(self) -> None:
        self.submit(_drop_plans, self._plans).result()

    def close(self) -> None:
        with self._lock:
            self._closed = True
        self._worker.shutdown()
        self._free()

    def _start_worker(self) -> None:
        self._closed = not self._free.alive
        self._lock = threading.Lock()
        self._worker = ThreadPoolExecutor(1, thread_name_prefix="auricle")

    def _after_fork(self) -> None:
        # The parent's thread may have been midway through a plan, so none can be trusted.
        self._plans.clear()
        self._start_worker()


def _exclusively(backend: Backend, work: Callable[..., _Result], *arguments: Any) -> _Result:
    with backend.exclusive():
        return work(*arguments)


def _drop_plans(plans: OrderedDict[Hashable, Plan]) -> None:
    while plans:
        plans.popitem()[1].free()


def _free(
    plans: OrderedDict[Hashable, Plan],
    weights: WeightStore,
    lowerer: Lowerer,
    backend: Backend,
    owner: int,
) -> None:
    # A forked child's handles to another device are its parent's.
    if backend.is_cpu or os.getpid() == owner:
        with backend.exclusive():
            _drop_plans(plans)
            weights.free()
            lowerer.free()
            backend.free()


def _restart_sessions() -> None:
    for session in _sessions:
        session._after_fork()


_sessions: weakref.WeakSet[Session] = weakref.WeakSet()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restart_sessions)
