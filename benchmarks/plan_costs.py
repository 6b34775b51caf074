"""Builds the stock plans that a device would get, without having it, and counts their costs.

Memory is what ggml's allocator needs for a batch of 16 windows, without the weights. Host time is
that of all its masks and indices, for clips of unequal lengths. Bytes are those that each op reads
and writes for one whole window, as if no cache held any.
"""

import argparse
import statistics
import time
from collections import Counter

import numpy as np
from shapes import SHAPES

from auricle.engine.binding import ggml
from auricle.engine.devices.backend import Backend
from auricle.engine.devices.context import Context, is_view
from auricle.engine.devices.traits import traits_of
from auricle.engine.graph.packing import EVERY_ROW, Batch
from auricle.engine.interface import Execution
from auricle.engine.runtime.clip_runner import trace_clips
from auricle.engine.runtime.lowerers import Lowerer
from auricle.engine.runtime.plan import Plan
from auricle.engine.runtime.slots import Slots
from auricle.engine.runtime.weights import WeightStore
from auricle.models.base import Selection
from auricle.tools.workloads import speech, with_random_weights

LENGTHS = {
    "2 to 15 s": lambda random: random.uniform(2, 15, 3000),
    "log-normal about 5 s": lambda random: random.lognormal(np.log(5), 0.7, 3000).clip(0.5, 30),
}


class AbsentWeights(WeightStore):
    """They have an address, so that no plan allocates them, and no values."""

    def __init__(self, backend, model):
        super().__init__(backend, model, {})
        self._context = Context()

    def is_f16(self, weight):
        return False

    def stored(self, key, shape, dtype, fill):
        if key not in self._stored:
            self._stored[key] = self._context.leaf(shape, dtype)
            self._stored[key].contents.data = 64
        return self._stored[key]


class Planner:
    def __init__(self, shape, device, precision):
        self.model = SHAPES[shape]()
        self.backend = Backend(Execution("cpu", precision))
        self.backend.traits = traits_of(device)
        self.front_end = front_end = with_random_weights(self.model).front_end
        self.window = front_end.window_rows(front_end.context)
        self.channels = front_end(speech(1), None).shape[1]
        self.slots = Slots(self.window, self.window * self.backend.traits.batch_windows)

    def plan(self, lengths):
        selection = Selection(self.model, (), is_cautious=self.backend.traits.rounds_operands)
        traced = trace_clips(selection, self.slots.packing(lengths), self.channels)
        return Plan(self.backend, Lowerer(), AbsentWeights(self.backend, self.model), *traced)


def host_seconds(plan, lengths):
    batch, seconds = Batch(tuple(lengths), (EVERY_ROW,) * len(lengths)), []
    for _ in range(15):
        started = time.perf_counter()
        list(plan.leaves("feed", batch))
        seconds.append(time.perf_counter() - started)
    return statistics.median(seconds)


def filled_share(planner, seconds):
    """The share of a corpus's rows that hold audio, and the number of plans that it takes."""
    slots, waiting, packings = planner.slots, [], []
    lengths = [planner.front_end.window_rows(round(x * 50)) for x in seconds]
    for length in [*lengths, None]:
        if length is None or not slots.can_wait([*waiting, length]):
            waiting.sort(reverse=True)
            while waiting:
                count = slots.next_count(waiting)
                packings.append(slots.packing(waiting[:count]))
                del waiting[:count]
        waiting.append(length)
    rows = sum(packing.rows for packing in packings)
    return sum(lengths) / rows, len(set(packings)), rows / len(packings) / planner.window


def bytes_moved(plan, device):
    """By kind. Attention's are those of its products and of all that it does to its scores."""
    moved = Counter()
    for step in plan.steps:
        values = [ggml.ggml_graph_node(plan.graph, index) for index in step.graph_nodes]
        values = [value.contents for value in values if not is_view(value)]
        has_fused_attention = any(value.op == ggml.GGML_OP_FLASH_ATTN_EXT for value in values)
        rest = "attention" if step.node.op == "attention" and not has_fused_attention else "other"
        for place, value in enumerate(values):
            sources = [source.contents for source in value.src if source]
            if value.op == ggml.GGML_OP_FLASH_ATTN_EXT:
                moved["attention"] += size_of(value) + sum(map(size_of, sources))
            elif value.op == ggml.GGML_OP_MUL_MAT:
                kind = "attention" if step.node.op == "attention" else "products"
                moved[kind] += size_of(value) + sum(map(size_of, sources))
                if device == "cuda" and sources[0].type != sources[1].type:
                    moved[rest] += size_of(sources[1]) * 3 // 2
            elif not (device == "metal" and follows_a_norm(values[: place + 1])):
                moved[rest] += bytes_of_copy(value, sources) or sum(map(size_of, [value, *sources]))
    return moved


def bytes_of_copy(value, sources):
    """These name their target among their sources, or touch only some of a tensor."""
    if value.op in (ggml.GGML_OP_CPY, ggml.GGML_OP_SET_ROWS):
        return size_of(sources[0]) + size_of(value)
    if value.op == ggml.GGML_OP_SET:
        return 2 * size_of(sources[1])
    return 2 * size_of(value) if value.op == ggml.GGML_OP_GET_ROWS else 0


def follows_a_norm(values):
    """Metal does a norm, its scale and its shift in one pass."""
    ops, scaled = [value.op for value in values], [ggml.GGML_OP_NORM, ggml.GGML_OP_MUL]
    return ops[-2:] == scaled or ops[-3:] == [*scaled, ggml.GGML_OP_ADD]


def size_of(value):
    return int(np.prod(value.ne)) * ggml.ggml_type_size(value.type)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("device", choices=["cuda", "metal", "vulkan", "rpc"])
    parser.add_argument("--precision", default="fast")
    parser.add_argument("--shapes", default=" ".join(SHAPES))
    arguments = parser.parse_args()

    print("shape           MiB a window  host ms  GB: other ops  attention  products")
    for shape in arguments.shapes.split():
        planner = Planner(shape, arguments.device, arguments.precision)
        lengths = [planner.window - planner.window // 200 * clip for clip in range(16)]
        batch = planner.plan(lengths)
        moved = bytes_moved(planner.plan([planner.window]), arguments.device)
        print(
            f"{shape:15} {batch.needed_bytes / 16 / 2**20:12.0f} "
            f"{1000 * host_seconds(batch, lengths):8.1f} {moved['other'] / 1e9:14.2f} "
            f"{moved['attention'] / 1e9:10.2f} {moved['products'] / 1e9:9.2f}",
            flush=True,
        )
    planner = Planner("wav2vec2-base", arguments.device, arguments.precision)
    for name, draw in LENGTHS.items():
        share, plans, windows = filled_share(planner, draw(np.random.default_rng(0)))
        print(
            f"clips of {name}: {share:.1%} of rows hold audio, in {plans} plans, "
            f"at {windows:.1f} windows a batch"
        )


if __name__ == "__main__":
    main()
