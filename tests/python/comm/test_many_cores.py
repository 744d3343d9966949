"""`shoal bench`, and what the counting build finds on a made-up machine."""

import json

import pytest

from jobs import ROOT, SHOAL, output_of, run

TWO_SOCKETS = "package:2 numa:1 l3:8 core:8 pu:1"


def lines_that_cross(ranks, algorithms, *calls):
    """For each call: between cores, L3s, NUMA nodes and sockets."""
    program = ROOT / "build/bench/collectives_traffic"
    out = output_of(program, TWO_SOCKETS, ranks, algorithms, *calls)
    return [[int(word) for word in line.split()] for line in out.splitlines()]


def test_on_128_cores_little_crosses_between_the_parts_of_the_machine():
    size = 1 << 19
    barrier, reduction, broadcast = lines_that_cross(
        128, "fitted", "barrier", 0, "all_reduce", size, "broadcast", size
    )
    assert 127 <= barrier[0] <= 4 * 128
    assert 2 * size <= 64 * reduction[3] <= 4 * size
    assert size <= 64 * broadcast[3] <= 2 * size


def test_the_count_sees_that_flat_algorithms_move_more():
    size = 1 << 16
    barrier, reduction = lines_that_cross(16, "flat", "barrier", 0, "all_reduce", size)
    assert barrier[0] == 16 * 15
    assert 64 * reduction[3] >= 15 * size


def test_bench_names_each_size_with_its_time_and_algorithm():
    report = json.loads(
        output_of(SHOAL, "bench", "-n", 6, "--json", env=dict(HWLOC_SYNTHETIC=TWO_SOCKETS))
    )
    assert (report["ranks"], report["tree"]) == (6, False)
    assert all(0 < row["seconds"] < 30 for row in report["rows"])
    algorithms = {(row["call"], row["bytes"]): row["algorithm"] for row in report["rows"]}
    assert algorithms["barrier", 0] == "meeting"
    assert [algorithms["all_reduce", size] for size in (8, 1 << 16)] == ["whole", "chain"]
    assert [algorithms["broadcast", size] for size in (8, 1 << 20)] == ["ahead", "relayed"]


@pytest.mark.parametrize("ranks", ["1", "5000", "two"])
def test_bench_refuses_a_bad_number_of_ranks(ranks):
    result = run(SHOAL, "bench", "-n", ranks)
    assert (result.returncode, result.stdout) == (2, "")
    assert "--ranks" in result.stderr
