"""A graph that is built and allocated once, then run many times."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack
from functools import cached_property
from itertools import starmap
from typing import Any, NamedTuple

import ggml
import numpy as np

from ...aliases import Floats
from ...errors import DeviceError
from ..devices.backend import Backend
from ..devices.context import DTYPES, Context, Piece, Value, upload
from ..graph.node import Node, in_order
from ..graph.packing import Batch
from ..passes import optimise
from ..stock.lowering import most_tensors
from .lowerers import Lowerer
from .weights import WeightStore


class Step(NamedTuple):
    """A fused node, the module that it belongs to, and which of ggml's nodes compute it."""

    node: Node
    module: str
    graph_nodes: range


class Rows(NamedTuple):
    """Rows of one of a plan's inputs or outputs."""

    place: int
    values: Floats
    first: int = 0


class Plan:
    def __init__(
        self,
        backend: Backend,
        lowerer: Lowerer,
        weights: WeightStore,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
    ) -> None:
        self.inputs, fused = inputs, optimise(outputs, lowerer.can_finish_with)
        self.steps: list[Step] = []
        self._backend = backend
        self._batch: Batch | None = None
        tensors = sum(map(most_tensors, [*in_order(fused), *inputs]))
        with ExitStack() as owned:
            context = Context(tensors, ggml.ggml_graph_overhead_custom(tensors, False))
            owned.callback(context.free)
            # Plans cannot share an allocator: when one grows, older graphs keep stale addresses.
            allocator = ggml.ggml_gallocr_new(backend.buffer_type)
            owned.callback(ggml.ggml_gallocr_free, allocator)
            self._lowering = lowerer.start(backend, weights, context)
            owned.callback(self._lowering.free)

            self._graph = context.new_graph_custom(tensors, False)
            self.outputs = self._lowering.prepare(fused)
            self._lower(in_order(self.outputs), weights)
            self.size = self._allocate(allocator) + context.size + self._lowering.bind()
            every_node = range(ggml.ggml_graph_n_nodes(self._graph))
            self._start = self._lowering.program(self._graph, every_node)
            self._compute_leaves("table")
            self._owned = owned.pop_all()

    def run(self, given: Iterable[Rows], batch: Batch, wanted: Iterable[Rows]) -> None:
        """Fills the arrays of `wanted`, which must be contiguous."""
        self._upload(given, batch)
        self._start()
        self._lowering.read(_pieces(wanted, self._results))

    def profile(self, given: Iterable[Rows], batch: Batch) -> list[float]:
        """Runs the steps one by one, and returns the seconds that each took."""
        self._upload(given, batch)
        seconds = []
        for start in self._step_programs:
            started = time.perf_counter()
            start()
            self._lowering.wait()
            seconds.append(time.perf_counter() - started)
        return seconds

    def call(self, arrays: Sequence[Floats]) -> list[Floats]:
        """The whole outputs for whole inputs."""
        results = [np.empty(node.shape, np.float32) for node in self.outputs]
        self.run(starmap(Rows, enumerate(arrays)), Batch(), starmap(Rows, enumerate(results)))
        return results

    def free(self) -> None:
        self._owned.close()

    @cached_property
    def _step_programs(self) -> list[Callable[[], None]]:
        return [self._lowering.program(self._graph, step.graph_nodes) for step in self.steps]

    def _lower(self, nodes: Sequence[Node], weights: WeightStore) -> None:
        modules: dict[Node, str] = {}
        for node in nodes:
            if node.is_leaf:
                continue
            modules[node] = _module_of(node, weights, modules)
            # A slice is lowered by whatever uses it, which may need no copy.
            if node.op != "slice" or node.inputs["x"].op == "slice" or node in self.outputs:
                self._add_step(node, modules[node])
        self._results = [self._lowering.value(node) for node in self.outputs]
        self._arguments = [self._lowering.value(node) for node in self.inputs]
        for value in self._results:
            ggml.ggml_build_forward_expand(self._graph, value)
            # The allocator spares only the tensor that owns the memory, not a view of it.
            ggml.ggml_set_output(value.contents.view_src or value)

    def _add_step(self, node: Node, module: str) -> None:
        first = ggml.ggml_graph_n_nodes(self._graph)
        ggml.ggml_build_forward_expand(self._graph, self._lowering.value(node))
        step = Step(node, module, range(first, ggml.ggml_graph_n_nodes(self._graph)))
        self.steps.append(step)
        for index in step.graph_nodes:
            value = ggml.ggml_graph_node(self._graph, index)
            if not self._lowering.supports(value):
                raise DeviceError(
                    f"{self._backend.name} cannot run {node.op} of shape {node.shape} in "
                    f"{module or 'the module'}: it lacks {ggml.ggml_op_desc(value).decode()}"
                )

    def _allocate(self, allocator: Any) -> int:
        self._backend.check_room_for(self._graph)
        reserved = ggml.ggml_gallocr_reserve(allocator, self._graph)
        if not reserved or not ggml.ggml_gallocr_alloc_graph(allocator, self._graph):
            raise self._backend.out_of_memory(f"an input of shape {self.inputs[0].shape}")
        size = ggml.ggml_gallocr_get_buffer_size(allocator, 0)
        if self._backend.is_cpu and (buffer := self._results[0].contents.buffer):
            base = ggml.ggml_backend_buffer_get_base(buffer)
            self._backend.prefer_huge_pages(base, ggml.ggml_backend_buffer_get_size(buffer))
        return int(size)

    def _upload(self, given: Iterable[Rows], batch: Batch) -> None:
        if batch != self._batch:
            self._batch = None
            self._compute_leaves("feed", batch)
            self._batch = batch
        self._lowering.write(_pieces(given, self._arguments))

    def _compute_leaves(self, kind: str, *last_arguments: Batch) -> None:
        for node, value in self._lowering.computed_by_python:
            if node.op == kind and _is_used(value):
                values = node.attrs["function"](*node.attrs["arguments"], *last_arguments)
                upload(value, np.asarray(values, DTYPES[node.attrs["dtype"]][1]))


def _is_used(value: Value) -> bool:
    return bool(value.contents.buffer)


def _pieces(parts: Iterable[Rows], values: Sequence[Value]) -> list[Piece]:
    return [
        Piece(values[place], array, first * math.prod(array.shape[1:]))
        for place, array, first in parts
        if _is_used(values[place])
    ]


def _module_of(node: Node, weights: WeightStore, known: dict[Node, str]) -> str:
    """A node belongs where its weights do; one without any, where its last input does."""
    operands = list(node.inputs.values())
    if weight := next((x for x in operands if x.is_weight), None):
        name = weights.name(weight)
        return name.rpartition(".")[0] or name
    return next((known[x] for x in reversed(operands) if x in known), "")
