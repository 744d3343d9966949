"""Tasks that the workers of any pool can import, and checks on what pools leave behind."""

import contextlib
import gc
import multiprocessing
import os
import signal
import tempfile
import threading
import time
from multiprocessing import forkserver, resource_sharer, resource_tracker
from pathlib import Path

import numpy as np

from jobs import wait_for

START_METHODS = ["fork", "forkserver", "spawn"]
state = None


def square(x):
    return x * x


def subtract(a, b=0):
    return a - b


def echo(x):
    return x


def pid_of(_=None):
    return os.getpid()


def invert(x):
    return 1 / x


def remember(*values):
    global state
    state = values


def recall(_=None):
    return state


def count_and_report():
    lock, counter, queue = state
    with lock:
        counter.value += 1
    queue.put(multiprocessing.parent_process().pid)


def send_on(connection, value):
    connection.send(value)


def make_lock():
    return threading.Lock()


def wait_for_file(path):
    if path is not None:
        Path(f"{path}.waiting").touch()
        wait_for(Path(path).exists)
    return path


def die(how=signal.SIGKILL):
    os.kill(os.getpid(), how)


def stall(*_):
    time.sleep(3600)


class Tally(np.ndarray):
    def __reduce__(self):
        return _open_tally, self.place


def _open_tally(*place):
    path, shape, dtype = place
    tally = np.memmap(path, dtype, "r+", shape=shape).view(Tally)
    tally.place = place
    return tally


def tally(shape, dtype):
    """Zeros that workers can write to on any node, since made-up nodes share their files."""
    file = tempfile.NamedTemporaryFile()  # noqa: SIM115
    file.truncate(np.empty(shape, dtype).nbytes)
    made = _open_tally(file.name, shape, dtype)
    made.file = file
    return made


def descendants(pid=None):
    children = {}
    for path in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            parent = int(path.read_text().rpartition(")")[2].split()[1])
            children.setdefault(parent, []).append(int(path.parent.name))
    found = list(children.get(pid or os.getpid(), []))
    for each in found:
        found += children.get(each, [])
    return set(found)


def descriptors(pid="self"):
    """What each of a process's descriptors leads to."""
    targets = {}
    for path in Path(f"/proc/{pid}/fd").iterdir():
        with contextlib.suppress(OSError):
            targets[path] = os.readlink(path)
    return targets


def shared_bytes():
    """In all pools' files for large data that this process has open."""
    sizes = {}
    for path, target in descriptors().items():
        with contextlib.suppress(OSError):
            if "shoal-pool-data" in target:
                status = path.stat()
                sizes[status.st_ino] = status.st_blocks * 512
    return sum(sizes.values())


@contextlib.contextmanager
def leaving_nothing():
    def holdings():
        gc.collect()
        shared = {each for each in descriptors().values() if "shoal" in each}
        return descendants(), set(os.listdir("/proc/self/task")), shared

    # These two last.
    resource_tracker.ensure_running()
    forkserver.ensure_running()
    before = holdings()
    yield
    resource_sharer.stop()
    wait_for(lambda: all(map(set.issubset, holdings(), before)), "pools to leave nothing")
