"""Processes that are no part of a job, at the socket by which its ranks join."""

import os
import random
import socket
import sys
import uuid
from pathlib import Path

import pytest

from jobs import Job, output_of, wait_for
from pools import descriptors
from surroundings import as_nobody

RANK = """
    import shoal
    try:
        say(shoal.world().all_gather_object(shoal.world().rank))
    except shoal.Error as error:
        say(error)
"""
# Given the socket's name, it asks to be rank 1.
GUEST = r"""
    import socket, struct
    namespace = os.stat("/proc/self/ns/pid").st_ino
    hello = struct.pack("8sIiiiQ", b"shoal!\n", 4, 1, 2, os.getpid(), namespace)
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as host:
        host.connect("\0" + sys.argv[1])
        try:
            host.send(hello)
            say(len(socket.recv_fds(host, 100, 1)[1]), "files")
        except ConnectionError:
            say(0, "files")
"""


@pytest.fixture
def start_rank(script):
    job = dict(WORLD_SIZE="2", TORCHELASTIC_RUN_ID=str(uuid.uuid4()), LOCAL_WORLD_SIZE="2")

    def start(rank):
        place = dict(RANK=str(rank), LOCAL_RANK=str(rank))
        return Job("prlimit", "--nofile=64", sys.executable, script(RANK), env=job | place)

    return start


def socket_of(host):
    """The name under which this job's rank 0 waits for the others."""

    names = []

    def has_found_it():
        own = set(descriptors(host.process.pid).values())
        rows = map(str.split, Path("/proc/net/unix").read_text().splitlines())
        named = (row[7] for row in rows if len(row) > 7 and f"socket:[{row[6]}]" in own)
        names.extend(name[1:] for name in named if name.count("/") == 2)
        return names

    wait_for(has_found_it, "rank 0 to listen")
    return names[0]


def test_stray_bytes_and_silent_connections_do_not_disturb_joining(start_rank):
    draw, strays = random.Random(1), []
    with start_rank(0) as host:
        name = socket_of(host)
        for number in range(400):
            strays.append(stray := socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            stray.connect("\0" + name)
            if number % 2:
                stray.send(draw.randbytes(draw.choice([1, 31, 32, 33, 5000])))
        with start_rank(1) as guest:
            assert host.finish().stdout == guest.finish().stdout == "[0, 1]\n"
    for stray in strays:
        stray.close()


def test_another_user_can_neither_join_nor_read_the_memory(start_rank, script, tmp_path):
    reader = script("""
        for path in sys.argv[1:]:
            try:
                open(path).close()
            except PermissionError:
                say("refused")
    """)
    stranger = [*as_nobody(tmp_path), sys.executable]
    with start_rank(0) as host:
        assert output_of(*stranger, script(GUEST), socket_of(host)) == "0 files\n"
        files = [path for path, to in descriptors(host.process.pid).items() if "shoal-group" in to]
        memory = f"/proc/{host.process.pid}/mem"
        assert output_of(*stranger, reader, *files, memory) == "refused\n" * 2
        with start_rank(1) as guest:
            assert host.finish().stdout == guest.finish().stdout == "[0, 1]\n"
    with start_rank(0) as host:  # The same greeting is good from the job's own user.
        assert output_of(sys.executable, script(GUEST), socket_of(host)) == "1 files\n"


def test_ranks_do_not_take_another_user_for_their_host(start_rank, script, tmp_path):
    squatter = script(r"""
        import socket
        listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        listener.bind("\0" + sys.argv[1])
        listener.listen()
        say(os.getuid())
        sys.stdin.read()
    """)
    with start_rank(0) as host:
        name = socket_of(host)
    with Job(*as_nobody(tmp_path), sys.executable, squatter, name) as stranger:
        assert stranger.read_lines(1) != [str(os.getuid())]
        for rank in (0, 1):
            with start_rank(rank) as job:
                assert "another user's process holds this job's socket" in job.finish().stdout
