"""Workers on other nodes see what forked ones would, or the pool stays on the first."""

import textwrap

import pytest

from jobs import run


@pytest.fixture
def save(tmp_path):
    def write(**modules):
        for name, source in modules.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(source))

    return write


def quiet_output(command):
    result = run(*command)
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def test_other_nodes_see_what_a_fork_would(job, tmp_path):
    (tmp_path / "settings.py").write_text(
        "import argparse, threading\n"
        "SCALE, TABLE, MODEL, LOCK, MISSING = 1, {}, None, threading.Lock(), object()\n"
        "FLAGS = argparse.Namespace(rate=0)\n"
        "class Config:\n    depth = 0\n"
        "def look(key, table=TABLE, flags=FLAGS):\n    return table.get(key, MISSING), flags.rate\n"
        "def step():\n    return 'old'\n"
        "Unnamed, RANGE, HOOKS = type('Other', (), {}), range(0), []\n"
        "FILE = None\ndef connect():\n    global FILE\n    FILE = open(__file__)\n"
    )
    source = """
    import decimal, random, settings, warnings
    from dataclasses import MISSING as THEIRS
    from settings import MISSING, TABLE, Unnamed
    say("ran")
    RANGE = settings.RANGE = range(6)
    settings.HOOKS.append(lambda: len(RANGE))
    settings.SCALE, settings.MODEL, settings.Config.depth = 3, np.arange(100_000), 5
    TABLE["a"], settings.FLAGS.rate, settings.step = 4, 0.5, lambda: "new"
    decimal.getcontext().prec = 3
    np.seterr(divide="raise")
    os.environ["CHOICE"] = "x"
    os.chdir(os.path.dirname(__file__))
    WORDS, STATE = {str(x): x for x in range(1000)}, None
    np.save("rows.npy", np.arange(9))
    ROWS = np.load("rows.npy", "r")

    class Point(collections.namedtuple("Base", "x")):
        def more(self):
            return Point(self.x + WORDS["7"])

    def start(value):
        global STATE
        STATE = value

    def facts(point):
        import dataclasses
        return (
            (settings.SCALE, int(settings.MODEL[-1]), settings.Config.depth, settings.step()),
            (settings.look("a"), settings.look("b")[0] is MISSING, TABLE is settings.TABLE),
            (Unnamed is settings.Unnamed, settings.HOOKS[0]()),
            (THEIRS is dataclasses.MISSING, str(decimal.Decimal(1) / 3), np.geterr()["divide"]),
            (os.environ["CHOICE"], os.getcwd(), hash("word"), STATE, point.more(), int(ROWS[8])),
        )

    with shoal.Pool(None, start, (8,)) as pool:
        STATE = 8
        assert everywhere(pool, facts, Point(1)) == facts(Point(1))
    with shoal.Pool(seed=3) as pool:
        drawn = pool.map(lambda _: placed(lambda _: random.random(), 0), range(100))
    with shoal.Pool(1, seed=3) as pool:
        assert pool.map(lambda _: random.random(), range(100)) == [x for _, x in drawn]
    settings.connect()
    try:
        with shoal.Pool() as pool:
            everywhere(pool, abs, 0)
    except shoal.Error as error:
        say(error)
    """
    result = run(*job(source))
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    ran, refusal = result.stdout.splitlines()
    assert (ran, refusal.startswith("settings.FILE is a TextIOWrapper")) == ("ran", True)


LIBRARY = """
    import collections, dataclasses, enum, functools, math, sqlite3, threading, numpy as np, early

    class Mode(enum.Enum):
        FAST, EXACT = 1, 2
    class Config:
        _instance = None
        class Train:
            rate = 1
        def __init__(self):
            self.lock, self.scale = threading.Lock(), 1
        @classmethod
        def get(cls):
            cls._instance = cls._instance or cls()
            return cls._instance
        def act(self):
            return "old"
    class Client:
        def __init__(self):
            self.base, self.retries = sqlite3.connect(":memory:"), 0
    class Attributes(dict):
        __getattr__ = dict.__getitem__
    @dataclasses.dataclass(frozen=True)
    class Point:
        x: int = early.N

    def make_counter():
        count = 0
        def counter(more=0):
            nonlocal count
            count += more
            return count
        return counter
    def counted(function):
        calls = []
        @functools.wraps(function)
        def wrapper(*arguments):
            calls.extend(arguments)
            return len(calls)
        return wrapper

    MODE, MISSING, SMALL, LARGE, backend = Mode.FAST, object(), {"n": 1}, {"n": 100}, math
    ACTIVE, TABLE, CLIENT, counter = SMALL, {"a": MISSING}, Client(), make_counter()
    WEIGHTS, TALLY, NAMED = np.zeros(2), collections.Counter(), Attributes(n=1)
    UNTOUCHED = threading.Event()

    def weigh(weights=WEIGHTS, tally=TALLY, *, n=early.N):
        return int(weights[0]), weights is WEIGHTS, tally["a"], n
    def retry(count):
        CLIENT.retries = count
    def canonical(text):
        return text.lower()
    def double(x):
        return 2 * x
    @counted
    def noted():
        pass
    @functools.cache
    def options():
        return {"scale": 1}
    @functools.singledispatch
    def kind(x):
        return "any"
"""


