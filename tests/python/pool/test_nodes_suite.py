"""The pool's tests pass under `shoal pool` on two nodes.

Each launcher gets some of them. With SHOAL_TEST_WHOLE, each gets all, and also runs them with
the first node taking its part.
"""

import itertools
import os
import re
from pathlib import Path

import pytest

import nodes
import slurm
from jobs import ROOT, SHOAL, output_of

SHARES = {
    "open_mpi": ["pool_streams"],
    "mpich": ["pool", "pool_pickling"],
    "srun": ["pool_standard", "executor"],
    "torchrun": ["pool_faults"],
}
CASES = [(launcher, names, "far") for launcher, names in SHARES.items()]
if os.environ.get("SHOAL_TEST_WHOLE"):
    CASES = list(itertools.product(SHARES, [*SHARES.values(), ["pool_objects"]], ["far", "mixed"]))


@pytest.mark.parametrize(("launcher", "names", "way"), CASES, ids=str)
def test_the_suites_of_one_node_pass(request, tmp_path, launcher, names, way):
    plug_in = ["-p", "far_workers"] if way == "far" else []
    command = [
        *(SHOAL, "pool", "-m", "pytest", "--color=no", "-p", "no:cacheprovider", *plug_in),
        *("--basetemp", tmp_path, "--exitfirst", "--timeout=100", "-m", "not own_node"),
        *("-k", "not [standard and not concurrent"),
        *(Path(__file__).with_name(f"test_{name}.py") for name in names),
    ]
    if launcher == "srun":
        job = [*slurm.srun_on_two_nodes(request.getfixturevalue("in_slurm"), "pmix"), *command]
    else:
        job = nodes.across(getattr(nodes, launcher), 3, 2, *command)
    out = output_of(*job, env={"PYTHONPATH": str(ROOT / "tests/python/support")})
    assert int(re.search(r"(\d+) passed", out)[1]) > 15
    assert "goes on without" not in out
    if plug_in:
        spread, made = map(int, re.search(r"(\d+) of (\d+) pools used", out).groups())
        assert spread > 0.8 * made
