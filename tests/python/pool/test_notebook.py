"""A real Jupyter kernel."""

import textwrap
from pathlib import Path

import pytest

from jobs import DEADLINE, wait_for
from pools import START_METHODS, descendants


class Notebook:
    def __init__(self, manager, client):
        self.manager, self._client = manager, client

    def run(self, cell, on_text=lambda text: None):
        """What the cell shows, by its kind: "stdout", "error" or a MIME type."""
        shown = {"stdout": ""}

        def note(message):
            kind, content = message["msg_type"], message["content"]
            if kind == "stream":
                shown[content["name"]] = shown.get(content["name"], "") + content["text"]
                on_text(content["text"])
            elif kind == "error":
                shown["error"] = f"{content['ename']}: {content['evalue']}"
            shown.update(content.get("data", {}))

        self._client.execute_interactive(
            textwrap.dedent(cell), output_hook=note, timeout=DEADLINE, stop_on_error=False
        )
        return shown

    def value_of(self, cell):
        shown = self.run(cell)
        assert "error" not in shown, shown["error"]
        return shown.get("text/plain")


@pytest.fixture
def notebook(tmp_path, monkeypatch):
    from jupyter_client.manager import KernelManager

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    manager = KernelManager(connection_file=str(tmp_path / "kernel.json"))
    manager.start_kernel(cwd=tmp_path)
    client = manager.client()
    try:
        client.start_channels()
        client.wait_for_ready(DEADLINE)
        yield Notebook(manager, client)
    finally:
        client.stop_channels()
        if manager.has_kernel:
            manager.shutdown_kernel(now=True)


@pytest.mark.parametrize("method", START_METHODS)
def test_a_pool_follows_the_cells_survives_an_interrupt_and_ends_with_the_kernel(notebook, method):
    notebook.value_of(f"""
        import dataclasses, multiprocessing, time, numpy as np, shoal
        def f(x):
            return x + 1
        pool = shoal.Pool(2, context=multiprocessing.get_context("{method}"))
    """)
    assert notebook.value_of("pool.map(f, range(3))") == "[1, 2, 3]"
    notebook.value_of("""
        @dataclasses.dataclass
        class Box:
            content: int
        def f(x):
            return Box(x * factor)
        factor = 10
    """)
    assert notebook.value_of("pool.map(f, [1, 2]) == [Box(10), Box(20)]") == "True"
    assert "<svg" in notebook.run("pool.schedule()")["image/svg+xml"]
    assert notebook.run("pool.map(f, [None])")["error"].startswith("TypeError")
    assert (
        notebook.value_of("int(shoal.tiled(np.square, np.ones(10**6), pool=pool).sum())")
        == "1000000"
    )
    assert notebook.value_of("shoal.world().all_gather_object(7)") == "[7]"

    slow = "result = pool.map_async(time.sleep, [1000]); print(end='go', flush=True); result.get()"
    shown = notebook.run(slow, on_text=lambda _: notebook.manager.interrupt_kernel())
    assert shown["error"].startswith("KeyboardInterrupt")
    assert notebook.value_of("pool.apply(abs, [-3])") == "3"

    children = descendants(notebook.manager.provisioner.pid)
    assert len(children) >= 3
    notebook.manager.shutdown_kernel()
    wait_for(lambda: not any(map(is_running, children)), "the workers to end")


def test_a_forked_workers_output_and_a_plan_show_in_the_cell(notebook):
    shown = notebook.run("""
        import multiprocessing, shoal
        with shoal.Pool(1, context=multiprocessing.get_context("fork"), progress=True) as pool:
            pool.map(lambda word: print(word, flush=True), ["hello"])
        shoal.plan(4, 52, overhead="auto").curves()
    """)
    assert shown["stdout"] == "hello\n"
    assert "<svg" in shown["image/svg+xml"]


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False
