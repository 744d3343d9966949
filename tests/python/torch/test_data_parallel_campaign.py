"""Ctrl-C at random moments of training. What a rank then saves, the plain loop has saved too.

SHOAL_TEST_FAULTS and SHOAL_TEST_SEED give the number of trials and the first one's seed.
"""

import contextlib
import itertools
import os
import random
import signal
import sys
import time

from jobs import SHOAL, TEST_FOLDERS, output_of
from training import Run, layers

STEPS = 3
TRIALS_IN_A_JOB = 200


class Trial(Run):
    def __init__(self, g, mode):
        super().__init__(g, mode)
        self.wrap(layers())
        self.steps = 0
        self.is_stepping = False

    def loop(self, after_step=lambda: None):
        for _ in range(STEPS):
            self.optimizer.zero_grad()
            self.backward(self.loss())
            self.is_stepping = True
            self.optimizer.step()
            self.steps, self.is_stepping = self.steps + 1, False
            after_step()

    def save(self):
        tensors = list(self.model.state_dict().values())
        for own in self.optimizer.state_dict()["state"].values():
            tensors += own.values()
        return [each.clone().numpy().tobytes() for each in tensors]


@contextlib.contextmanager
def counting_calls(ctrl_c_at=None):
    """Python looks for signals as a function starts, and as one in C returns."""
    count = itertools.count()

    def look(_frame, event, _argument):
        if event in ("call", "c_return") and next(count) == ctrl_c_at:
            signal.raise_signal(signal.SIGINT)

    sys.setprofile(look)
    try:
        yield count
    finally:
        sys.setprofile(None)


@contextlib.contextmanager
def ctrl_c_after(seconds):
    """Unlike a count of calls, this reaches waits and PyTorch's kernels."""
    signal.signal(signal.SIGALRM, signal.default_int_handler)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)


def measure(g, mode):
    """The calls and the seconds of a whole loop."""
    with counting_calls() as count:
        Trial(g, mode)
        before = next(count)
        trial, start = Trial(g, mode), time.monotonic()
        trial.loop()
    return next(count) - 2 * before, time.monotonic() - start


def check_saved(trial, checkpoints, may_fail):
    import shoal

    if trial.is_stepping and trial.mode == "plain":
        return  # PyTorch's own step was cut short.
    try:
        saved = trial.save()
    except shoal.Error:
        if may_fail:
            return
        raise
    # Under overlap, a step is noted for all layers or for none.
    allowed = checkpoints[trial.steps : trial.steps + 1 + trial.is_stepping]
    assert saved in allowed, f"{trial.mode}, after {trial.steps} steps"


def run_trial(g, seed, lengths, checkpoints):
    import torch

    import shoal

    choose = random.Random(seed)
    mode = choose.choice(["plain", "overlap", "overlap"])
    is_victim, is_timed = g.rank == choose.randrange(g.size), choose.random() < 0.3
    calls, seconds = lengths[mode]
    if is_timed:
        fault = ctrl_c_after(choose.uniform(1e-5, seconds))
    else:
        fault = counting_calls(choose.randrange(calls))
    trial = Trial(g.split(0), mode)
    with (
        torch.enable_grad(),  # Ctrl-C can keep PyTorch from restoring it.
        contextlib.suppress(KeyboardInterrupt if is_victim else shoal.Error),
        fault if is_victim else contextlib.nullcontext(),
    ):
        trial.loop()
    # The others may have begun a step that the victim never takes.
    check_saved(trial, checkpoints, may_fail=not is_victim and mode == "overlap")
    with contextlib.suppress(shoal.Error):
        trial.g.barrier()
    g.barrier()


def run_trials(g, seeds):
    signal.signal(signal.SIGINT, signal.default_int_handler)
    by_hand = Trial(g, "by hand")
    checkpoints = [by_hand.save()]
    by_hand.loop(lambda: checkpoints.append(by_hand.save()))
    lengths = {mode: measure(g, mode) for mode in ("plain", "overlap")}
    for seed in seeds:
        try:
            run_trial(g, seed, lengths, checkpoints)
        except BaseException:
            print(f"The trial of seed {seed} failed.", file=sys.stderr)
            raise


def test_ctrl_c_leaves_the_weights_of_the_plain_loop():
    first = int(os.environ.get("SHOAL_TEST_SEED", 1))
    end = first + int(os.environ.get("SHOAL_TEST_FAULTS", 60))
    for start in range(first, end, TRIALS_IN_A_JOB):
        trials = start, min(start + TRIALS_IN_A_JOB, end)
        output_of(
            SHOAL, "run", "-n", 2, __file__, *trials, env=dict(PYTHONPATH=":".join(TEST_FOLDERS))
        )


def test_ctrl_c_ends_a_wait_for_a_step_that_was_put_off(script, tmp_path):
    os.mkfifo(gate := tmp_path / "gate")
    program = script(f"""
        import torch, shoal, shoal.torch
        model = shoal.torch.DataParallel(torch.nn.Linear(1, 1))
        optimizer = model.overlap(torch.optim.SGD(model.parameters(), 1))
        before = model.module.bias.item()
        if shoal.world().rank == 1:
            open("{gate}").close()
        model(torch.ones(1)).backward()
        optimizer.step()
        if shoal.world().rank == 0:
            signal.signal(signal.SIGALRM, signal.default_int_handler)
            try:
                signal.setitimer(signal.ITIMER_REAL, 0.1)
                model.flush()
            except KeyboardInterrupt:
                open("{gate}", "w").close()
        say(round(before - model.module.bias.item(), 3))
    """)
    assert output_of(SHOAL, "run", "-n", 2, program) == "1.0\n1.0\n"


if __name__ == "__main__":
    import shoal

    shoal.setup(timeout=100)
    run_trials(shoal.world(), range(int(sys.argv[1]), int(sys.argv[2])))
