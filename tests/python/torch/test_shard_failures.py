"""What `shard` does when a step fails or is interrupted."""

import sys

import pytest

from jobs import SHOAL, on_ranks, output_of, run
from sharding import make, train

FAILING = """
    import io, torch, shoal, shoal.torch
    rank, case = shoal.world().rank, sys.argv[1]
    model = shoal.torch.DataParallel(torch.nn.Linear(2048, 2048))
    optimizer = model.shard(torch.optim.Adam(model.parameters(), foreach=False))
    alias = model.module.weight.detach()
    def die(*_):
        if rank == 1:
            os.kill(os.getpid(), signal.SIGKILL) if case != "raises" else 1 / 0
    def attempt(action):
        try:
            action()
        except Exception as error:
            return type(error).__name__
        return "works"
    def step():
        optimizer.zero_grad()
        if case == "before forward" and optimizer.state:
            die()
        model(torch.ones(2048)).sum().backward()
        if case == "before the step" and optimizer.state:
            die()
        optimizer.step()
    step()
    if case in ("in the step", "raises"):
        sqrt = torch.Tensor.sqrt
        torch.Tensor.sqrt = lambda x: die() or sqrt(x)
    actions = step, model.state_dict, optimizer.state_dict, lambda: torch.save(model, io.BytesIO())
    results = [*map(attempt, actions), alias.isnan().all().item()]
    if rank == 0:
        say(*results)
"""


@pytest.mark.parametrize(
    ("case", "expected"),
    [
        ("before forward", "PeerError works works works False"),
        ("before the step", "PeerError works works works False"),
        ("in the step", "PeerError Error Error Error True"),
        ("raises", "Error Error Error Error True"),
    ],
)
def test_only_whole_weights_can_be_saved_after_a_failure(script, case, expected):
    # Through a shell that ignores its rank's fate, so that the launcher lets the survivor speak.
    words = "sh", "-c", '"$@"; true', "sh", sys.executable, script(FAILING), case
    assert run(SHOAL, "run", "-n", 2, *words).stdout.strip() == expected


def test_a_handler_never_sees_half_a_step(script):
    program = script("""
        import torch, shoal, shoal.torch
        model = shoal.torch.DataParallel(torch.nn.Linear(1024, 1024, bias=False))
        torch.nn.init.zeros_(weight := model.module.weight)
        optimizer = model.shard(torch.optim.SGD(model.parameters(), 1))
        model(torch.ones(1024)).sum().backward()
        signal.signal(signal.SIGTERM, lambda *_: say(weight.unique().tolist()))
        add, calls = torch.Tensor.add_, []
        def slow_add(*args, **options):
            if not calls:
                calls.append(os.kill(os.getpid(), signal.SIGTERM))
                time.sleep(1.3 * shoal.world().rank)
            return add(*args, **options)
        torch.Tensor.add_ = slow_add
        optimizer.step()
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "[-1.0]\n" * 2


@on_ranks(2)
def test_a_rank_with_fewer_batches_is_an_error(g):
    import shoal

    for width in (8, 2048):  # A rank stages all of the first, and waits for room with the second.
        group = g.split(0)
        model, optimizer = make(group, "SGD", width)
        with pytest.raises((shoal.MismatchError, shoal.PeerError)):  # noqa: PT012
            train(model, optimizer, 0, steps=1 + g.rank)
            group.barrier()
        g.barrier()