def test_the_programs_modules_are_as_it_has_left_them(job, save, tmp_path):
    save(early="N = 1", library=LIBRARY, by_path="VALUE = 1")
    (tmp_path / "by_path.py").rename(tmp_path / "plug-in.py")
    source = """
    import cmath, functools, importlib.util, early
    early.N = 5
    import library
    from library import MISSING, TABLE, Config, Mode, canonical

    path = os.path.join(os.path.dirname(__file__), "plug-in.py")
    spec = importlib.util.spec_from_file_location("plug_in", path)
    plug_in = sys.modules["plug_in"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(plug_in)

    def set_all(module, **values):
        vars(module).update(values)
    set_all(library, MODE=Mode.EXACT, ACTIVE=library.LARGE, backend=cmath)
    set_all(plug_in, VALUE=2)
    set_all(Config.get(), scale=3)
    for holder, name, value in (Config.Train, "rate", 4), (Config, "act", lambda _: "new"):
        setattr(holder, name, value)
    library.WEIGHTS.fill(7), library.TALLY.update("aa"), TABLE.update(b=1), library.retry(6)
    library.counter(8), library.noted(0, 0), library.kind.register(int, lambda _: "int")
    library.options()["scale"] = 9
    library.double = functools.wraps(library.double)(lambda x, old=library.double: old(x) + 1)

    class Key:
        def __new__(cls, text):
            vars(self := super().__new__(cls))["text"] = canonical(text)
            return self
        def __getnewargs__(self):
            return (self.text,)
    KEY, ROW = Key("A"), [MISSING]

    def facts(_, default=MISSING):
        lib = library
        return (
            (lib.MODE is Mode.EXACT, Mode.FAST.value, lib.SMALL["n"], lib.ACTIVE is lib.LARGE),
            (lib.backend.__name__, Config.get().scale, Config.Train.rate, Config().act()),
            (lib.weigh(), lib.Point().x, lib.counter(), lib.noted(), lib.double(1), lib.NAMED.n),
            (lib.CLIENT.retries, lib.CLIENT.base.execute("select 1").fetchone(), plug_in.VALUE),
            (default is MISSING, ROW[0] is lib.MISSING, TABLE["a"] is MISSING, TABLE is lib.TABLE),
            (lib.options()["scale"], lib.kind(0), KEY.text, lib.UNTOUCHED.is_set()),
        )

    with shoal.Pool() as pool:
        assert (found := everywhere(pool, facts)) == facts(0), found
    """
    quiet_output(job(source))


def test_imported_names_draw_from_each_workers_own_streams(job, save):
    save(dice="from random import randint\ndef throw():\n    return randint(0, 10**15)")
    source = """
    import dice
    from random import random
    from numpy.random import normal
    def draw(_):
        return random(), normal(), dice.throw()
    def draw_all(workers, seed):
        with shoal.Pool(workers, seed=seed) as pool:
            everywhere(pool, abs, 0)
            later = lambda _: (*draw(0), random(), normal())
            return [x for _, x in pool.starmap(placed, [(later, 0)] * 100)]
    assert [len(set(each)) for each in zip(*draw_all(6, None))] == [100] * 5
    assert draw_all(6, 3) == draw_all(1, 3)
    """
    quiet_output(job(source))


def test_settings_of_installed_packages_are_those_of_the_program(job, tmp_path):
    source = """
    import csv, json, logging, matplotlib, mimetypes, pandas, sklearn, string
    from mpmath import *

    def ring(*_):
        raise TimeoutError
    def configure():
        mp.dps = 40
        string.digits = "01"
        mimetypes.suffix_map.update({".a": ".b"})
        sklearn.set_config(assume_finite=True)
        np.set_printoptions(precision=2)
        pandas.set_option("display.precision", 1), matplotlib.rc("font", size=7)
        csv.field_size_limit(5), os.umask(0o27), signal.signal(signal.SIGALRM, ring)
        os.environ["TZ"] = "UTC-3"
        time.tzset()
        logging.basicConfig(filename=sys.argv[1], filemode="w", level="INFO", format="%(message)s")

    def facts(_):
        logging.info(here())
        try:
            signal.raise_signal(signal.SIGALRM)
        except TimeoutError:
            with mp.workdps(mp.dps + 5):
                root = str(sqrt(mpf(2)))
        return (
            (root, string.digits, mimetypes.suffix_map[".a"], str(np.array([1 / 3]))),
            (sklearn.get_config()["assume_finite"], csv.field_size_limit(), os.umask(0o27)),
            (time.localtime(0).tm_hour, str(pandas.Series([1 / 3]))),
            matplotlib.rcParams["font.size"],
        )

    configure()
    logging.info("first")
    with shoal.Pool() as pool:
        assert (found := everywhere(pool, facts)) == facts(0), found
    logging.info("last")
    """
    quiet_output(job(source, log := tmp_path / "log"))
    first, *lines, last = log.read_text().splitlines()
    assert (first, set(lines), last) == ("first", {"node0", "node1"}, "last")


def test_what_no_copy_can_repeat_keeps_the_pool_on_the_first_node(job, save, tmp_path):
    save(report=f"OUT = open({str(tmp_path / 'report')!r}, 'w', buffering=1)")
    source = """
    import csv
    def start():
        csv.register_dialect("bars", delimiter="|")
    def split(_):
        return tuple(next(csv.reader(["a|b"], "bars")))
    def nodes_with(initializer):
        with shoal.Pool(None, initializer) as pool:
            assert everywhere(pool, split) == ("a", "b")
            return len(set(pool.schedule().nodes))
    start()
    say(nodes_with(None), nodes_with(start))
    import report
    print("header", file=report.OUT)
    say(nodes_with(start))
    """
    result = run(*job(source))
    assert (result.returncode, result.stdout) == (0, "1 2\n1\n"), result.stderr
    assert "sets through csv.register_dialect" in result.stderr
    assert "report.py:1 writes a file" in result.stderr
    assert (tmp_path / "report").read_text() == "header\n"
