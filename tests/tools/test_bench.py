"""What `auricle bench` reports. No test here depends on a time."""

import json

import pytest

from auricle.tools.workloads import open_workload


def test_the_report_is_whole_and_consistent(cli, toy, tuned_kernels):
    flags = ["--device", "cpu", "--runs", 2, "--profile", "--ladder", "--json"]
    report = json.loads(cli("bench", toy.path, *flags)[1])
    exact, fast = report["results"]
    assert exact["error"] == 0 < fast["error"] < 1e-3
    # Two convolutions, then two blocks of four products and an attention, on 100 frames.
    stem = 2 * 200 * 240 * 32 + 2 * 100 * 96 * 32
    block = 2 * 100 * 32 * (4 * 32 + 2 * 64) + 4 * 100 * 100 * 32
    assert fast["gops"] * fast["p50_ms"] * 1e6 == pytest.approx(stem + 2 * block)
    assert fast["times_real_time"] * fast["p50_ms"] == pytest.approx(2000)
    for parts in fast["profile"].values():
        assert sum(part["share"] for part in parts) == pytest.approx(1)
    assert {"blocks.0", "blocks.1"} < {part["name"] for part in fast["profile"]["layers"]}
    steps = [row["step"] for row in report["ladder"]]
    assert steps == ["plain ops", "fused attention", "tuned f32", "tuned int16"]


def test_the_table(cli, toy):
    status, table, _ = cli("bench", toy.path, "--device", "cpu", "--runs", 1, "--precision", "fast")
    assert status == 0 and table.splitlines()[1].split()[:2] == ["cpu", "fast"]


def test_the_large_shape_is_large_v3s():
    tensors = open_workload("large-v3-shape").tensors
    assert tensors["blocks.31.mlp.up.weight"].read().shape == (5120, 1280)
    assert tensors["conv1.weight"].shape == (1280, 128, 3)
