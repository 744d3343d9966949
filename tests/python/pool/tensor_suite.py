"""PyTorch's tensors on their way to and from a pool's workers.

test_pool_arrays.py runs these in a process of their own, since the other tests do not load PyTorch.
"""

import functools
import pickle

import pytest
import torch

import shoal
from pools import echo
from shoal._pool.values import tensor_writes
from shoal._pool.values.definitions import Definitions
from shoal._pool.values.pickling import Pickler, ResultPickler


@pytest.fixture
def pool():
    with shoal.Pool(1) as pool:
        yield pool


def add_one(x, _=None):
    with torch.no_grad():
        return x.add_(1).clone()


def test_tensors_are_private_unless_they_are_shared(pool):
    large = torch.rand(500, 500)
    tensors = [large.T, large.bfloat16(), torch.tensor(3), large[:0], large[::2, 7]]
    tensors += [torch.nn.Parameter(large), large.cfloat().conj()]
    for sent, back in zip(tensors, pool.map(add_one, tensors), strict=True):
        assert torch.equal(back, sent + 1)
    array = shoal.shared_array((3, 2), "f4")
    for shared in torch.zeros(3).share_memory_(), torch.from_numpy(array)[:, 1]:
        for x in range(3):
            pool.map(functools.partial(add_one, shared), [x])
        assert shared.tolist() == [3] * 3
    assert array.tolist() == [[0, 3]] * 3


def test_a_tensor_keeps_its_traits_and_stays_resizable_on_both_sides(pool):
    def grow(tensor):
        tensor.untyped_storage().resize_(1 << 21)
        return tensor

    def traits(each):
        return type(each), each.dtype, each.stride(), each.requires_grad, vars(each), each.tolist()

    tensors = [torch.rand(3), torch.rand(300, 300).T, torch.rand(3).expand(2, 3)]
    tensors += [torch.nn.Parameter(torch.rand(3)), torch.nn.Buffer(torch.ones(2, dtype=bool))]
    tensors += [torch.rand(2, requires_grad=True), torch.arange(9).unfold(0, 3, 1)]
    for sent, back in zip(tensors, pool.map(grow, tensors), strict=True):
        assert traits(grow(back)) == traits(grow(sent))


def test_tensors_that_share_a_storage_still_do(pool):
    def change(views):
        views[0].detach().neg_()
        return views

    for choose in [
        lambda x: [x, x[1], x.T],
        lambda x: [x[1], x, x.view(torch.int32)],
        lambda x: [torch.nn.Parameter(x[:, 2]), x[3], x[1:, ::2]],
    ]:
        views = choose(torch.rand(4, 6))
        back = pool.apply(change, [views])
        assert all(map(torch.equal, back, change(views)))
        assert all(map(torch.equal, change(back), change(views)))


def test_many_items_may_view_one_storage(pool):
    def negate(view):
        return view.neg_().unsqueeze_(0)

    table = torch.rand(1500, 4)
    views = [*table, *table.T]
    for chunksize in None, 2000:
        results = pool.map(negate, views, chunksize)
        assert all(torch.equal(back[0], -sent) for back, sent in zip(results, views, strict=True))


def test_a_view_is_sent_without_the_rest_of_its_storage():
    table = torch.zeros(1000, 1000)
    data, buffers = Pickler(Definitions(())).dumps([table[3], table[:, 5], table[-1]])
    assert len(data) + sum(map(len, buffers)) < 20_000


def received(value, pickler=None):
    data, buffers = (pickler or Pickler(Definitions(()))).dumps(value)
    return pickle.loads(data, buffers=[bytearray(each) for each in buffers])


@pytest.mark.parametrize(
    "write",
    [
        lambda model, rows: rows[0].fill_(1),
        lambda model, rows: rows[1].numpy().fill(1),
        lambda model, rows: model.weight.data.add_(1),
        lambda model, rows: model(torch.rand(3, 2)),
    ],
)
def test_a_write_is_an_error_only_if_the_task_returns_none(write):
    table = torch.zeros(4, 4)
    sent = torch.nn.BatchNorm1d(2), [table[:, 0], table[2]]
    write(*received(sent))
    with pytest.raises(shoal.Error, match="share_memory_"):
        tensor_writes.check(None)
    assert tensor_writes.watched == []

    write(*received(sent))
    tensor_writes.check(0)
    write(*received(sent, ResultPickler()))
    model, rows = received(sent)
    model.eval()(torch.rand(3, 2)).sum().backward()
    rows[0].unsqueeze_(0)
    tensor_writes.check(None)
    del model, rows
    tensor_writes.check(None)
    assert tensor_writes.watched == []


def test_a_tensor_that_outlives_its_item_is_still_watched():
    unsent = torch.zeros(2)
    bound = received(functools.partial(echo, torch.zeros(2)))
    for result in None, 0, None:
        (bound() if result == 0 else unsent).add_(1)
        tensor_writes.check(result)
    bound().add_(1)
    with pytest.raises(shoal.Error, match="returned None"):
        tensor_writes.check(None)
    del bound
    tensor_writes.check(None)
    assert tensor_writes.watched == []


def test_each_item_whose_only_work_would_be_lost_raises(pool):
    def fill(row, value):
        row.fill_(value) if value else row.sum()

    table = torch.zeros(300, 4)
    for rows in table, [table] * 300:
        items = [(row, x % 2) for x, row in enumerate(rows)]
        results = pool.starmap(fill, items, return_exceptions=True)
        assert list(map(type, results)) == [type(None), shoal.Error] * 150
    pool.starmap(fill, zip(table.share_memory_()[:3], range(3), strict=True))
    assert table[:3, 0].tolist() == [0, 1, 2]
