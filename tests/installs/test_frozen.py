"""An app that PyInstaller has frozen, with the last commit installed."""

import subprocess
import sys

import pytest

from jobs import ROOT, output_of

pytestmark = pytest.mark.timeout(1800)

APP = """
import multiprocessing, os, sys, threading, shoal
lock, table = threading.Lock(), shoal.shared_array(3, int)

def square(x):
    with lock:
        table[x] = x
    return x * x

if __name__ == "__main__":
    multiprocessing.freeze_support()
    assert "APP_HAS_STARTED" not in os.environ
    os.environ["APP_HAS_STARTED"] = "1"
    multiprocessing.set_start_method(sys.argv[1])
    offset = 10
    with shoal.Pool(2) as pool, shoal.ProcessPoolExecutor(1) as executor:
        print(pool.map(square, range(3)), table, executor.submit(lambda: offset).result())
"""


def expect_frozen_app_to_work(python, folder):
    (folder / "app.py").write_text(APP)
    subprocess.run(
        [python, "-m", "PyInstaller", "--log-level=ERROR", "app.py"], cwd=folder, check=True
    )
    for method in "fork", "forkserver", "spawn":
        assert output_of(folder / "dist/app/app", method) == "[0, 1, 4] [0 1 2] 10\n"


def test_pools_work_under_every_start_method(tmp_path):
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "venv"], check=True)
    install = [tmp_path / "venv/bin/pip", "install", "--quiet", f"git+file://{ROOT}", "pyinstaller"]
    subprocess.run(install, check=True)
    expect_frozen_app_to_work(tmp_path / "venv/bin/python", tmp_path)
