"""A pytest plug-in for `shoal pool` on two nodes, under which all items run on the second.

Left alone, the first node would finish most small maps before another could help. So it gets one
further worker, which is kept busy until its pool ends.
"""

import contextlib
import itertools
import math
import os
import tempfile
import time

from shoal._pool import calls, nodes, runtime

divide, start = nodes.divide, runtime.PoolRuntime.__init__
close, join = runtime.PoolRuntime.close, runtime.PoolRuntime.join
is_spread = []


def divide_unfairly(processes):
    shares = divide(processes)
    return shares and [1, sum(shares)]


def stay_busy(path):
    """A pool that is closed may cancel its calls next, so only a join ends this at once."""
    deadline = math.inf
    with contextlib.suppress(FileNotFoundError):
        while time.monotonic() < deadline:
            if os.path.getsize(path):
                deadline = min(deadline, time.monotonic() + 1)
            time.sleep(0.005)


def start_and_occupy(self, options, at_exit):
    start(self, options, at_exit)
    self.flag = tempfile.NamedTemporaryFile()  # noqa: SIM115
    is_spread.append(self.workers > self.local_workers)
    if not is_spread[-1]:
        return
    self.workers -= 1
    with runtime.on_this_node():
        call = calls.SingleCall(self, stay_busy, (self.flag.name,), {})
    call.start()
    self._single_calls = itertools.count()
    while not call.job.has_started() and not call.job.is_over:
        time.sleep(0.001)


def warn_and_close(self):
    with contextlib.suppress(ValueError):  # It was joined before.
        self.flag.truncate(1)
    close(self)


def release_and_join(self):
    self.flag.close()
    join(self)


def pytest_terminal_summary(terminalreporter):
    terminalreporter.line(f"{sum(is_spread)} of {len(is_spread)} pools used the second node")


def pytest_configure():
    nodes.divide = divide_unfairly
    runtime.PoolRuntime.__init__ = start_and_occupy
    runtime.PoolRuntime.close = warn_and_close
    runtime.PoolRuntime.join = release_and_join
