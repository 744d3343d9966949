"""`shoal.torch.share`."""

import pytest

from jobs import SHOAL, on_ranks, output_of


@on_ranks(3)
def test_all_ranks_get_the_module_that_one_has_built(g):
    import torch
    from torch import nn

    import shoal.torch

    built = []

    def build():
        torch.manual_seed(0)
        net = nn.Sequential(
            nn.Linear(6, 6),
            nn.BatchNorm1d(6),
            nn.utils.parametrizations.weight_norm(nn.Linear(6, 6)),
            nn.Linear(6, 6),
        )
        net[3].weight = net[0].weight
        net[3].register_forward_hook(lambda _layer, _x, y: 2 * y)
        net.extras = {
            "row": net[0].weight.data[1],
            "none": torch.ones(0),
            "half": torch.ones(3).half(),
        }
        built.append(1)
        return net.eval()

    net = shoal.torch.share(build, g)
    assert g.all_reduce(len(built)) == 1
    net[3].register_forward_hook(lambda *_: None)
    expected, x = build(), torch.randn(2, 6)
    torch.testing.assert_close(
        [net(x), net.state_dict(), net.extras],
        [expected(x), expected.state_dict(), expected.extras],
    )
    assert net[3].weight is net[0].weight
    assert not any(each.requires_grad for each in net.parameters())

    net[0].weight.add_(1)
    g.barrier()
    torch.testing.assert_close(net.extras["row"], expected.extras["row"] + 1)


@on_ranks(2)
def test_a_failure_to_build_reaches_every_rank(g):
    import torch

    import shoal.torch

    for build, message in [(lambda: 1 / 0, "division by zero"), (list, "must return a Module")]:
        with pytest.raises((ZeroDivisionError, TypeError, shoal.Error), match=message):
            shoal.torch.share(build)
    with pytest.raises(TypeError, match="a function that builds"):
        shoal.torch.share(torch.nn.Linear(1, 1))
    assert g.all_reduce(1) == 2


def test_the_node_holds_one_copy(script):
    program = script("""
        import torch, shoal, shoal.torch
        class Net(torch.nn.Sequential):
            pass
        def used(width):
            layers = (torch.nn.Linear(width, width) for _ in range(32))
            net = shoal.torch.share(lambda: Net(*layers))
            assert type(net) is Net
            shoal.torch.DataParallel(net)(torch.ones(width))
            shoal.world().barrier()
            line = next(each for each in open("/proc/self/smaps_rollup") if each.startswith("Pss:"))
            return shoal.world().all_reduce(int(line.split()[1]) / 1024)
        before = used(8)
        say((used(1024) - before) / 128)
    """)
    assert 0.9 < float(output_of(SHOAL, "run", "-n", 3, program).split()[0]) < 1.2


@on_ranks(2)
def test_ranks_that_drew_alike_still_do(g):
    import torch

    import shoal.torch

    for seed in 0, g.rank:
        torch.manual_seed(seed)
        shoal.torch.share(lambda: torch.nn.Linear(8, 8), g)
        first, second = g.all_gather(torch.rand(1))
        assert (first == second) == (g.all_reduce(seed) == 0)
