"""The wheel from scripts/wheel in a clean environment, under each MPI that it has a plug-in for."""

import json
import os
import re
import shutil
import subprocess
import sys

import pytest

from jobs import ROOT, expect_digits_learnt, output_of, require
from nodes import ON_NODE, across, by_hand, cluster, mpich, open_mpi
from surroundings import with_mounts

pytestmark = pytest.mark.timeout(1800)
VERSION = "{}.{}".format(*sys.version_info)

# It prints the nodes, a sum, and the plug-in that is loaded. An argument is an MPI to load first.
JOB = """
import ctypes, os, re, sys, numpy as np, shoal
for library in sys.argv[1:]:
    ctypes.CDLL(library, ctypes.RTLD_GLOBAL)
env = shoal.setup(timeout=60)
sums = {shoal.world().all_reduce(np.ones(count)).mean() for count in (1, 9000, 900_000)}
plug_ins = set(re.findall(r"libshoal_(\\w+)", open("/proc/self/maps").read()))
os.write(1, f"{env.node_count} {max(sums)} {len(sums)} {','.join(plug_ins)}\\n".encode())
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    """A virtual environment with the wheel, and the programs."""
    require("micromamba")
    subprocess.run([ROOT / "scripts/wheel", VERSION], check=True)
    wheel = max(ROOT.glob(f"dist/*cp{VERSION.replace('.', '')}*2_28*"), key=os.path.getmtime)
    home = tmp_path_factory.mktemp("wheel")
    subprocess.run([sys.executable, "-m", "venv", home], check=True)
    install = [home / "bin/pip", "install", "--quiet", "--only-binary=:all:"]
    subprocess.run([*install, wheel, "scikit-learn", "torch==2.13.0"], check=True)
    shutil.copy(ROOT / "examples/digits.py", home)
    (home / "job.py").write_text(JOB)
    return home


def job(home, *arguments):
    return [home / "bin/python", home / "job.py", *arguments]


def from_conda_forge(package):
    prefix = ROOT / "build/peers" / package.partition("=")[0]
    if not (prefix / "conda-meta").is_dir():
        create = ["micromamba", "create", "--yes", "--quiet", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, package], check=True)
    return prefix


POOL = "import shoal; print(shoal.Pool(2).map(abs, [-1]), shoal.plan(2, 4).makespan)"


def test_it_needs_none_of_the_systems_libraries_and_no_mpi(home):
    listed = output_of(require("ldconfig"), "-p")
    paths = re.findall(r"=> (\S+/lib(?:hwloc|hwy|fmt|xml2|udev|mpi|mpich)\.so\S*)", listed)
    libraries = set(map(os.path.realpath, paths))
    assert libraries
    without = with_mounts(*(["mount", "--bind", "/dev/null", each] for each in libraries))
    expect_digits_learnt(
        output_of(*without, home / "bin/shoal", "run", "-n", 4, "digits.py", cwd=home)
    )
    assert output_of(*without, home / "bin/python", "-c", POOL) == "[1] 2.0\n"
    info = json.loads(output_of(*without, home / "bin/shoal", "info", "--json"))
    assert info["mpi"]["plugins"] == ["openmpi", "mpich", "abi"]


def test_it_runs_on_glibc_2_28(home):
    tools = ROOT / f"build/wheel/tools-{VERSION}"
    old = tools / "x86_64-conda-linux-gnu/sysroot/lib64"
    python = [
        old / "ld-linux-x86-64.so.2",
        "--library-path",
        f"{old}:{tools}/lib",
        tools / "bin/python",
    ]
    program = f"{POOL}; import os; print(os.confstr('CS_GNU_LIBC_VERSION'), shoal.world().size)"
    packages = {"PYTHONPATH": str(home / f"lib/python{VERSION}/site-packages")}
    out = output_of(home / "bin/shoal", "run", "-n", 2, *python, "-c", program, env=packages)
    assert sorted(out.splitlines()) == ["[1] 2.0"] * 2 + ["glibc 2.28 2"] * 2


@pytest.mark.parametrize(
    ("launcher", "plug_in"), [(open_mpi, "openmpi"), (mpich, "mpich"), (by_hand, "")]
)
def test_two_nodes_with_what_the_system_has(home, launcher, plug_in):
    assert output_of(*across(launcher, 3, 2, *job(home))) == f"2 3.0 1 {plug_in}\n" * 3


def on_two_nodes(prefix, launcher, *command):
    way = (
        ["-bootstrap", "ssh", "-bootstrap-exec"]
        if "intel" in prefix.name
        else ["-launcher", "ssh", "-launcher-exec"]
    )
    settings = [
        f"LD_LIBRARY_PATH={prefix}/lib",
        f"I_MPI_ROOT={prefix}",
        f"PATH={prefix}/bin:{os.environ['PATH']}",
    ]
    settings += ["FI_PROVIDER=tcp", "MPIR_CVAR_CH4_NETMOD=ofi"]
    hosts = ["-iface", "eth0", "-hosts", "node0,node1", "-ppn", "1", "-n", "2"]
    return output_of(
        *cluster(2), *settings, prefix / "bin" / launcher, *way, ON_NODE, *hosts, *command
    )


@pytest.mark.parametrize(("name", "launcher"), [("mpich", "mpiexec"), ("intel", "mpiexec.hydra")])
@pytest.mark.parametrize(
    ("library", "plug_in"), [("libmpi.so.12", "mpich"), ("libmpi_abi.so.1", "abi")]
)
def test_the_plug_in_fits_the_mpi_that_the_program_has_loaded(
    home, name, launcher, library, plug_in
):
    out = on_two_nodes(ROOT / "build/peers" / name, launcher, *job(home, library))
    assert out == f"2 2.0 1 {plug_in}\n" * 2


def test_mvapich(home):
    out = on_two_nodes(from_conda_forge("mvapich=4.1"), "mpiexec", *job(home))
    assert out == "2 2.0 1 mpich\n" * 2


def test_apptainer_under_mpich(home, tmp_path):
    """The image is empty, and has the host's programs bound into it."""
    prefix = from_conda_forge("apptainer=1.4.5")
    for name in ("bin", "lib", "lib64"):
        (tmp_path / name).symlink_to(f"usr/{name}")
    binds = ",".join({"/usr", "/etc", sys.base_prefix, str(home)})
    inside = ["env", f"PATH={prefix}/bin:{os.environ['PATH']}", "apptainer", "--silent", "exec"]
    inside += ["--no-privs", "--bind", binds, tmp_path]
    out = output_of(require("mpiexec.mpich"), "-launcher", "fork", "-n", 2, *inside, *job(home))
    assert out == "1 2.0 1 \n" * 2
