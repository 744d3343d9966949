"""Signal handlers that raise, or end the pool, at any moment of its calls.

SHOAL_TEST_FAULTS and SHOAL_TEST_SEED set the number of interruptions and the first seed.
"""

import os
import sys

import pytest

from jobs import output_of

FAULTS = int(os.environ.get("SHOAL_TEST_FAULTS", "400"))
SEED = int(os.environ.get("SHOAL_TEST_SEED", "0"))
FAULTS_IN_A_JOB = 2000

CAMPAIGN = """
    import dataclasses, faulthandler, itertools, random, threading, shoal

    class Alarm(Exception):
        pass

    @dataclasses.dataclass
    class Row:
        x: int
        def __getstate__(self):
            return [self.x]
        def __setstate__(self, state):
            (self.x,) = state

    def work(row):
        return Row(100 // row.x)

    armed, kept, interruptions = [], [], 0
    def interrupt(*_):
        if armed:
            raise armed.pop()
    signal.signal(signal.SIGALRM, interrupt)
    # Python drops what a handler raises in a finalizer, which a collection may run at any time.
    dropped = []
    sys.unraisablehook = dropped.append

    def again(action):
        '''Interrupts it at a random moment, and then asks again.'''
        global interruptions
        dropped_before = len(dropped)
        try:
            try:
                armed.append(source.choice([KeyboardInterrupt, Alarm]))
                signal.setitimer(signal.ITIMER_REAL, 10 ** source.uniform(-5.7, -2.7))
                value = action()
            finally:
                was_raised = not armed
                armed.clear()
                signal.setitimer(signal.ITIMER_REAL, 0)
        except (KeyboardInterrupt, Alarm) as error:
            armed.clear()
            kept.append(error)  # Its traceback holds the call, which must not keep the pool open.
            interruptions += 1
            return action()
        assert not was_raised or len(dropped) > dropped_before, "the interruption was swallowed"
        return value

    def kinds(results):
        return [each.x if type(each) is Row else type(each) for each in results]

    rows = [Row(x) for x in range(1, 60)]
    right = [work(each) for each in rows]
    mixed = [Row(0), threading.Lock(), *rows]
    mixed_kinds = [ZeroDivisionError, TypeError, *kinds(right)]

    def blocking():
        assert again(lambda: pool.map(work, rows)) == right
        assert again(lambda: pool.apply(work, rows[:1])) == right[0]
        assert kinds(again(lambda: pool.map(work, mixed, 7, return_exceptions=True))) == mixed_kinds

    def getting():
        seen = []
        callback = source.choice([None, seen.append])
        result = again(lambda: pool.map_async(work, mixed, None, callback, return_exceptions=True))
        assert kinds(again(result.get)) == mixed_kinds
        assert callback is None or seen[-1] is result.get()
        assert again(again(lambda: pool.apply_async(work, rows[:1], {}, callback)).get) == right[0]

    def iterating():
        results = again(lambda: pool.imap(work, iter(mixed), return_exceptions=True))
        found = []
        again(lambda: found.extend(results))
        assert kinds(found) == mixed_kinds

    def with_futures():
        future = again(lambda: executor.submit(work, rows[0]))
        assert (again(future.result), again(future.done)) == (right[0], True)
        results, found = again(lambda: executor.map(work, rows)), []
        again(lambda: found.extend(results))
        assert found == right

    faults, first = map(int, sys.argv[1:])
    with shoal.Pool(2) as pool, shoal.ProcessPoolExecutor(2) as executor:
        executor.submit(int).result()
        for seed in itertools.takewhile(lambda _: interruptions < faults, itertools.count(first)):
            faulthandler.dump_traceback_later(60, exit=True)
            source = random.Random(seed)
            try:
                source.choice([blocking, getting, iterating, with_futures])()
            except BaseException as error:
                raise AssertionError(f"seed {seed}") from error
        pool.close()
        pool.join()
    assert len(dropped) <= 2, [each.object for each in dropped]
"""


@pytest.mark.timeout(300 + FAULTS // 10)
def test_after_an_interruption_at_any_moment_asking_again_gives_the_right_answer(script):
    for done in range(0, FAULTS, FAULTS_IN_A_JOB):
        count = min(FAULTS - done, FAULTS_IN_A_JOB)
        output_of(sys.executable, script(CAMPAIGN), count, SEED + 10 * done)


HANDLER = """
    import functools, pytest, shoal
    parent, seen = os.getpid(), []

    def arrive(x):
        if x == 3 and not seen:
            seen.append(x)
            signal.raise_signal(signal.SIGALRM)
        return x

    class Slow(int):
        def __reduce__(self):
            return arrive, (int(self),)
"""


def test_an_alarm_is_the_callers_however_its_handler_is_written(script):
    program = """
    def plain(number, frame):
        raise KeyError
    def tidy(number, frame):
        del number, frame
        raise KeyError
    def once(*arguments):
        signal.signal(signal.SIGALRM, signal.SIG_IGN)
        plain(0, None)
    class Timer:
        def expire(self, reason, number, frame):
            raise KeyError
    with shoal.Pool(1) as pool:
        for handler in plain, tidy, once, functools.partial(Timer().expire, "late"):
            signal.signal(signal.SIGALRM, handler)
            seen.clear()
            result = pool.map_async(Slow, range(9), return_exceptions=True)
            with pytest.raises(KeyError):
                result.get()
            assert result.get() == list(range(9))
    """
    output_of(sys.executable, script(HANDLER + program))


def test_a_handler_may_end_the_pool_whose_results_it_interrupts(script):
    program = """
    def terminate(*_):
        pool.terminate()
    def close_and_join(*_):
        pool.close()
        pool.join()
    for handler, callback in [(a, b) for a in (terminate, close_and_join) for b in (None, len)]:
        signal.signal(signal.SIGALRM, handler)
        seen.clear()
        pool = shoal.Pool(1)
        assert pool.map_async(Slow, range(9), callback=callback).get() == list(range(9))
        while "RUN" in repr(pool):
            time.sleep(0.001)
    """
    output_of(sys.executable, script(HANDLER + program))
