"""Files of durations, as people save them."""

import csv
import io
import json
import random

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
        ("0,5\n12,0\n1234,25\n", dict(decimal=",")),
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
        ("größe\tzeit\nä\t0,5\nö\t12\nü\t1234,25\n", {}),
        ("\ufeff0.5\n12\n1234.25\n".encode("utf-16-be"), {}),
        ("Timings of May\n\nseconds\n0.5\n12\n1234.25\n", {}),
        ("Timings, 2024\n0.5\n12\n1234.25\n", {}),
        ("3 runs; cold\nHost,7\nlatency\n0.5\n12\n1234.25\n", dict(column="latency")),
        ("Messung\nDauer\n0,5\n12,0\n1234,25\n", {}),
        ("Messung;\nDauer;\n0,5;\n12,0;\n1234,25;\n", {}),
        ("Lauf 1, kalt\nHost a, 2\nName;Dauer\na;0,5\nb;12,0\nc;1234,25\n", {}),
        ("a;0,5;slow\nb;12,0\nc;1234,25;x\n", {}),
        ("SELECT a;,0.5\nSELECT b;,12\nSELECT c;,1234.25\n", {}),
        ("Timings\na,0.5\nb,12\nc,1234.25\n", {}),
        ("seconds,\n0.5,a\n12,b\n1234.25,c\n", {}),
        ("# id,seconds\n7,0.5\n# 8,3\n9,12\n4,1234.25\n", dict(column="seconds")),
        ('name,t\na,0.5\n# a 5" disk, slow\nb,12\nc,1234.25\n', {}),
        ("T,t\n1,0.5\n2,12\n3,1234.25\n", dict(column="t")),
        ("op,t\nmax,0.5\nsum,12\nmean,1234.25\n", {}),
        ("dir,t\nC:\\a\\,0.5\n\\b,12\nc\\,1234.25\n", {}),
        ("a 0.5\nb 12\nc 1234.25\n", dict(separator=" ")),
        ("1,x\t0.5\n2,y\t12\n3,z\t1234.25\n", dict(separator="\\t", column=2)),
        ("0.5,a;1\n12,b;2\n1234.25,c;3\n", dict(separator=",")),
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
        (b"1\n\xff\n", {}, "line 2: it cannot be decoded as UTF-8"),
        ("tâche;t\na;1\n".encode("cp1252"), {}, "line 1: it cannot be decoded as UTF-8"),
        ("1\n2\n".encode("utf-16")[:-1], {}, "cannot be decoded as UTF-16"),
        ("1\n2\n".encode("utf-16-le"), {}, "not a text file in UTF-8"),
        ("10,3\n20,45\n35,7\n", {}, "line 1: .* --separator .* --decimal"),
        ("[1;2;3],7\n[1;4;5],9\n", {}, 'line 1: both ";" and "," .* --separator'),
        ("\uff11\n2\n", {}, "line 1: .* not a number"),
        ("about 5\n2\n", {}, "line 1: .* not a number"),
        ("0,5\n", {}, "line 1: .* --separator .* --decimal"),
        ("1,234.5\n2,345.5\n", {}, "line 1: .* --separator .* --decimal"),
        ("10,3\n20,45\n", dict(separator=","), "line 1: several columns hold numbers"),
        ("id,t\n1,5\n2\n3,7\n", dict(column=2), "line 3: the cost is missing"),
        ("name,t\na,1\nb,2\n3\n4\n5\n6\n", {}, "line 1: several columns hold numbers"),
        ("a;0,5\nb;<0,1\n", {}, "line 2: .* not a number"),
        ("name;t,\n", {}, "no column holds numbers"),
        ("name,t,\na,1,5\n", dict(column="t"), "line 2: it has 3 columns"),
        ("Run\nlatency\nn/a\n2\n", {}, 'line 3: "n/a" is not a number'),
        ("name,t\n# 1,5\nb,2\n", {}, "line 2: .* a comment or be an item's name"),
        ("op,t\na,1\nb,2\nmean,1.5\n", {}, "line 4: this looks like a sum"),
        ("1e308\n1.5e308\n", {}, "too large"),
        pytest.param("1," * 70_000, {}, "limit of 65536 columns", id="wide"),
        ("0.5\n0,5\n", {}, "line 2: .* does not fit the decimal mark"),
        ("7\n1,234\n", {}, "line 2: .* decimals or thousands"),
        ("a;1.234\nb;5\n", {}, "line 1: .* decimals or thousands"),
        ("1,60\n2,60\n3,86400\n", {}, "line 1: .* one number or two columns"),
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
        ("# id,t\n5,60\n2,70\n", {}, "line 2: .* one number or two columns"),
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
    assert read("10,3\n20,45\n", separator=",", column=2) == [3, 45]
    assert read("1,234\n2,500\n", decimal=".") == [1234, 2500]
    for separator in ("", ",,", "\n", '"', "5"):
        with pytest.raises(ValueError, match="the separator must be one character"):
            read("1\n", separator=separator)


