"""Installs the last commit in each way, outside the checkout, and runs the demo's job on it.

SHOAL_TEST_PYTHONS lists the interpreters. Each install is a whole build, so this takes a while.
"""

import os
import shutil
import subprocess
import sys

import pytest

from jobs import ROOT, expect_digits_learnt, output_of, require

PYTHONS = os.environ.get("SHOAL_TEST_PYTHONS", "").split() or [sys.executable]
CLANG = os.environ.get("SHOAL_TEST_CLANG", "clang++")
pytestmark = pytest.mark.timeout(1800)


def build(*command, **variables):
    subprocess.run([str(each) for each in command], env=os.environ | variables, check=True)


@pytest.fixture
def clone(tmp_path):
    build("git", "clone", "--quiet", ROOT, tmp_path / "clone")
    return tmp_path / "clone"


def expect_demo(python, requirement, scratch, **variables):
    venv = scratch / "venv"
    build(python, "-m", "venv", venv)
    build(venv / "bin/pip", "install", "--quiet", requirement, "scikit-learn", **variables)
    shutil.copy(ROOT / "examples/digits.py", scratch)
    shutil.rmtree(scratch / "clone")
    out = output_of(venv / "bin/shoal", "run", "-n", 4, "digits.py", cwd=scratch)
    expect_digits_learnt(out)
    assert "All 4 ranks hold the same bits" in out
    pooled = "import shoal; print(shoal.Pool(2).map(abs, [-1]), shoal.plan(2, 4).makespan)"
    assert output_of(venv / "bin/python", "-c", pooled, cwd=scratch) == "[1] 2.0\n"


@pytest.mark.parametrize("python", PYTHONS)
def test_a_git_address(python, clone, tmp_path):
    expect_demo(python, f"git+file://{clone}", tmp_path)


def test_an_sdist_with_clang(clone, tmp_path):
    build(sys.executable, "-m", "build", "--sdist", "--outdir", tmp_path, clone)
    expect_demo(PYTHONS[0], *tmp_path.glob("*.tar.gz"), tmp_path, CXX=require(CLANG))


@pytest.mark.parametrize("compiler", ["g++", CLANG])
def test_a_cmake_project(compiler, clone, tmp_path):
    prefix, project = tmp_path / "prefix", tmp_path / "project"
    build("cmake", "-S", clone, "-B", clone / "out", "-GNinja", CXX=require(compiler))
    build("cmake", "--build", clone / "out")
    build("cmake", "--install", clone / "out", "--prefix", prefix)
    shutil.move(clone / "examples", project)
    shutil.rmtree(clone)
    build(
        "cmake",
        "-S",
        project,
        "-B",
        project,
        "-GNinja",
        f"-DCMAKE_PREFIX_PATH={prefix}",
        CXX=compiler,
    )
    build("cmake", "--build", project)
    out = output_of(prefix / "bin/shoal", "run", "-n", 3, project / "line_fit")
    assert out == "3 ranks: y = 3.000 x + 2.000\n"

    (found,) = prefix.glob("**/pkgconfig/shoal.pc")
    flags = output_of("pkg-config", "--cflags", "--libs", found).split()
    where = f"-Wl,-rpath,{found.parents[1]}"
    build(compiler, "-std=c++20", project / "line_fit.cpp", *flags, where, "-o", project / "plain")
    assert output_of(prefix / "bin/shoal", "run", "-n", 3, project / "plain") == out
