"""Keeps `torch.compile` out of the backend, as it stays out of Gloo's C++."""

import types

import torch

_frames = torch._C._dynamo.eval_frame
_SKIP_ALL = _frames._FrameExecStrategy(_frames._FrameAction.SKIP, _frames._FrameAction.SKIP)


def hide_from_compiler(*classes: type) -> None:
    """As `torch.compiler.disable` does, but with no cost for each call, and no import of Dynamo."""
    for member in (member for each in classes for member in vars(each).values()):
        function = member.fget if isinstance(member, property) else member
        if isinstance(function, types.FunctionType):
            vars(function)["_torchdynamo_disable"] = True
            _frames.set_code_exec_strategy(function.__code__, _SKIP_ALL)
