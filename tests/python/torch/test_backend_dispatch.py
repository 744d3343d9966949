"""What PyTorch's dispatcher adds to the calls of a backend, against the same on Gloo."""

import contextlib
import warnings

from jobs import on_ranks, wait_for


def all_calls(dist, group):
    """Each takes a tensor of two elements, and overwrites it on at least one rank."""
    me = dist.get_rank()

    def pair(x):
        return [x.clone(), x.clone()]

    def both(x):
        return x.new_ones(4) * (me + 2)

    return dict(
        all_reduce=lambda x: dist.all_reduce(x, group=group),
        in_background=lambda x: dist.all_reduce(x, group=group, async_op=True).wait(),
        coalesced=lambda x: dist.all_reduce_coalesced([x, x.clone()], group=group),
        reduce=lambda x: dist.reduce(x if me == 0 else x.clone(), 0, group=group),
        broadcast=lambda x: dist.broadcast(x, 0, group),
        all_gather=lambda x: dist.all_gather([x, x.clone()], x.clone(), group),
        all_gather_single=lambda x: dist.all_gather_single(x, x[:1].clone(), group),
        gather=lambda x: dist.gather(x.clone(), [x.clone(), x] if me == 0 else None, 0, group),
        scatter=lambda x: dist.scatter(x, pair(x) if me == 0 else None, 0, group),
        reduce_scatter=lambda x: dist.reduce_scatter(x, pair(x), group=group),
        reduce_scatter_single=lambda x: dist.reduce_scatter_single(x, both(x), group=group),
        all_to_all_single=lambda x: dist.all_to_all_single(x, x.clone(), group=group),
        message=lambda x: dist.recv(x, 0, group) if me else dist.send(x, 1, group),
        from_anyone=lambda x: dist.recv(x, None, group) if me else dist.send(x, 1, group),
    )


def settings(torch, dist):
    """Ways to make a call. Each returns what a program could see of it."""
    from torch._subclasses.fake_tensor import FakeTensorMode
    from torch.distributed._functional_collectives import AsyncCollectiveTensor
    from torch.distributed.tensor.debug import CommDebugMode
    from torch.fx.experimental.proxy_tensor import make_fx
    from torch.utils._python_dispatch import TorchDispatchMode

    def fresh():
        return torch.tensor([1.0, 2.0]) + dist.get_rank()

    def function_of(call):
        def function(x):
            call(y := x + 1)
            return y * 2

        return function

    def plain(call, x=None):
        call(x := fresh() if x is None else x)
        return type(x), x.tolist()

    def saved_by_autograd(call):
        weight, x = torch.ones(2, requires_grad=True), fresh()
        loss = (weight * x).sum()
        call(x)
        loss.backward()
        return weight.grad.tolist()

    def with_history(call):
        x = fresh().requires_grad_() * 1
        with torch.no_grad():
            call(x)
        return x.tolist(), x.requires_grad

    def within(context, device="cpu"):
        def setting(call):
            with context():
                call(x := torch.ones(2, device=device))
            return type(x), x.device

        return setting

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
            self.seen.append(str(operator))
            return operator(*args, **(kwargs or {}))

    def recorded(call):
        x, recorder = fresh(), Recorder()
        recorder.seen = []
        with recorder:
            call(x)
        return x.tolist(), [name for name in recorder.seen if name.startswith("c10d")]

    def counted(call):
        with CommDebugMode() as mode:
            call(fresh())
        return dict(mode.get_comm_counts())

    def profiled(call):
        with torch.profiler.profile() as profile:
            call(fresh())
        names = {event.key for event in profile.key_averages()}
        # Gloo makes some calls out of others, so only the operators' names are the same.
        is_listed = any(name.startswith(("gloo:", "shoal:")) for name in names)
        return is_listed, {name for name in names if name.startswith("c10d::")}

    def in_inference(call):
        with torch.inference_mode():
            return plain(call)

    def graph(call):
        nodes = make_fx(function_of(call))(fresh()).graph.nodes
        return [str(node.target) for node in nodes if "c10d" in str(node.target)]

    def wrapped(call):
        call(x := AsyncCollectiveTensor(fresh()))
        return (x + 0).tolist()

    return dict(
        plain=plain,
        parameter=lambda call: plain(call, torch.nn.Parameter(fresh(), requires_grad=False)),
        saved_by_autograd=saved_by_autograd,
        with_history=with_history,
        meta=within(contextlib.nullcontext, "meta"),
        fake=within(FakeTensorMode),
        recorded=recorded,
        counted=counted,
        profiled=profiled,
        in_inference=in_inference,
        wrapped=wrapped,
        vmap=lambda call: torch.func.vmap(function_of(call))(fresh().expand(3, 2)).tolist(),
        grad=lambda call: torch.func.grad(lambda x: function_of(call)(x).sum())(fresh()).tolist(),
        functionalized=lambda call: torch.func.functionalize(function_of(call))(fresh()).tolist(),
        traced=lambda call: torch.jit.trace(function_of(call), fresh())(fresh()).tolist(),
        graph=graph,
    )


