import pytest

from jobs import SHOAL
from nodes import across, open_mpi

HELPERS = """
    import collections, multiprocessing, socket, threading, numpy as np, shoal

    def here():
        return socket.gethostname()

    def placed(function, item):
        time.sleep(0.01)
        return here(), function(item)

    def on_each_node(pool, function, item=None):
        '''The one result that each node gives.'''
        found = set(pool.map(abs, []))
        while len(dict(found)) < len(set(pool.schedule().nodes)):
            found.update(pool.starmap(placed, [(function, item)] * 12))
        assert len(dict(found)) == len(found), found
        return dict(found)

    def everywhere(pool, function, item=None):
        result, *others = set(on_each_node(pool, function, item).values())
        assert not others, (result, others)
        return result
"""


@pytest.fixture
def job(script):
    """Gives the command that runs a program under `shoal pool`."""

    def words(source, *arguments, launcher=open_mpi, ranks=2, nodes=2):
        return across(launcher, ranks, nodes, SHOAL, "pool", script(HELPERS + source), *arguments)

    return words
