"""The examples, run as their comments say."""

import pytest

from jobs import ROOT, SHOAL, expect_digits_learnt, output_of


@pytest.mark.parametrize("ranks", [1, 3, 4])
def test_the_demo_learns_the_digits(ranks):
    out = output_of(SHOAL, "run", "-n", ranks, ROOT / "examples/digits.py")
    expect_digits_learnt(out)
    assert f"All {ranks} ranks hold the same bits" in out


def test_the_pytorch_example_learns_the_digits():
    out = output_of(SHOAL, "run", "-n", 2, ROOT / "examples/torch_digits.py")
    expect_digits_learnt(out)


def test_a_cmake_project_finds_and_uses_the_installed_library(tmp_path):
    prefix, project = tmp_path / "prefix", tmp_path / "project"
    output_of("cmake", "--install", ROOT / "build", "--component", "cpp", "--prefix", prefix)
    output_of(
        "cmake", "-S", ROOT / "examples", "-B", project, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output_of("cmake", "--build", project)
    out = output_of(prefix / "bin/shoal", "run", "-n", 3, project / "line_fit")
    assert out == "3 ranks: y = 3.000 x + 2.000\n"
