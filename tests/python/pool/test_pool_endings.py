"""What is left when workers end: their files, and the processes that they started."""

import atexit
import gc
import gzip
import lzma
import multiprocessing
import os
import shelve
import signal
import subprocess
import sys
import time
import zipfile

import pytest

import pools
import shoal
from jobs import Job, output_of, wait_for

WRITERS = """
    import gc, gzip, io, lzma, multiprocessing, shelve, zipfile, shoal
    files = {}

    class Rows:
        def __init__(self, path):
            self.file, self.rows = open(path, "w"), []
        def write(self, row):
            self.rows.append(row)
        def __del__(self):
            self.file.writelines(self.rows)

    def write(folder, x):
        if not files:
            stem = f"{folder}/{os.getpid()}"
            archive = zipfile.ZipFile(f"{stem}.zip", "w")
            files.update(
                text=open(f"{stem}.txt", "w"),
                gzip=gzip.open(f"{stem}.gz", "wt"),
                lzma=io.TextIOWrapper(lzma.open(open(f"{stem}.xz", "wb"), "w", preset=0)),
                zip=io.TextIOWrapper(archive.open("member", "w")),
                rows=Rows(f"{stem}.rows"),
            )
            write.kept = archive, shelve.open(f"{stem}.shelf", writeback=True)
            write.kept[1]["all"] = []
        for file in files.values():
            file.write(f"{x}\\n")
        write.kept[1]["all"].append(x)

    if __name__ == "__main__":
        multiprocessing.set_start_method(sys.argv[1])
        for ending in "join", "terminate", "retire", "exit":
            os.mkdir(ending)
            pool = shoal.Pool(1, maxtasksperchild=2 if ending == "retire" else None)
            pool.starmap(write, [(ending, x) for x in range(4)], 1)
            if ending == "terminate":
                pool.terminate()
            elif ending != "exit":
                pool.close()
                pool.join()
"""


def read_shelf(path):
    with shelve.open(str(path)) as shelf:
        return " ".join(map(str, shelf["all"]))


READERS = {
    ".txt": lambda path: path.read_text(),
    ".rows": lambda path: path.read_text(),
    ".gz": lambda path: gzip.decompress(path.read_bytes()),
    ".xz": lambda path: lzma.decompress(path.read_bytes()),
    ".zip": lambda path: zipfile.Path(path, "member").read_text(),
    ".shelf": read_shelf,
}


@pytest.mark.parametrize("method", pools.START_METHODS)
def test_workers_that_end_normally_write_out_their_files(script, tmp_path, method):
    output_of(sys.executable, script(WRITERS), method, cwd=tmp_path)
    for ending in "join", "terminate", "retire", "exit":
        for suffix, read in READERS.items():
            texts = [read(each.with_suffix(suffix)) for each in tmp_path.glob(f"{ending}/*.txt")]
            numbers = sorted(int(word) for text in texts for word in text.split())
            assert numbers == [0, 1, 2, 3], (ending, suffix)


def test_a_forked_worker_never_writes_what_its_parent_had_buffered(script, tmp_path):
    program = script("""
        import gc, gzip, io, multiprocessing, shoal
        plain, packed, kept = open("plain", "wb"), gzip.open("packed", "wt"), []
        plain.write(b"once"), packed.write("once")
        def work(name):
            kept.extend([io.TextIOWrapper(plain), gzip.open(f"own-{name}", "wt")])
            kept[1].write("own")
            getattr(gc, name)()
        for name in "collect", "freeze", "unfreeze":
            with shoal.Pool(1, context=multiprocessing.get_context("fork")) as pool:
                pool.apply(work, [name])
            say(gzip.open(f"own-{name}", "rt").read())
        plain.close(), packed.close()
        say(open("plain").read(), gzip.open("packed", "rt").read())
    """)
    assert output_of(sys.executable, program, cwd=tmp_path) == "own\n" * 3 + "once once\n"


def test_a_worker_does_not_look_through_the_heap_that_it_inherited():
    heap = [[] for _ in range(100_000)]
    with shoal.Pool(1, context=multiprocessing.get_context("fork")) as pool:
        assert pool.apply(lambda: len(gc.get_objects())) < len(heap) / 2


def test_terminate_waits_for_an_idle_worker_that_is_at_work_on_its_exit(tmp_path):
    def save_slowly():
        end = time.monotonic() + 1.3
        while time.monotonic() < end:
            pass
        (tmp_path / "saved").touch()

    with shoal.Pool(1) as pool:
        pool.apply(lambda: bool(atexit.register(save_slowly)))
    assert (tmp_path / "saved").exists()


def start_sleeper():
    return subprocess.Popen(["sleep", "3600"]).pid


def is_running(pid):
    return os.path.exists(f"/proc/{pid}")


@pytest.mark.parametrize("ending", ["join", "terminate"])
def test_processes_that_tasks_started_survive_a_clean_end(ending):
    with shoal.Pool(1) as pool:
        sleeper, worker = pool.apply(start_sleeper), pool.apply(pools.pid_of)
        if ending == "join":
            pool.close()
            pool.join()
    assert (is_running(sleeper), is_running(worker)) == (True, False)
    os.kill(sleeper, signal.SIGKILL)


def test_processes_that_tasks_started_survive_the_program(script):
    program = script("""
        import shoal, subprocess
        after_exit = f"while kill -0 {os.getpid()}; do sleep 0.02; done; echo saved"
        pool = shoal.Pool(1)
        pool.apply(lambda: subprocess.Popen(after_exit, shell=True).pid)
    """)
    with Job(sys.executable, program) as job:
        assert job.process.wait() == 0
        assert job.finish().stdout == "saved\n"


def test_processes_that_tasks_started_end_if_an_item_was_cut_short():
    with shoal.Pool(1) as pool:
        sleeper = pool.apply(start_sleeper)
        with pytest.raises(shoal.WorkerError):
            pool.apply(pools.die)
    assert not is_running(sleeper)


@pytest.mark.usefixtures("leaves_nothing")
def test_a_stopped_fork_server_holds_up_neither_a_timeout_nor_the_end():
    with shoal.Pool(1, task_timeout=0.5) as pool:
        os.kill(server := pool.apply(os.getppid), signal.SIGSTOP)
        with pytest.raises(shoal.WorkerError, match="task_timeout"):
            pool.apply_async(pools.stall).get(20)
        os.kill(server, signal.SIGSTOP)
        start = time.monotonic()
    assert time.monotonic() - start < 8
    wait_for(lambda: not is_running(server))


def test_an_idle_worker_may_wait_for_a_busy_child_as_it_exits(tmp_path):
    def finish():
        busy = "import time\nend = time.time() + 1.5\nwhile time.time() < end: pass"
        subprocess.run([sys.executable, "-c", busy], check=True)
        (tmp_path / "finished").touch()

    with shoal.Pool(1) as pool:
        pool.apply(lambda: bool(atexit.register(finish)))
    assert (tmp_path / "finished").exists()
