"""Runs several programs in the same ranks, to import their frameworks only once.

Each argument is the command line of one, and names the folder in which it runs. If it ends with
"after BACKEND", the default group is made beforehand, as a program might do in its first lines.
"""

import gc
import os
import runpy
import socket
import sys
import time
from pathlib import Path

import torch.distributed as dist


def take_a_new_port():
    """A group on the store of an earlier one could read that one's keys."""
    if os.environ["RANK"] == "0":
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        Path("port").symlink_to(str(port))
    while not Path("port").is_symlink():
        time.sleep(0.01)
    os.environ["MASTER_PORT"] = os.readlink("port")
    os.environ.pop("TORCHELASTIC_USE_AGENT_STORE", None)


def forget_the_group():
    if dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()
    if accelerate := sys.modules.get("accelerate.state"):
        accelerate.AcceleratorState._reset_state(reset_partial_state=True)
    if tensor := sys.modules.get("torch.distributed.tensor.debug"):
        tensor._clear_sharding_prop_cache()
    gc.collect()


top = Path.cwd()
for number, line in enumerate(sys.argv[1:]):
    (top / line).mkdir(exist_ok=True)
    os.chdir(top / line)
    if number:
        take_a_new_port()
    command, _, earlier = line.partition(" after ")
    if earlier:
        dist.init_process_group(earlier)
    sys.argv = command.split()
    runpy.run_path(str(Path(__file__).with_name(f"with_{sys.argv[0]}.py")), run_name="__main__")
    forget_the_group()