PIECES = [*"ab ,;\t|:\"'\\\n\r", "\r\n", "é", "1", "2.5", "x=3", "#", "SELECT", "total"]
STYLES = [
    dict(quoting=csv.QUOTE_MINIMAL),
    dict(quoting=csv.QUOTE_ALL),
    dict(quoting=csv.QUOTE_NONNUMERIC),
    dict(quoting=csv.QUOTE_NONE, escapechar="\\"),
    dict(doublequote=False, escapechar="\\"),
    dict(quotechar="'"),
    dict(quotechar="'", quoting=csv.QUOTE_ALL),
    dict(dialect="unix"),
]


@pytest.mark.parametrize("style", STYLES, ids=str)
@pytest.mark.parametrize("delimiter", ",;\t| :")
def test_what_csv_writer_writes_is_read(read, style, delimiter):
    rng = random.Random(0)
    for _ in range(100):
        header = rng.sample(["seconds", "task", "a;b, c"], 3)
        header = [name for name in header if name == "seconds" or rng.random() < 0.7]
        text = io.StringIO(newline="")
        writer = csv.writer(text, delimiter=delimiter, **style)
        writer.writerow(header)
        for cost in COSTS:
            words = ["x" * rng.randrange(2) + "".join(rng.choices(PIECES, k=4)) for _ in header]
            words = [each.replace("# ", "#").replace("total", "totals") for each in words]
            writer.writerow(
                cost if a == "seconds" else b for a, b in zip(header, words, strict=True)
            )
        assert read(text.getvalue(), column="seconds") == COSTS, text.getvalue()


@pytest.mark.parametrize("task", ["lr=0.1;bs=32", "SELECT a, b;", "a\tb", "log\n", 'a "b"', "a\0"])
@pytest.mark.parametrize("header", [[], [("seconds", "task")]])
def test_text_beside_the_costs_does_not_hide_the_separator(read, task, header):
    text = io.StringIO(newline="")
    csv.writer(text).writerows([*header, *((cost, task.replace("\0", "?")) for cost in COSTS)])
    assert read(text.getvalue().replace("?", "\0")) == COSTS


@pytest.mark.parametrize(
    "command",
    [
        "ulimit -v 1000000; yes 1.5 | {} plan --costs -",
        "ulimit -v 1000000; {} plan --costs /dev/zero",
        "ulimit -v 200000; {} plan --costs /dev/zero",
        "ulimit -v 200000; truncate -s 1T huge; {} plan --costs huge",
    ],
)
def test_input_past_the_limit_is_refused(command, tmp_path):
    result = run("sh", "-c", command.format(SHOAL), cwd=tmp_path)
    assert result.returncode != 0
    assert "limit of 256 MiB" in result.stderr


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
    options = ("--costs", "-", "--separator", ",", "--column", 2, "--json")
    assert json.loads(output_of(SHOAL, "plan", *options, stdin="10,3\n20,45\n"))["total_cost"] == 48
