"""Files of durations, as people save them."""

import json

import pytest

import shoal
from jobs import SHOAL, output_of, run

COSTS = [0.5, 12, 1234.25]


@pytest.fixture
def read(tmp_path):
    def read(content, **options):
        path = tmp_path / "costs.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return [cost for _, cost in sorted(shoal.plan(1, costs=path, **options).slowest(99))]

    return read


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("0.5\n12\n1234.25", {}),
        ("\ufeffseconds\r\n0.5\r\n\r\n 12 \r\n1234.25\r\n\r\n", {}),
        ("\ufeff.5\r+12\r1.23425E3\r", {}),
        ("# seconds\n5.0e-01\n1.2e+01\n1.23425e+03\n", {}),
        ("0,5\n12\n1234,25\n", {}),
        ("0,5\n12,0\n1234,25\n", {}),
        ("Dauer\n0,5\n12,0\n1.234,25\n", {}),
        ('"0,5"\n"12"\n"1\u00a0234,25"\n', {}),
        ("0.5\n12\n1,234.25\n", {}),
        ("0.5,\n12,\n1234.25,\n", {}),
        ("name,seconds\na,0.5\n,\nb,12\nc,1234.25\n", {}),
        ('"a, ""b""\nc",0.5\nd,12\ne,"1,234.25"\n', {}),
        ("id,seconds\n1,0.5\n2,12\n3,1234.25\n", dict(column="Seconds")),
        ("1,0.5\n2,12\n3,1234.25\n", dict(column=2)),
        (",0\n0,0.5\n1,12\n2,1234.25\n", dict(column=2)),
        ("sep=;\nMessung;;\n\nNr;Dauer;\n1;0,5;\n2;12;\n3;1234,25;\n;;\n", dict(column="Dauer")),
        ("größe\tzeit\nä\t0,5\nö\t12\nü\t1234,25\n".encode("cp1252"), {}),
        ("größe\tzeit\r\n1\t0.5\r\n2\t12\r\n3\t1234.25\r\n".encode("utf-16"), dict(column="zeit")),
    ],
)
def test_the_same_costs_are_found(read, content, options):
    assert read(content, **options) == COSTS


@pytest.mark.parametrize(
    ("content", "options", "part"),
    [
        ("1\n\n-2\n", {}, 'line 3: the cost "-2" is negative'),
        ("-1\n2\n", {}, "line 1: .* negative"),
        ("seconds\nslow\n2\n", {}, 'line 2: "slow" is not a number'),
        ("nan\n2\n", {}, 'line 1: "nan" is not a number'),
        ("12ms\n2\n", {}, 'line 1: "12ms" is not a number'),
        ("1\r\n#N/A\r\n", {}, "line 2: .* not a number"),
        ("1\n1e999\n", {}, "line 2: .* not a number"),
        (b"1\n\xff\n", {}, "line 2: .* not a number"),
        ("0.5\n0,5\n", {}, "line 2: .* does not fit the decimal mark"),
        ("7\n1,234\n", {}, "line 2: .* decimals or thousands"),
        ("a;1.234\nb;5\n", {}, "line 1: .* decimals or thousands"),
        ("1,60\n2,60\n3,86400\n", {}, "line 1: .* an item's number and its cost"),
        ("a,b\n1,2\n3,4\n", {}, "line 1: several columns hold numbers"),
        ("id,time\n1,5 s\n2,7 s\n", {}, "line 1: several columns hold numbers"),
        ("a,b\n1,2\n", dict(column="c"), 'line 1: there is no column "c"'),
        ("a,b\n1,2\n", dict(column=0), "Columns count from 1"),
        ("t,t\n1,2\n", dict(column="t"), "heads several columns"),
        ("name,t\na,1,5\n", {}, "line 2: it has 3 columns"),
        ('name,t\n"a\nb",1\nc,\n', {}, "line 4: the cost is missing"),
        ("name,t\na,1\nb,2\nGrand Total:,3\n", {}, "line 4: this looks like a sum"),
        ('1\n"2\n3\n', {}, "line 2: a quote is never closed"),
        ("n,time\n1,0:00:05\n2,0:01:07\n", {}, "line 1: several columns hold numbers"),
        ("id,t\n1,\n2,\n", {}, 'line 1: only "id" holds numbers'),
        ("1 500\n2 700\n", {}, "line 1: .* not a number"),
        ("# id,t\n5,60\n2,70\n", {}, "line 2: .* an item's number and its cost"),
        ('t\n1\n""\n3\n', {}, "line 3: the cost is missing"),
        ("a,\nb,0.5\nc,0.7\n", {}, "line 1: the cost is missing"),
        ("<0.001\n2\n", {}, "line 1: .* not a number"),
        ("seconds\n", {}, "no costs follow"),
        ("\n\n", {}, "no costs"),
        (b"PK\3\4\0\0", {}, "not a text file"),
    ],
)
def test_bad_or_ambiguous_files_are_refused_with_the_line(read, content, options, part):
    with pytest.raises(ValueError, match=f"costs.csv: .*{part}"):
        read(content, **options)


def test_options_settle_what_is_ambiguous(read):
    assert read("1,234\n", decimal=",") == [1.234]
    assert read("7\n1,234\n", decimal=".") == [7, 1234]
    assert read("1,5\n2,5\n3,5\n", decimal=",") == [1.5, 2.5, 3.5]
    assert read("1,5\n2,5\n3,5\n", column=2) == [5, 5, 5]


def test_the_command_reads_files_and_pipes(tmp_path):
    path = tmp_path / "times.csv"
    path.write_text("id;time\n1;0,5\n2;2\n")
    out = output_of(SHOAL, "plan", "--costs", path, "--column", "time")
    assert out.startswith(f'Costs from {path}: column "time", with decimal commas.\n2 items')
    out = output_of(SHOAL, "plan", "--costs", "-", "--json", stdin="1\n2\n4\n")
    assert json.loads(out)["total_cost"] == 7
    result = run(SHOAL, "plan", "--costs", path)
    assert result.returncode == 2
    assert f"{path}: line 1: several columns" in result.stderr
