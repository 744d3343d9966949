"""Runs real jobs for the tests. As a program, it is one rank of a test marked with `on_ranks`."""

import atexit
import contextlib
import functools
import importlib
import inspect
import json
import os
import re
import select
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from pathlib import Path

ROOT = Path(__file__).parents[3]
# A rank imports its test's module by name.
TEST_FOLDERS = [str(each) for each in (ROOT / "tests/python").glob("[a-z]*/")]
SHOAL = str(Path(sys.executable).with_name("shoal"))
DEADLINE = 200
# Open MPI's launcher prints this if its child, which makes the same call, has been quicker.
OPEN_MPI_RACE = re.compile(r"\[\S+\] plm:rsh: Warning: setpgid.* failed in parent .*\n")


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
        self.variables = dict([self._marker.split("=")], GLOO_SOCKET_IFNAME="lo")
        streams = dict(stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.process = subprocess.Popen(
            [str(each) for each in command],
            env=inherited | self.variables | (env or {}),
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
        err = err and OPEN_MPI_RACE.sub("", err)
        return subprocess.CompletedProcess(self.process.args, self.process.returncode, out, err)


def run(*command, stdin=None, **options):
    with Job(*command, **options) as job:
        return job.finish(stdin)


def output_of(*command, **options):
    result = run(*command, **options)
    assert result.returncode == 0, f"{result.stdout}\n{result.stderr}"
    return result.stdout


@functools.cache
def _fork_server():
    server = Job(sys.executable, Path(__file__).with_name("forked_ranks.py"), stderr=None)
    atexit.register(server.__exit__)
    return server


def _environments(count, folder):
    """What `shoal run` gives each rank, but for thread limits, which `setup()` then applies."""
    output_of(SHOAL, "run", "-n", count, "sh", "-c", 'env -0 >"$0/$RANK"', folder)
    for rank in range(count):
        entries = os.fsdecode(Path(folder, str(rank)).read_bytes()).split("\0")[:-1]
        pairs = (entry.split("=", 1) for entry in entries)
        yield {name: value for name, value in pairs if "_THREADS" not in name}


def _output_of_forked(count, target):
    server = _fork_server()
    process = server.process
    with tempfile.TemporaryDirectory() as folder:
        (log := Path(folder, "log")).touch()
        # With the server's marker, what the ranks start counts among its survivors.
        environments = [each | server.variables for each in _environments(count, folder)]
        job = dict(environments=environments, folder=os.getcwd(), log=str(log), target=target)
        try:
            print(json.dumps(job), file=process.stdin, flush=True)
            assert select.select([process.stdout], [], [], DEADLINE)[0], log.read_text()
            statuses = json.loads(process.stdout.readline())
            wait_for(lambda: server.survivors() == [process.pid], "the job's processes to end")
        except BaseException:
            _fork_server.cache_clear()
            server.__exit__()
            raise
        assert statuses == [0] * count, log.read_text()
        return log.read_text()


def _uses_pytorch(body):
    return Path(inspect.getfile(body)).parent.name == "torch" or "torch" in inspect.getsource(body)


def on_ranks(*counts, ends_the_job=False):
    """Runs a test on each rank of a job, once per count of ranks. It gets the world group.

    Unless it ends the job, it also runs on several nodes, in one job with other such tests.
    Such a test cannot count on a fresh interpreter. So if it uses PyTorch, its ranks on one node
    are forked from a process that has imported that.
    """

    def decorate(body):
        @functools.wraps(body)
        def test():
            target = f"{body.__module__}:{body.__name__}"
            for count in counts:
                if _uses_pytorch(body) and not ends_the_job:
                    out = _output_of_forked(count, target)
                else:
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
