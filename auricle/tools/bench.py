"""Times a model on one full window of speech, from samples to features."""

from __future__ import annotations

import multiprocessing
import re
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from ..audio import SAMPLE_RATE
from ..audio.recording import Floats
from ..encoding.options import Options
from ..encoding.pipeline import Pipeline
from ..engine.devices.backend import Backend, Settings
from ..engine.kernels.arguments import FORMATS
from .workloads import open_workload, relative_error, speech

Row = dict[str, Any]

_LADDER = {
    "plain ops": Settings("cpu", "exact", lowering="plain"),
    "fused attention": Settings("cpu", "exact", lowering="stock"),
    "tuned f32": Settings("cpu", "exact"),
    "tuned int16": Settings("cpu", "fast"),
}


@dataclass(frozen=True)
class Benchmark:
    model: str
    revision: str | None = None
    runs: int = 10
    threads: int | None = None

    def measure(self, targets: Iterable[Settings], profile: bool = False) -> Iterator[Row]:
        """A row for each target, measured in a fresh process so that its memory is its own."""
        # Any download and conversion happens here, outside the load time.
        open_workload(self.model, self.revision).close()
        reference = None
        exact = Settings("cpu", "exact", self.threads)
        for settings in sorted(targets, key=lambda settings: settings != exact):
            if reference is None and settings != exact:
                with closing(_Trial(self, exact)) as trial:
                    reference = trial.run()
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                row, features = process.submit(self._measure_here, settings, profile).result()
            reference = features if reference is None else reference
            yield row | {"error": relative_error(features, reference)}

    def ladder(self) -> list[Row]:
        """What each step from stock ggml to the tuned kernels buys. Runs are interleaved."""
        with ExitStack() as stack:
            trials = {
                step: stack.enter_context(closing(_Trial(self, replace(s, threads=self.threads))))
                for step, s in _LADDER.items()
            }
            trials = {
                step: trial
                for step, trial in trials.items()
                if trial.backend.kernels or not step.startswith("tuned")
            }
            features = [trial.run() for trial in trials.values()]
            rounds = [[_seconds(trial.run) for trial in trials.values()] for _ in range(self.runs)]
        medians = np.median(rounds, axis=0).tolist()
        return [
            {
                "step": step,
                "p50_ms": 1000 * seconds,
                "speedup": medians[0] / seconds,
                "error": relative_error(result, features[0]),
            }
            for step, seconds, result in zip(trials, medians, features, strict=True)
        ]

    def _measure_here(self, settings: Settings, profile: bool) -> tuple[Row, Floats]:
        with closing(_Trial(self, settings)) as trial:
            # The first plan also stores the weights, which belongs to loading.
            first_plan = _seconds(trial.build)
            trial.pipeline.session.drop_plans()
            plan = _seconds(trial.build)
            operations = sum(count for _, count in trial.build())
            features = trial.run()
            rounds = [(_seconds(trial.run), peak_gops(trial.backend)) for _ in range(self.runs)]
            p50, p95 = np.percentile([seconds for seconds, _ in rounds], [50, 95]).tolist()
            row = {
                "device": trial.backend.device.name,
                "description": trial.backend.device.description,
                "lowering": trial.backend.device.lowering,
                "threads": trial.backend.threads,
                "precision": settings.precision,
                "load_ms": 1000 * (trial.opening_seconds + max(first_plan - plan, 0)),
                "plan_ms": 1000 * plan,
                "p50_ms": 1000 * p50,
                "p95_ms": 1000 * p95,
                "gops": operations / p50 / 1e9,
                "peak_gops": float(np.median([peak for _, peak in rounds])) or None,
                "times_real_time": len(trial.samples) / SAMPLE_RATE / p50,
                "peak_memory_mib": peak_memory() / 2**20,
            }
            return row | ({"profile": trial.profile(self.runs)} if profile else {}), features


class _Trial:
    def __init__(self, benchmark: Benchmark, settings: Settings) -> None:
        started = time.perf_counter()
        self.pipeline = Pipeline(open_workload(benchmark.model, benchmark.revision), settings)
        self.opening_seconds = time.perf_counter() - started
        self.backend, model = self.pipeline.session.backend, self.pipeline.model
        self.samples = speech(model.context * model.hop / SAMPLE_RATE)
        self._options = Options.checked(model, {"sample_rate": SAMPLE_RATE})
        self._clips = self._front_end()

    def run(self) -> Floats:
        return next(self.pipeline.pieces(self.samples, self._options))

    def build(self) -> list[tuple[Any, int]]:
        return self.pipeline.runner.build(self._options.selection, self._clips)

    def profile(self, runs: int) -> dict[str, list[Row]]:
        """The median time of each step, summed by layer and by op."""
        runner, selection = self.pipeline.runner, self._options.selection
        medians = np.median([runner.profile(selection, self._clips) for _ in range(runs)], axis=0)
        front_end = float(np.median([_seconds(self._front_end) for _ in range(runs)]))
        by_layer: dict[str, Any] = defaultdict(int, {"front end": np.array([front_end, 0])})
        by_op = by_layer.copy()
        for (step, operations), seconds in zip(self.build(), medians, strict=True):
            block = re.match(r"\w+\.\d+", step.module)
            within = step.module[block.end() + 1 :] if block else step.module
            layer = block[0] if block else step.module
            op = f"{step.node.op} ({within})" if step.node.op == "linear" else step.node.op
            by_layer[layer] = by_layer[layer] + np.array([seconds, operations])
            by_op[op] = by_op[op] + np.array([seconds, operations])
        total = front_end + medians.sum()
        return {
            title: [
                {"name": name, "ms": 1000 * s, "share": s / total, "gops": ops / s / 1e9 or None}
                for name, (s, ops) in sums.items()
            ]
            for title, sums in (("layers", by_layer), ("ops", by_op))
        }

    def close(self) -> None:
        self.pipeline.close()

    def _front_end(self) -> list[Any]:
        return list(self.pipeline.clips(self.samples, self._options))


def peak_gops(backend: Backend) -> float:
    """The rate of the kernels' innermost loop on cached operands, on every thread; 0 if untuned."""
    if not (kernels := backend.kernels):
        return 0.0

    def spin(thread: int) -> float:
        started = time.perf_counter()
        operations: int = kernels.spin_tile(FORMATS[backend.precision], 200_000)
        return operations / (time.perf_counter() - started) / 1e9

    with ThreadPoolExecutor(backend.threads) as pool:
        return sum(pool.map(spin, range(backend.threads)))


def peak_memory() -> int:
    """This process's largest resident size so far, in bytes."""
    if sys.platform == "linux":
        # getrusage would also count the process that this one was started from.
        return 1024 * int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0])
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _seconds(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started
