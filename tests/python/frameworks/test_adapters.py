"""When shoal adapts a framework, and what it leaves alone."""

import importlib
import importlib.machinery
import importlib.util
import sys

import pytest

from _shoal_torch import imports
from jobs import SHOAL, mpirun, output_of, run


@pytest.fixture
def module(tmp_path, monkeypatch):
    """Saves source code as the module "watched"."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(imports, "_actions", {})
    monkeypatch.setattr(sys, "meta_path", list(sys.meta_path))

    def save(source):
        (tmp_path / "watched.py").write_text(source)
        importlib.invalidate_caches()

    yield save
    sys.modules.pop("watched", None)


@pytest.mark.parametrize("moment", ["before", "during", "after"])
def test_an_action_gets_the_whole_module_once(module, monkeypatch, moment):
    seen = []

    def ask(now):
        if now == moment:
            imports.on_import("watched", lambda watched: seen.append(watched.last))

    monkeypatch.setattr(sys, "ask", ask, raising=False)
    module("import sys; sys.ask('during'); last = 1")
    ask("before")
    importlib.util.find_spec("watched")  # Frameworks probe for each other in this way.
    watched = importlib.import_module("watched")
    ask("after")
    assert seen == [1]
    assert type(watched.__spec__) is importlib.machinery.ModuleSpec


def test_an_import_that_fails_keeps_its_error_and_the_action_waits(module):
    seen = []
    imports.on_import("watched", lambda watched: seen.append(watched.last))
    with pytest.raises(ModuleNotFoundError, match="watched"):
        importlib.import_module("watched")
    module("last = 1; 1 / 0")
    with pytest.raises(ZeroDivisionError):
        importlib.import_module("watched")
    module("last = 2")
    importlib.import_module("watched")
    assert seen == [2]


def test_a_program_that_never_asks_for_shoal_does_not_get_it(script):
    program = script("""
        import torch, torch.distributed as dist
        assert not {"accelerate", "transformers", "ignite", "mmengine"} & sys.modules.keys()
        import accelerate, ignite.distributed as idist, mmengine.model, pytest
        assert accelerate.PartialState(cpu=True).backend == idist.backend() == "gloo"
        with pytest.raises(ValueError, match="device_ids"):
            mmengine.model.MMDistributedDataParallel(torch.nn.Linear(1, 1), device_ids=[0])
        say(dist.group.WORLD.name(), "shoal" in sys.modules)
        dist.destroy_process_group()
    """)
    assert output_of(SHOAL, "run", "-n", 1, program) == "gloo False\n"


def test_frameworks_that_were_imported_before_shoal_are_adapted_too(script):
    program = script("""
        os.environ["TORCH_DEVICE_BACKEND_AUTOLOAD"] = "0"
        import ignite, accelerate, shoal.torch
        import ignite.distributed as idist, torch
        state = accelerate.PartialState(cpu=True, backend="shoal")
        say(state.backend, type(idist.auto_model(torch.nn.Linear(1, 1))).__name__)
        state.destroy_process_group()
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "shoal DistributedDataParallel\n" * 2


def test_other_releases_still_import_and_never_train_without_sync(script, tmp_path):
    unknown = ["transformers/training_args", "ignite/distributed/comp_models/native"]
    unknown += ["mmengine/dist/utils", "ignite/distributed/auto"]
    for name in unknown:
        path = tmp_path / f"{name}.py"
        path.parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name.split("/")[0] / "__init__.py").touch()
        path.write_text("import torch\ndef auto_model(model): return model")
    program = script("""
        from ignite.distributed.auto import auto_model
        import ignite.distributed.comp_models.native, mmengine.dist.utils
        import transformers.training_args, pytest, torch.distributed as dist
        assert auto_model("model") == "model"
        dist.init_process_group("shoal")
        with pytest.raises(RuntimeError, match="Ignite .* SHOAL_REPLACE_GLOO=1"):
            auto_model("model")

        import accelerate
        del os.environ["LOCAL_RANK"], os.environ["WORLD_SIZE"]
        with pytest.raises(RuntimeError, match="Accelerate sees no launcher"):
            accelerate.Accelerator(cpu=True)
        say("refused")
        dist.destroy_process_group()
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "refused\n" * 2


def test_mmengines_init_dist_needs_no_gpu_and_no_address_under_mpirun(script):
    program = script("""
        from mmengine import dist
        dist.init_dist("mpi", backend="shoal", timeout=100)
        say(dist.get_backend(), dist.all_gather_object(dist.get_rank()), dist.sync_random_seed())
    """)
    first, second = output_of(*mpirun(), "-n", 2, sys.executable, program).splitlines()
    assert first == second
    assert first.startswith("shoal [0, 1] ")


def test_mmengines_init_dist_needs_a_launcher(script):
    program = script("""
        import mmengine.dist
        mmengine.dist.init_dist("pytorch", backend="shoal")
    """)
    result = run(sys.executable, program)
    assert result.returncode == 1
    assert "no launcher has started this process" in result.stderr
