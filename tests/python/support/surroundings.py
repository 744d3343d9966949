"""Words that run the command after them in hard surroundings."""

import contextlib
import os
import stat
import subprocess
import sys
import uuid
from pathlib import Path

from jobs import ROOT, cannot_run, require
from nodes import quoted

NOBODY = 65534


def with_mounts(*commands):
    """The mounts vanish with the command."""
    as_root = [] if os.geteuid() == 0 else ["--map-root-user"]
    program = " && ".join([*(quoted(*each) for each in commands), 'exec "$@"'])
    words = [require("unshare"), *as_root, "--mount", "sh", "-c", program, "sh"]
    trial = subprocess.run([*words, "true"], capture_output=True, text=True)
    if trial.returncode != 0:
        cannot_run(f"cannot make private mounts: {trial.stderr}")
    return words


def with_small_dev_shm():
    return with_mounts(["mount", "-t", "tmpfs", "-o", "size=64m", "none", "/dev/shm"])


def as_nobody(scratch):
    """Of directories that are closed to others, it sees only Python, the checkout and `scratch`."""
    if os.geteuid() != 0:
        cannot_run("becoming another user needs root")
    scratch.chmod(0o777)
    needed = [Path(each).resolve() for each in (sys.base_prefix, sys.prefix, ROOT, scratch)]
    keep, cover, restore = [["mount", "-t", "tmpfs", "none", "/run"]], set(), []
    for number, path in enumerate(needed):
        if closed := [each for each in path.parents if not each.stat().st_mode & stat.S_IXOTH]:
            keep.append(["mount", "--mkdir", "--bind", path, f"/run/{number}"])
            cover.add(("mount", "-t", "tmpfs", "none", closed[-1]))
            restore.append(["mount", "--mkdir", "--bind", f"/run/{number}", path])
    become = f"setpriv --reuid={NOBODY} --regid={NOBODY} --clear-groups".split()
    return [*with_mounts(*keep, *cover, *restore), *become]


@contextlib.contextmanager
def under_cpu_quota():
    """In a cgroup whose parent may use half a CPU."""
    v1 = Path("/sys/fs/cgroup/cpu")
    parent = (v1 if v1.is_dir() else v1.parent) / f"shoal-test-{uuid.uuid4()}"
    with contextlib.ExitStack() as stack:
        try:
            for directory in (parent, parent / "child"):
                directory.mkdir()
                stack.callback(directory.rmdir)
            (parent / ("cpu.cfs_quota_us" if v1.is_dir() else "cpu.max")).write_text("50000")
        except OSError as error:
            cannot_run(f"cannot make a cgroup with a CPU quota: {error}")
        yield ["sh", "-c", f'echo $$ > {parent}/child/cgroup.procs; exec "$@"', "sh"]
