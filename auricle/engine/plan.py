"""A graph that is built and allocated once, then run many times."""

from __future__ import annotations

import time
from collections.abc import Sequence
from typing import Any, NamedTuple

import ggml
import numpy as np
from numpy.typing import NDArray

from ..errors import DeviceError
from .backend import Backend
from .fusion import fuse
from .graph import DTYPES, Context, Value, download, upload
from .node import Node, in_order
from .packing import Batch
from .weights import WeightStore

# No lowering of one node makes more ggml tensors. Running out would abort the process.
_TENSORS_PER_NODE = 96


class Step(NamedTuple):
    """A fused node, the module that it belongs to, and which of ggml's nodes compute it."""

    node: Node
    module: str
    graph_nodes: range


class Plan:
    def __init__(
        self,
        backend: Backend,
        weights: WeightStore,
        inputs: Sequence[Node],
        outputs: Sequence[Node],
    ) -> None:
        self.inputs, self.outputs = inputs, fuse(outputs)
        self.steps: list[Step] = []
        self._backend = backend
        self._batch: Batch | None = None
        nodes = in_order(self.outputs)
        tensors = _TENSORS_PER_NODE * (len(nodes) + len(inputs))
        self._context = Context(tensors, ggml.ggml_graph_overhead_custom(tensors, False))
        # Plans cannot share an allocator: when one grows, older graphs keep stale addresses.
        self._allocator = ggml.ggml_gallocr_new(backend.buffer_type)
        try:
            self._graph = self._context.new_graph_custom(tensors, False)
            self._lowering = backend.lowering(weights, self._context)
            self._lower(nodes, weights)
            self.size = self._allocate()
        except BaseException:
            self.free()
            raise

    def run(self, arrays: Sequence[NDArray[np.float32]], batch: Batch) -> None:
        self._upload(arrays, batch)
        self._backend.compute(self._graph)

    def read(self, output: int, into: NDArray[np.float32], first_row: int = 0) -> None:
        download(self._results[output], into, first_row * self.outputs[output].shape[-1])

    def profile(self, arrays: Sequence[NDArray[np.float32]], batch: Batch) -> list[float]:
        """Runs the steps one by one, and returns the seconds that each took."""
        self._upload(arrays, batch)
        context = Context(0, ggml.ggml_graph_overhead_custom(_TENSORS_PER_NODE, False))
        part, seconds = context.new_graph_custom(_TENSORS_PER_NODE, False), []
        try:
            for step in self.steps:
                ggml.ggml_graph_clear(part)
                for index in step.graph_nodes:
                    ggml.ggml_graph_add_node(part, ggml.ggml_graph_node(self._graph, index))
                started = time.perf_counter()
                self._backend.compute(part)
                seconds.append(time.perf_counter() - started)
        finally:
            context.free()
        return seconds

    def free(self) -> None:
        ggml.ggml_gallocr_free(self._allocator)
        self._context.free()

    def _lower(self, nodes: Sequence[Node], weights: WeightStore) -> None:
        modules: dict[Node, str] = {}
        for node in nodes:
            if node.is_weight or not node.inputs:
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
            if not self._backend.supports(value):
                raise DeviceError(
                    f"{self._backend.device.name} cannot run {node.op} of shape {node.shape} in "
                    f"{module or 'the module'}: it lacks {ggml.ggml_op_desc(value).decode()}"
                )

    def _allocate(self) -> int:
        reserved = ggml.ggml_gallocr_reserve(self._allocator, self._graph)
        if not reserved or not ggml.ggml_gallocr_alloc_graph(self._allocator, self._graph):
            raise self._backend.out_of_memory(f"an input of shape {self.inputs[0].shape}")
        size = ggml.ggml_gallocr_get_buffer_size(self._allocator, 0)
        self._backend.check_headroom(size // 2)
        if self._backend.is_cpu and (buffer := self._results[0].contents.buffer):
            base = ggml.ggml_backend_buffer_get_base(buffer)
            self._backend.prefer_huge_pages(base, ggml.ggml_backend_buffer_get_size(buffer))
        return int(size) + self._context.size + self._lowering.bind()

    def _upload(self, arrays: Sequence[NDArray[np.float32]], batch: Batch) -> None:
        if batch != self._batch:
            self._batch = None
            for node, value in self._lowering.feeds:
                dtype = DTYPES[node.attrs["dtype"]][1]
                _upload_if_used(value, np.asarray(node.attrs["fill"](batch), dtype))
            self._batch = batch
        for value, array in zip(self._arguments, arrays, strict=True):
            _upload_if_used(value, array)


def _upload_if_used(value: Value, array: NDArray[Any]) -> None:
    if value.contents.buffer:
        upload(value, array)


def _module_of(node: Node, weights: WeightStore, known: dict[Node, str]) -> str:
    """A node belongs where its weights do; one without any, where its last input does."""
    sources = list(node.inputs.values())
    if weight := next((source for source in sources if source.is_weight), None):
        name = weights.name(weight)
        return name.rpartition(".")[0] or name
    return next((known[source] for source in reversed(sources) if source in known), "")
