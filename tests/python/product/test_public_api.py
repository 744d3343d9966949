"""docs/python-api.md lists every public name with its signature, and programs depend on each.

If this fails for a name or an argument that is new, add it there. Nothing there may go or change.
"""

import inspect
import re

import numpy as np

from jobs import ROOT, on_ranks

# Users get these from shoal, and never make them.
RETURNED = {
    "AsyncResult",
    "Environment",
    "GradStats",
    "Group",
    "IMapIterator",
    "Picture",
    "Schedule",
    "Work",
}


def signature_of(function):
    parameters = inspect.signature(function).parameters.values()
    plain = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    text = str(inspect.Signature(plain))
    return text.replace(repr(float), "float").replace("'", '"')


def entries_of_class(name, kind, sample):
    own = [each for each in kind.__mro__ if each.__module__.startswith("shoal")]
    takes_arguments = name not in RETURNED and any("__init__" in vars(each) for each in own)
    yield name + (signature_of(kind) if takes_arguments else "")
    members = {member for each in own for member in (*vars(each), *inspect.get_annotations(each))}
    inherited = dir(kind.__mro__[len(own)]) if name.startswith("torch.") else []
    members |= {each for each in getattr(sample, "__dict__", ()) if each != "training"}
    for member in members.difference(inherited):
        value = getattr(kind, member, None)
        if not member.startswith("_") or member == "__call__":
            yield f"{name}.{member}" + (signature_of(value) if callable(value) else "")


def entries_of_module(module, prefix, samples):
    for name in dir(module):
        value = getattr(module, name)
        if name.startswith("_") and name != "__version__":
            continue
        if inspect.ismodule(value):
            yield from entries_of_module(value, f"{prefix}{name}.", samples)
        elif inspect.isclass(value):
            yield from entries_of_class(prefix + name, value, samples.get(value))
        else:
            yield prefix + name + (signature_of(value) if callable(value) else "")


@on_ranks(1, ends_the_job=True)
def test_the_public_names_and_signatures_are_those_of_the_reference(world):
    import torch

    import shoal.torch

    with shoal.Pool(1) as pool, shoal.ProcessPoolExecutor(1) as executor:
        results = [pool.apply_async(int), pool.imap(int, [])]
        instances = [
            *(pool, executor, shoal.plan(1, 1), shoal.GradSync([np.ones(1)])),
            *(shoal.PeerError("", 0), shoal.WorkerError("", 0)),
            *(shoal.ops.Broadcast(0), shoal.ops.AllReduce()),
            *(shoal.ops.AllGather(), shoal.ops.ReduceScatter()),
            shoal.torch.DataParallel(torch.nn.Linear(1, 1)),
        ]
    found = set(entries_of_module(shoal, "", {type(each): each for each in instances}))
    for each in results:
        found.update(entries_of_class(type(each).__name__, type(each), each))

    first_cells = re.findall(r"^\| (`.*?`) \|", (ROOT / "docs/python-api.md").read_text(), re.M)
    listed = {entry for cell in first_cells for entry in re.findall("`(.*?)`", cell)}
    assert not listed - found, f"programs may use these, and they are gone: {listed - found}"
    assert not found - listed, f"these are public, and not in the reference: {found - listed}"


def test_errors_keep_their_bases_and_a_star_import_hides_no_built_in():
    import builtins
    import multiprocessing

    import shoal

    errors = [getattr(shoal, name) for name in dir(shoal) if name.endswith("Error")]
    assert all(issubclass(each, shoal.Error) and issubclass(each, RuntimeError) for each in errors)
    assert issubclass(shoal.MemoryError, MemoryError)
    assert {TimeoutError, multiprocessing.TimeoutError} < set(shoal.TimeoutError.__mro__)
    assert not set(shoal.__all__) & set(dir(builtins))
