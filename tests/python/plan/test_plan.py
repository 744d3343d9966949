"""The schedule model and its pictures, from Python and from the command."""

import itertools
import json
import math
import multiprocessing
import statistics
from xml.etree import ElementTree

import numpy as np
import pytest

import shoal
from jobs import ROOT, SHOAL, output_of, run

DAY = 86400


def figures(schedule):
    names = ["chunksize", "chunk_count", "last_chunk", "makespan", "ade", "rde"]
    named = schedule if isinstance(schedule, dict) else vars(schedule)
    return [named[name] for name in names]


def words_in(svg):
    return [each.text for each in ElementTree.fromstring(svg).iterfind(".//{*}text")]


@pytest.mark.parametrize(
    ("workers", "items", "policy", "expected"),
    [
        (24, 15_000_000, "stdlib", [156_250, 96, 156_250, 625_000, 1, 1]),
        (24, 15_000_000, "naive", [625_000, 24, 625_000, 625_000, 1, 1]),
        (4, 37, "stdlib", [3, 13, 1, 10, 0.925, 1]),
        (4, 39, "stdlib", [3, 13, 3, 12, 0.8125, 10 / 12]),
        (4, 52, "stdlib", [4, 13, 4, 16, 0.8125, 0.8125]),
        (4, 3, "naive", [1, 3, 1, 1, 0.75, 1]),
        (4, 0, "stdlib", [1, 0, 0, 0, 1, 1]),
        (24, 15_000_000, "adaptive", [None, 15_000_000, 1, 625_000, 1, 1]),
    ],
)
def test_known_plans(workers, items, policy, expected):
    schedule = shoal.plan(workers=workers, items=items, policy=policy)
    assert figures(schedule) == pytest.approx(expected)
    assert schedule.pe == schedule.ade
    options = ["--workers", workers, "--items", items, "--policy", policy, "--json"]
    (printed,) = json.loads(output_of(SHOAL, "plan", *options))["schedules"]
    assert figures(printed) == figures(schedule)


def test_the_order_of_wide_costs_decides():
    lucky = [60, 60, DAY, 60, DAY, 60, 60, 84600]
    unlucky = [60, 60, DAY, DAY, 60, 60, 60, 84600]
    assert shoal.plan(4, costs=iter(lucky), chunksize=2).makespan == 86_460
    schedule = shoal.plan(4, costs=np.array(unlucky), chunksize=2)
    assert schedule.makespan == 172_800
    assert schedule.busy == pytest.approx([120 / 172_800, 1, 120 / 172_800, 84660 / 172_800])
    assert schedule.slowest(3) == [(2, DAY), (3, DAY), (7, 84600)]
    assert schedule.cv == pytest.approx(statistics.pstdev(unlucky) / statistics.mean(unlucky))
    assert (schedule.spread, schedule.recommended_chunksize) == ("wide", 1)
    assert schedule.compare()["adaptive"].makespan == 86_400


def chunk_of(item):
    """Items that were pickled together arrive with one list."""
    index, shared = item
    shared.append(index)
    return shared[0]


def test_stdlib_agrees_with_the_chunks_of_a_real_pool():
    for workers in (1, 3, 4):
        with multiprocessing.Pool(workers) as pool:
            for items in (1, 12, 13, 37, 39, 52, 1001):
                firsts = pool.map(chunk_of, list(zip(range(items), itertools.repeat([]))))
                sizes = [len(list(group)) for _, group in itertools.groupby(firsts)]
                schedule = shoal.plan(workers, items, "stdlib")
                assert figures(schedule)[:3] == [sizes[0], len(sizes), sizes[-1]]
    assert shoal.plan(4, 52, "stdlib", factor=2).chunksize == 7


def test_adaptive_chunks_grow_and_slow_items_are_stolen():
    costs = [0] * 2500 + [0.4] * 2 + [0] * 2500
    assert shoal.plan(2, costs=costs, chunksize=1000).makespan == 0.8
    schedule = shoal.plan(2, costs=costs)
    assert (schedule.policy, schedule.makespan) == ("adaptive", 0.4)
    assert schedule.chunk_count < 100


def test_overhead_lowers_pe_alone_and_favours_larger_chunks():
    overhead = shoal.Overhead(per_chunk=0.5, per_item=0.125, per_byte=2**-10)
    schedule = shoal.plan(4, 52, "stdlib", overhead=overhead, item_bytes=128)
    assert (schedule.makespan, schedule.ade, schedule.pe) == (22, 0.8125, 13 / 22)
    assert schedule.recommended_chunksize == 13
    assert shoal.plan(4, 52, "stdlib", overhead=0.5).makespan == 18
    options = "--overhead 0.5 --item-overhead 0.125 --byte-overhead 0.0009765625 --item-bytes 128"
    printed = json.loads(output_of(SHOAL, *f"plan -w 4 --items 52 --json {options}".split()))
    assert [each["makespan"] for each in printed["schedules"]] == [16.75, 22, 22.75]
    assert printed["recommended_chunksize"] == 13


@pytest.mark.usefixtures("leaves_nothing")
def test_overhead_is_measured_by_a_real_run():
    assert 0 < shoal.plan(2, 1000, costs=1e-6, overhead="auto").pe < 1
    standard = shoal.Overhead.measure(pool_class=multiprocessing.Pool)
    assert standard.per_chunk > standard.per_item
    printed = json.loads(output_of(SHOAL, "plan", "--items", 9, "--calibrate", "--json"))
    assert printed["overhead"]["per_byte"] > 0


