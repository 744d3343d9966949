"""SHOAL_REPLACE_GLOO, on programs that do not know of shoal."""

import sys

from jobs import SHOAL, Job, output_of, run

ON = {"SHOAL_REPLACE_GLOO": "1"}


def test_every_way_to_ask_for_gloo_gets_shoal_under_the_name_asked_for(script, tmp_path):
    program = script(f"""
        import torch, torch.distributed as dist

        def describe(group=None):
            dist.all_reduce(x := torch.ones(1), group=group)
            names = dist.get_backend(group), dist.get_backend_config(group)
            say(*names, (group or dist.group.WORLD).name(), x.item())

        def main(rank):
            dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
            assert dist.get_backend() is dist.Backend.GLOO
            for backend in (None, "GLOO", "cpu:gloo", "cpu:gloo,cuda:gloo", "undefined"):
                # A build for GPUs has no default backend for the CPU.
                if backend != "undefined" or torch._C._get_accelerator().type == "cpu":
                    describe(dist.new_group(backend=backend))
            describe()
            if (alone := dist.new_group([1])) != dist.GroupMember.NON_GROUP_MEMBER:
                describe(alone)
            dist.barrier()
            dist.destroy_process_group()

        torch.multiprocessing.start_processes(main, nprocs=2, start_method="fork")
    """)
    ours = run(sys.executable, program, env=ON)
    assert ours.returncode == 0, ours.stderr
    assert ours.stderr.count("SHOAL_REPLACE_GLOO") == 1
    theirs = run(sys.executable, program, env={"SHOAL_REPLACE_GLOO": "0"})
    assert "shoal" not in theirs.stdout + theirs.stderr.replace(sys.prefix, "")

    def without_name(out):
        return sorted(line.split()[:2] + line.split()[3:] for line in out.splitlines())

    assert without_name(ours.stdout) == without_name(theirs.stdout)
    assert {line.split()[2] for line in ours.stdout.splitlines()} == {"shoal"}


def test_it_accepts_what_gloo_accepts_and_still_finds_mismatches(script):
    program = script("""
        import shoal, torch, torch.distributed as dist
        dist.init_process_group("gloo")
        me, ours = dist.get_rank(), dist.group.WORLD
        gloo = dist.ProcessGroupGloo(dist.PrefixStore("real", ours.get_group_store()), me, 2)

        def of(*values, dtype=torch.float32):
            return [torch.full((3,), value + 10 * me, dtype=dtype) for value in values]

        def outcomes(group):
            for count in (0, 5, 100_000):
                sent = torch.arange(count, dtype=torch.float32)
                for room in (torch.ones(count + 9), torch.ones(4 * count + 3, dtype=torch.uint8)):
                    (group.recv([room], 0, 7) if me else group.send([sent], 1, 7)).wait()
                    yield room
            for op in (dist.ReduceOp.SUM, dist.ReduceOp.MAX, dist.ReduceOp.PRODUCT):
                group.allreduce(several := of(1, 3, 2), op).wait()
                yield several
            options = dist.BroadcastOptions()
            options.rootRank, options.rootTensor = 1, 2
            group.broadcast(several := of(1, 2, 3), options).wait()
            yield several
            group.allgather(lists := [of(0, 0, 0, 0), of(0, 0, 0, 0)], of(1, 2)).wait()
            yield lists
            group.allgather([same := of(0) * 2], of(1)).wait()
            yield same
            group.allreduce(sparse := [each.to_sparse() for each in of(1, 2)]).wait()
            yield [each.to_dense() for each in sparse]
            group.allreduce(flags := [torch.tensor([True, False, me == 0])]).wait()
            yield flags[0].view(torch.uint8).bool()

        torch.testing.assert_close([*outcomes(ours)], [*outcomes(gloo)], rtol=0, atol=0)
        for backend, room in [
            ("gloo", torch.ones(3)),
            ("gloo", torch.ones(4, dtype=torch.int32)),
            ("shoal", torch.ones(5)),
        ]:
            group = dist.new_group(backend=backend)
            try:
                dist.recv(room, 0, group) if me else dist.send(torch.ones(4), 1, group)
            except shoal.MismatchError as error:
                say(str(error).split(": ")[1])
        dist.destroy_process_group()
        ours.allreduce(x := torch.ones(1)).wait()  # As DDP does when it is evaluated afterwards.
        assert x == 2
    """)
    assert output_of(SHOAL, "run", "--replace-gloo", "-n", 2, program).splitlines() == [
        f"rank 0 sent float32[4], but rank 1 expects {room}."
        for room in ("float32[3]", "int32[4]", "float32[5]")
    ]


def test_tensors_on_other_devices_go_to_their_own_backend(script):
    program = script("""
        import torch, torch.distributed as dist
        from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

        def stand_in(store, rank, size, timeout):
            return torch._C._distributed_c10d.FakeProcessGroup._create_internal(rank, size)

        # A device without memory, and a backend for it that does nothing.
        _setup_privateuseone_for_python_backend("card")
        dist.Backend.register_backend("ccl", stand_in, devices=["card"])
        on_card = torch._C._acc.create_empty_tensor((2,), torch.float32)
        dist.init_process_group("cpu:gloo,card:ccl")
        groups = [dist.new_group(backend=each) for each in ("card:ccl,cpu:shoal", None)]
        for group in (dist.group.WORLD, *groups):
            dist.all_reduce(x := torch.ones(1), group=group)
            assert x == 2 and group.name() == "shoal"
            if dist.get_rank() == 0:  # On shoal or on Gloo, this would wait for rank 1.
                dist.all_reduce(on_card, group=group)
                sends = [dist.P2POp(dist.isend, on_card, 1, group)]
                assert all(work.wait() for work in dist.batch_isend_irecv(sends))
            dist.barrier(group)
        assert len(dist.distributed_c10d._world.pg_map) == 3

        both = dist.new_group(backend="cpu:shoal,cuda:gloo")
        real = both._get_backend(torch.device("cuda"))
        assert type(real) is dist.ProcessGroupGloo
        real.allreduce([x]).wait()
        # Without a GPU, there is nothing for NCCL to do.
        dist.all_reduce(x, group=dist.new_group(backend="cpu:shoal,cuda:nccl"))
        say(x.item())
        dist.destroy_process_group()
    """)
    assert output_of(SHOAL, "run", "-n", 2, program, env=ON) == "8.0\n" * 2


def test_a_rank_that_lacks_the_variable_is_named(script, tmp_path):
    program = script(f"""
        import torch.distributed as dist
        os.environ["SHOAL_REPLACE_GLOO"] = "1"  # Too late.
        rank = int(sys.argv[1])
        dist.init_process_group("gloo", "file://{tmp_path}/store", rank=rank, world_size=2)
    """)
    with Job(sys.executable, program, 0):
        result = run(sys.executable, program, 1, env=ON)
    assert "MismatchError: rank 0 makes this group on Gloo, and rank 1 on shoal" in result.stderr


def test_a_bad_value_fails_the_group_and_not_the_import():
    source = (
        "import torch.distributed as d; print('imported');"
        "d.init_process_group('gloo', store=d.HashStore(), rank=0, world_size=1)"
    )
    result = run(sys.executable, "-c", source, env={"SHOAL_REPLACE_GLOO": "yes"})
    assert result.stdout == "imported\n"
    assert "SHOAL_REPLACE_GLOO must be 0 or 1, not 'yes'." in result.stderr
