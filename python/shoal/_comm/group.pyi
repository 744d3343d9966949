# The types of group.py, whose results depend on `async_op`.
from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeVar, overload

from shoal._comm.work import Work
from shoal._core import Group as _CoreGroup

_Array = TypeVar("_Array")

NO_RANK: int

class Group:
    _core: _CoreGroup
    def __init__(self, core: _CoreGroup) -> None: ...
    def _part(self, core: _CoreGroup) -> Group: ...
    @property
    def rank(self) -> int: ...
    @property
    def size(self) -> int: ...
    @overload
    def barrier(self, *, async_op: Literal[False] = ...) -> None: ...
    @overload
    def barrier(self, *, async_op: Literal[True]) -> Work[None]: ...
    @overload
    def barrier(self, *, async_op: bool) -> Work[None] | None: ...
    @overload
    def all_reduce(
        self, x: _Array, op: str = ..., out: _Array | None = ..., *, async_op: Literal[False] = ...
    ) -> _Array: ...
    @overload
    def all_reduce(
        self, x: _Array, op: str = ..., out: _Array | None = ..., *, async_op: Literal[True]
    ) -> Work[_Array]: ...
    @overload
    def all_reduce(
        self, x: _Array, op: str = ..., out: _Array | None = ..., *, async_op: bool
    ) -> _Array | Work[_Array]: ...
    @overload
    def reduce(
        self,
        x: _Array,
        root: int = ...,
        op: str = ...,
        out: _Array | None = ...,
        *,
        async_op: Literal[False] = ...,
    ) -> _Array: ...
    @overload
    def reduce(
        self,
        x: _Array,
        root: int = ...,
        op: str = ...,
        out: _Array | None = ...,
        *,
        async_op: Literal[True],
    ) -> Work[_Array]: ...
    @overload
    def reduce(
        self, x: _Array, root: int = ..., op: str = ..., out: _Array | None = ..., *, async_op: bool
    ) -> _Array | Work[_Array]: ...
    @overload
    def broadcast(
        self, x: _Array, root: int = ..., *, async_op: Literal[False] = ...
    ) -> _Array: ...
    @overload
    def broadcast(self, x: _Array, root: int = ..., *, async_op: Literal[True]) -> Work[_Array]: ...
    @overload
    def broadcast(self, x: _Array, root: int = ..., *, async_op: bool) -> _Array | Work[_Array]: ...
    @overload
    def all_gather(
        self,
        x: _Array,
        out: _Array | None = ...,
        *,
        uneven: bool = ...,
        async_op: Literal[False] = ...,
    ) -> _Array: ...
    @overload
    def all_gather(
        self, x: _Array, out: _Array | None = ..., *, uneven: bool = ..., async_op: Literal[True]
    ) -> Work[_Array]: ...
    @overload
    def all_gather(
        self, x: _Array, out: _Array | None = ..., *, uneven: bool = ..., async_op: bool
    ) -> _Array | Work[_Array]: ...
    @overload
    def reduce_scatter(
        self,
        x: _Array,
        op: str = ...,
        out: _Array | None = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: Literal[False] = ...,
    ) -> _Array: ...
    @overload
    def reduce_scatter(
        self,
        x: _Array,
        op: str = ...,
        out: _Array | None = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: Literal[True],
    ) -> Work[_Array]: ...
    @overload
    def reduce_scatter(
        self,
        x: _Array,
        op: str = ...,
        out: _Array | None = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: bool,
    ) -> _Array | Work[_Array]: ...
    @overload
    def all_to_all(
        self,
        x: _Array,
        out: _Array | None = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: Literal[False] = ...,
    ) -> _Array: ...
    @overload
    def all_to_all(
        self,
        x: _Array,
        out: _Array | None = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: Literal[True],
    ) -> Work[_Array]: ...
    @overload
    def all_to_all(
        self,
        x: _Array,
        out: _Array | None = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: bool,
    ) -> _Array | Work[_Array]: ...
    @overload
    def gather(
        self,
        x: _Array,
        root: int = ...,
        out: _Array | None = ...,
        *,
        uneven: bool = ...,
        async_op: Literal[False] = ...,
    ) -> _Array | None: ...
    @overload
    def gather(
        self,
        x: _Array,
        root: int = ...,
        out: _Array | None = ...,
        *,
        uneven: bool = ...,
        async_op: Literal[True],
    ) -> Work[_Array | None]: ...
    @overload
    def gather(
        self,
        x: _Array,
        root: int = ...,
        out: _Array | None = ...,
        *,
        uneven: bool = ...,
        async_op: bool,
    ) -> _Array | Work[_Array | None] | None: ...
    @overload
    def scatter(
        self,
        x: object,
        root: int = ...,
        out: object = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: Literal[False] = ...,
    ) -> Any: ...
    @overload
    def scatter(
        self,
        x: object,
        root: int = ...,
        out: object = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: Literal[True],
    ) -> Work[Any]: ...
    @overload
    def scatter(
        self,
        x: object,
        root: int = ...,
        out: object = ...,
        *,
        counts: Iterable[int] | None = ...,
        async_op: bool,
    ) -> Any | Work[Any]: ...
    @overload
    def share(self, x: object, root: int = ..., *, async_op: Literal[False] = ...) -> Any: ...
    @overload
    def share(self, x: object, root: int = ..., *, async_op: Literal[True]) -> Work[Any]: ...
    @overload
    def share(self, x: object, root: int = ..., *, async_op: bool) -> Any | Work[Any]: ...
    @overload
    def send(
        self, x: object, dst: int, tag: int = ..., *, async_op: Literal[False] = ...
    ) -> None: ...
    @overload
    def send(
        self, x: object, dst: int, tag: int = ..., *, async_op: Literal[True]
    ) -> Work[None]: ...
    @overload
    def send(self, x: object, dst: int, tag: int = ..., *, async_op: bool) -> Work[None] | None: ...
    @overload
    def recv(
        self, x: object, src: int | None = ..., tag: int = ..., *, async_op: Literal[False] = ...
    ) -> int: ...
    @overload
    def recv(
        self, x: object, src: int | None = ..., tag: int = ..., *, async_op: Literal[True]
    ) -> Work[int]: ...
    @overload
    def recv(
        self, x: object, src: int | None = ..., tag: int = ..., *, async_op: bool
    ) -> int | Work[int]: ...
    def sendrecv(self, x: object, dst: int, y: object, src: int | None, tag: int = ...) -> int: ...
    def send_object(self, obj: object, dst: int, tag: int = ...) -> None: ...
    def recv_object(self, src: int | None = ..., tag: int = ...) -> Any: ...
    def gather_object(self, obj: object, root: int = ...) -> list[Any] | None: ...
    def empty(self, shape: int | Sequence[int], dtype: object) -> Any: ...
    def broadcast_object(self, obj: object, root: int = ...) -> Any: ...
    def all_gather_object(self, obj: object) -> list[Any]: ...
    @overload
    def split(self, color: int, key: int = ...) -> Group: ...
    @overload
    def split(self, color: int | None, key: int = ...) -> Group | None: ...