@pytest.mark.parametrize("cost", [0, 1e-7, 1e-4, 0.1, 1])
def test_equal_costs_need_no_step_for_each_item(cost):
    schedule = shoal.plan(100, 10**15, costs=cost, overhead=cost / 8)
    assert schedule.ade == pytest.approx(1)
    assert "1,000,000,000,000,000 items on 100 workers" in str(schedule)


@pytest.mark.parametrize(
    ("options", "error", "part"),
    [
        (dict(workers=0, items=5), ValueError, "workers must be at least 1"),
        (dict(workers=2.5, items=5), TypeError, "workers must be an integer"),
        (dict(items=-1), ValueError, "items must not be negative"),
        (dict(items=10**16), ValueError, "items must be at most"),
        (dict(), TypeError, "give items"),
        (dict(items=5, policy="best"), ValueError, '"naive", "stdlib"'),
        (dict(items=5, policy="naive", chunksize=2), ValueError, "chooses its own"),
        (dict(items=5, policy="fixed"), ValueError, "needs a chunksize"),
        (dict(items=5, chunksize=0), ValueError, "chunksize must be at least 1"),
        (dict(items=5, factor=0), ValueError, "factor must be at least 1"),
        (dict(items=5, overhead=-1), ValueError, "not negative"),
        (dict(items=5, item_bytes=math.nan), ValueError, "bytes must be finite"),
        (dict(items=3, costs=[1, 2]), ValueError, "there are 2 costs"),
        (dict(items=1, costs=[1, 2]), ValueError, "there are 2 costs"),
        (dict(costs=[1, -2]), ValueError, "item 1 costs -2"),
        (dict(costs=[1, math.nan]), ValueError, "item 1 costs nan"),
        (dict(costs=[1e308, 1e308]), ValueError, "sum of all costs"),
        (dict(costs=[1, "2"]), TypeError, "item 1 must be a number"),
        (dict(costs=np.ones(2, "m8[ns]")), TypeError, "must be seconds"),
        (dict(costs={0: 1.0}), TypeError, "numbers in order"),
        (dict(costs="no such file"), FileNotFoundError, "no such file"),
    ],
)
def test_bad_arguments_are_named(options, error, part):
    with pytest.raises(error, match=part):
        shoal.plan(**options)


@pytest.mark.parametrize(
    ("options", "status", "part"),
    [
        ("--workers 0 --items 5", 2, "workers must be at least 1"),
        ("--items -5", 2, '"-5" is not a count'),
        ("--workers 4", 2, "give --items or --costs"),
        ("--items 5 --column 2", 2, "--column requires --costs"),
        ("--costs /no/such", 1, "cannot read /no/such"),
        ("--items 5 --svg /no/such.svg", 1, "cannot write /no/such.svg"),
    ],
)
def test_the_command_refuses_in_one_line(options, status, part):
    result = run(SHOAL, "plan", *options.split())
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (status, "", 1)
    assert part in result.stderr


def test_the_command_compares_recommends_and_draws(tmp_path):
    out = output_of(SHOAL, "plan", "--workers", 4, "--items", 52, "--svg", tmp_path / "a.svg")
    assert out.splitlines()[4].split() == ["stdlib", "4", "13", "4", "16", *["81.3%"] * 3]
    assert "The costs are dense" in out
    assert "Recommended chunk size: 1," in out
    chunk = "[===|===|===|==="
    assert f"    0 {chunk * 4}  100%\n    1 {chunk * 3}{'.' * 16} 75.0%\n" in out
    words = words_in((tmp_path / "a.svg").read_text())
    assert {"naive: 4 chunks of 13", "stdlib: 13 chunks of 4", "tail 25.0%"} <= set(words)
    assert "RDE, by items" in output_of(SHOAL, "plan", "--items", 52, "--curves")


def test_the_manual_shows_what_the_command_prints():
    out = output_of(SHOAL, "plan", "--workers", 4, "--items", 52, "--policy", "stdlib")
    assert out in (ROOT / "docs/schedules.md").read_text()


def test_pictures_are_saved_by_their_suffix(tmp_path):
    schedule = shoal.plan(2, 3, chunksize=2, overhead=2)
    schedule.save(tmp_path / "a.svg")
    assert (tmp_path / "a.svg").read_text() == schedule._repr_svg_()
    schedule.save(str(tmp_path / "a.txt"))
    assert f"[{'+' * 31}|{'=' * 15}{'.' * 16} 25.0%" in (tmp_path / "a.txt").read_text()
    with pytest.raises(ValueError, match=r"\.svg"):
        schedule.save(tmp_path / "a.png")
    assert not (tmp_path / "a.png").exists()


@pytest.mark.parametrize("workers", [1, 24, 128, 4096])
def test_pictures_stay_small_at_a_million_items(workers):
    costs = np.random.default_rng(0).lognormal(-9, 2, 1_000_000)
    schedule = shoal.plan(workers, costs=costs, chunksize=100, overhead=1e-2)
    for picture in (schedule.picture(), schedule.curves()):
        assert words_in(picture._repr_svg_())
        assert len(picture._repr_svg_()) < 200_000
        lines = str(picture).splitlines()
        assert len(lines) < 60
        assert max(map(len, lines)) <= 80
