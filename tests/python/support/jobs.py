"""Runs real jobs for the tests. As a program, it is one rank of a test marked with `on_ranks`."""

import contextlib
import functools
import importlib
import inspect
import os
import re
import shutil
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[3]
# A rank imports its test's module by name.
TEST_FOLDERS = [str(each) for each in (ROOT / "tests/python").glob("[a-z]*/")]
SHOAL = str(Path(sys.executable).with_name("shoal"))
DEADLINE = 200


def wait_for(condition, what="the condition"):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)


def is_stopped(pid):
    return "\tT " in Path(f"/proc/{pid}/status").read_text()


def cannot_run(reason):
    """Skips a test for users, and fails it in CI."""
    import pytest

    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def require(program):
    """The path of an outside program."""
    path = shutil.which(program, path=f"{os.environ['PATH']}:/usr/sbin")
    if path is None:
        cannot_run(f"{program} is not installed")
    return path


def mpirun():
    """Open MPI's, on this machine."""
    return [require("mpirun.openmpi"), "--allow-run-as-root", "--oversubscribe"]


def expect_digits_learnt(out):
    assert float(re.search(r"([\d.]+)% of \d+ held-out", out)[1]) >= 95


class Job:
    """A command, and all processes that descend from it. None may be left when it ends."""

    def __init__(self, *command, env=None, **options):
        self._marker = f"SHOAL_TEST_JOB={uuid.uuid4()}"
        inherited = {name: value for name, value in os.environ.items() if "_THREADS" not in name}
        own = dict([self._marker.split("=")], GLOO_SOCKET_IFNAME="lo")
        streams = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.process = subprocess.Popen(
            [str(each) for each in command],
            env=inherited | own | (env or {}),
            text=True,
            start_new_session=True,
            **(streams | options),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for pid in self.survivors():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        self.process.__exit__(None, None, None)

    def survivors(self):
        found = []
        for path in Path("/proc").glob("[0-9]*/environ"):
            with contextlib.suppress(OSError):
                if self._marker.encode() in path.read_bytes():
                    found.append(int(path.parent.name))
        return found

    def read_lines(self, count):
        """The next lines of output, read so that `finish` gets all that follow."""
        data = b""
        while data.count(b"\n") < count:
            byte = os.read(self.process.stdout.fileno(), 1)
            assert byte, self.finish()
            data += byte
        return data.decode().splitlines()

    def finish(self, stdin=None):
        out, err = self.process.communicate(stdin, timeout=DEADLINE)
        wait_for(lambda: not self.survivors(), "the job's processes to end")
        return subprocess.CompletedProcess(self.process.args, self.process.returncode, out, err)


def run(*command, stdin=None, **options):
    with Job(*command, **options) as job:
        return job.finish(stdin)


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return result.stdout


def on_ranks(*counts, ends_the_job=False):
    """Runs a test on each rank of a job, once per count of ranks. It gets the world group.

    Unless it ends the job, it also runs on several nodes, in one job with other such tests.
    """

    def decorate(body):
        @functools.wraps(body)
        def test():
            for count in counts:
                target = f"{body.__module__}:{body.__name__}"
                out = output_of(SHOAL, "run", "-n", count, __file__, target)
                assert out.count("passed") == count

        test.__signature__ = inspect.Signature()
        test.counts = () if ends_the_job else counts
        return test

    return decorate


def be_a_rank(targets):
    import shoal

    sys.path += TEST_FOLDERS
    shoal.setup(timeout=100)
    for target in targets:
        module, name = target.split(":")
        body = getattr(importlib.import_module(module), name).__wrapped__
        # A test may break its group, and may leave PyTorch initialised.
        body(shoal.world() if len(targets) == 1 else shoal.world().split(0))
        if (
            target != targets[-1]
            and (dist := sys.modules.get("torch.distributed"))
            and dist.is_initialized()
        ):
            dist.destroy_process_group()
        os.write(1, b"passed\n")


if __name__ == "__main__":
    be_a_rank(sys.argv[1:])
