"""The examples, run as their comments say."""

import re

import numpy as np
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


@pytest.mark.parametrize("ranks", [1, 3, 6])
def test_the_heat_solver_has_the_bits_of_a_serial_loop(ranks):
    u = np.zeros((33, 33))
    u[0] = 1
    for _ in range(200):
        u[1:-1, 1:-1] = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]) / 4
    mean = u[1:-1, 1:-1].copy().mean()
    out = output_of(SHOAL, "run", "-n", ranks, ROOT / "examples/heat.py", 31, 200)
    assert out == f"After 200 steps, the mean temperature is {mean:.17g}.\n"


def test_a_cmake_project_finds_and_uses_the_installed_library(tmp_path):
    prefix, project = tmp_path / "prefix", tmp_path / "project"
    output_of("cmake", "--install", ROOT / "build", "--component", "cpp", "--prefix", prefix)
    output_of(
        "cmake", "-S", ROOT / "examples", "-B", project, "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}"
    )
    output_of("cmake", "--build", project)
    out = output_of(prefix / "bin/shoal", "run", "-n", 3, project / "line_fit")
    assert out == "3 ranks: y = 3.000 x + 2.000\n"


def test_fine_tuning_gives_the_losses_of_ddp(tmp_path):
    import transformers

    config = transformers.GPT2Config(vocab_size=384, n_embd=32, n_layer=1, n_head=2)
    transformers.GPT2LMHeadModel(config).save_pretrained(tmp_path)
    transformers.ByT5Tokenizer().save_pretrained(tmp_path)
    (text := tmp_path / "text").write_text("A text, as Notepad saves it. " * 20, "utf-8-sig")
    words = (
        SHOAL,
        "run",
        "-n",
        2,
        ROOT / "examples/finetune.py",
        "--model",
        tmp_path,
        "--text",
        text,
    )
    ours, theirs = (
        re.findall(r"loss (\S+)", output_of(*words, *more))
        for more in (["--save", tmp_path / "result"], ["--ddp"])
    )
    assert len(ours) == 20
    assert list(map(float, ours)) == pytest.approx(list(map(float, theirs)), abs=2e-4)
    assert transformers.GPT2LMHeadModel.from_pretrained(tmp_path / "result").config.n_embd == 32
