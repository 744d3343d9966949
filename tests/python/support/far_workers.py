"""A pytest plug-in for `shoal pool` on two nodes, under which all items run on the second.

Left alone, the first node would finish most small maps before another could help. So it gets one
further worker, which is kept busy until its pool is closed.
"""

import itertools
import os
import tempfile
import time

from shoal._pool import calls, nodes, runtime

divide, start, close = nodes.divide, runtime.PoolRuntime.__init__, runtime.PoolRuntime.close


def divide_unfairly(processes):
    shares = divide(processes)
    return shares and [1, sum(shares)]


def stay_busy(path):
    while os.path.exists(path):
        time.sleep(0.005)


def start_and_occupy(self, options, at_exit):
    start(self, options, at_exit)
    self.flag = tempfile.NamedTemporaryFile()  # noqa: SIM115
    if self.workers == self.local_workers:
        return
    self.workers -= 1
    with runtime.on_this_node():
        call = calls.SingleCall(self, stay_busy, (self.flag.name,), {})
    call.start()
    self._single_calls = itertools.count()
    while not call.job.has_started() and not call.job.is_over:
        time.sleep(0.001)


def release_and_close(self):
    self.flag.close()
    close(self)


def pytest_configure():
    nodes.divide = divide_unfairly
    runtime.PoolRuntime.__init__ = start_and_occupy
    runtime.PoolRuntime.close = release_and_close