def outcome(setting, call):
    try:
        return setting(call)
    except RuntimeError as error:
        return "refused", str(error)[:40]


def compiled(torch, dist, group):
    def function(x):
        dist.all_reduce(y := x + dist.get_rank(), group=group)
        dist.all_gather_single(z := torch.empty(4), y * 2, group=group)
        return z + 1

    def with_breaks(x):
        dist.recv(x, 0, group) if dist.get_rank() else dist.send(x, 1, group)
        dist.all_reduce(x, group=group, async_op=True).wait()
        return x + 1

    layer = torch.nn.Linear(1, 1, bias=False)
    model = torch.nn.parallel.DistributedDataParallel(layer, process_group=group)
    for _ in range(2):
        torch.compile(model, backend="eager")(torch.ones(1) + dist.get_rank()).backward()
    return [
        torch.compile(function, backend="aot_eager", fullgraph=True)(torch.ones(2)).tolist(),
        torch.compile(with_breaks, backend="eager")(torch.ones(1) + dist.get_rank()).item(),
        layer.weight.grad.item(),
    ]


def gradient_through_an_overwritten_output(torch, dist, group):
    weight = torch.ones(1, requires_grad=True)
    dist.all_gather(parts := [weight * 2, weight * 3], torch.ones(1), group)
    (sum(parts) + weight).backward()
    return weight.grad


@on_ranks(2, ends_the_job=True)
def test_subclasses_modes_and_transforms_see_what_they_see_on_gloo(g):
    import torch
    import torch.distributed as dist
    from torch.fx.experimental.proxy_tensor import make_fx

    warnings.simplefilter("ignore")
    dist.init_process_group("shoal")
    gloo = dist.new_group(backend="gloo")
    ours, theirs = all_calls(dist, None), all_calls(dist, gloo)
    refused = set()
    for way, setting in settings(torch, dist).items():
        for name in ours:
            if way in ("grad", "functionalized") and name in ("scatter", "reduce_scatter_single"):
                continue  # They fail inside Gloo.
            seen = outcome(setting, ours[name])
            assert seen == outcome(setting, theirs[name]), (way, name)
            if name == "all_reduce" and "refused" in seen:
                refused.add(way)
    assert refused == {"vmap", "traced"}
    assert compiled(torch, dist, None) == compiled(torch, dist, gloo) == [[7] * 4, 3, 3]
    for group in (None, gloo):
        assert gradient_through_an_overwritten_output(torch, dist, group) == 1

    # Such a graph waits for nothing, so on Gloo its result is a matter of luck.
    graph = make_fx(lambda x: (dist.all_reduce(y := x + 1), y * 2)[1])(torch.zeros(1))
    assert graph(torch.ones(1)) == 8

    # The factor is not among the operator's arguments, and PyTorch's own Work cannot be polled.
    with torch.profiler.profile():
        work = dist.all_reduce(x := torch.ones(1), dist.ReduceOp.PREMUL_SUM(3.0), async_op=True)
    wait_for(work.is_completed)
    assert x == work.result()[0] == work.get_future().wait()[0] == 6
    dist.destroy_process_group()
