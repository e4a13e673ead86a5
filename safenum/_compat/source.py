"""The Python frames that an equation was traced in."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import os
import re
import site
import sysconfig
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager
from contextvars import ContextVar
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple, cast

import jax
from jax.extend import source_info_util
from jax.extend.core import JaxprEqn

from safenum._compat.context import setting
from safenum._compat.jaxprs import opened, traced_body

_JAX, _SAFENUM = (
    f"{Path(file).parents[up]}{os.sep}" for file, up in ((jax.__file__, 0), (__file__, 1))
)
_INSTALLED = tuple(Path(folder) for folder in (*site.getsitepackages(), site.getusersitepackages()))
_LIBRARIES = (_JAX, _SAFENUM, sysconfig.get_path("stdlib"), *map(str, _INSTALLED))
_MISSING_DERIVATIVE = r"(to a and b not supported\.|'igamma_grad_a' not implemented)$"
_OUR_FUNCTION = rf"the function \S+ at {re.escape(_SAFENUM)}_programs\S+:\d+"
_SCOPE = type(source_info_util.new_source_info().name_stack.extend("any").stack[0])
_USERS_PACKAGES: ContextVar[frozenset[str]] = ContextVar("users_packages", default=frozenset())


class Frame(NamedTuple):
    code: CodeType
    offset: int  # of the instruction, in bytes

    @property
    def file(self) -> str:
        return self.code.co_filename

    @property
    def line(self) -> int:
        lines = (n for start, end, n in self.code.co_lines() if start <= self.offset < end and n)
        return next(lines, self.code.co_firstlineno)

    @property
    def is_users(self) -> bool:
        """Whether messages are to speak of it. No result may depend on this."""
        if not self.file.startswith(_LIBRARIES):
            return True
        return not (self.is_jaxs or self.is_safenums) and self.package in _USERS_PACKAGES.get()

    @property
    def is_jaxs(self) -> bool:
        return self.file.startswith(_JAX)

    @property
    def is_safenums(self) -> bool:
        return self.file.startswith(_SAFENUM)

    @property
    def is_in_a_drop_in(self) -> bool:
        return self.file.startswith(_SAFENUM + "_api")

    @property
    def package(self) -> str | None:
        """The installed package that it belongs to."""
        return _package(self.file)

    @property
    def jax_module(self) -> str:
        """Such as "_src.numpy.linalg", or "" if the code is not JAX's."""
        return _jax_module(self.file)


@functools.cache
def _package(name: str) -> str | None:
    is_known, file = name.startswith((_JAX, _SAFENUM)), Path(name)
    roots = (Path(_JAX).parent, Path(_SAFENUM).parent) if is_known else _INSTALLED
    return next((file.relative_to(r).parts[0] for r in roots if file.is_relative_to(r)), None)


def calling_frame() -> Frame:
    """That of the code that calls safenum."""
    caller: Any = inspect.currentframe()
    while caller.f_back and Frame(caller.f_code, 0).is_safenums:
        caller = caller.f_back
    return Frame(caller.f_code, caller.f_lasti)


def users_packages(fun: Any = None) -> frozenset[str]:
    """The installed packages of the code that calls safenum, and of `fun` if it is a function."""
    codes = [calling_frame().code]
    if inspect.isfunction(fun) and inspect.isfunction(plain := inspect.unwrap(fun)):
        codes.append(plain.__code__)
    return frozenset(filter(None, (Frame(code, 0).package for code in codes)))


def counting_as_users(packages: frozenset[str]) -> AbstractContextManager[None]:
    """So that the user's code gets the same warnings and advice once it is installed."""
    return setting(_USERS_PACKAGES, _USERS_PACKAGES.get() | packages)


def _jax_module(file: str) -> str:
    is_jaxs = file.startswith(_JAX)
    return file.removeprefix(_JAX).removesuffix(".py").replace(os.sep, ".") if is_jaxs else ""


def jax_module_of(equation: JaxprEqn, calls: tuple[str, ...] = ("jit", "pjit")) -> str:
    """The module of JAX that defines the function of such a call, if any. It needs no traceback."""
    program = traced_body(equation) if equation.primitive.name in calls else None
    info = None if program is None else opened(program)[0].debug_info
    # No default: were the field renamed, every function of JAX's would pass for the user's.
    where = "" if info is None else info.func_src_info or ""
    return _jax_module(where.partition(" at ")[2].rpartition(":")[0])


def scopes_of(equation: JaxprEqn) -> list[str]:
    """The names of the `jax.named_scope`s around it. Every transformation keeps them."""
    return [part.name for part in equation.source_info.name_stack.stack if type(part) is _SCOPE]


def transformations_of(equation: JaxprEqn) -> list[str]:
    """Such as "jvp", for those that were applied within its jaxpr."""
    parts = equation.source_info.name_stack.stack
    names = [part.name for part in parts if type(part) is not _SCOPE]
    # Old versions leave them out for the backward pass of a `checkpoint`.
    return names or ["transpose", "jvp"] * bool(equation.params.get("differentiated"))


def is_transposed(equation: JaxprEqn) -> bool:
    """Whether a backward pass has made it."""
    return "transpose" in transformations_of(equation)


def in_scope(name: str, equation: JaxprEqn) -> JaxprEqn:
    names = equation.source_info.name_stack.extend(name)
    return equation.replace(source_info=equation.source_info.replace(name_stack=names))


def frames_of(equation: JaxprEqn) -> list[Frame]:
    """From the innermost, up to the function whose jaxpr holds the equation.

    Before JAX 0.10 a traceback went on, into whichever caller had that jaxpr traced and cached.
    """
    traceback: Any = equation.source_info.traceback
    frames = map(Frame, *traceback.raw_frames()) if traceback else iter(())
    return list(itertools.takewhile(lambda f: not f.code.co_name.startswith("trace_to_"), frames))


@contextlib.contextmanager
def own_tracebacks() -> Iterator[None]:
    """In a derivative rule or a walk, all that is traced would get one equation's traceback."""
    manager = source_info_util.user_context(cast(Any, False))  # None would keep that one
    manager.__enter__()
    try:
        yield
    finally:
        manager.__exit__(None, None, None)


def site_of(equation: JaxprEqn) -> Frame | None:
    """The innermost frame that is not JAX's."""
    return next((frame for frame in frames_of(equation) if not frame.is_jaxs), None)


def place_of(frames: list[Frame]) -> str:
    """The user's file and line, or else a library's, for a message."""
    foreign = [frame for frame in frames if not (frame.is_jaxs or frame.is_safenums)]
    found = [frame for frame in foreign if frame.is_users] or [f for f in foreign if f.package]
    frame = next(iter(found), None)
    return "an unknown line" if frame is None else f"{frame.file}:{frame.line}"


def reword(error: Exception, function: str, arguments: Sequence[str]) -> None:
    """Where JAX says that a tracer came from our function of `arrays`, put the user's names.

    Where it lacks a derivative that we have, say how to get it.
    """
    if len(error.args) != 1 or not isinstance(text := error.args[0], str):
        return
    if re.search(_MISSING_DERIVATIVE, text):
        error.args = (f"{text.rstrip('.')}. Put grad outside, as in grad(safenum.accurate(f)).",)
    text, count = re.subn(_OUR_FUNCTION, lambda _: f"the function {function}", text)
    if count:
        names = {f"arrays[{i}]": name for i, name in enumerate(arguments)}
        error.args = (re.sub(r"\barrays\[\d+\]", lambda x: names.get(x[0], x[0]), text),)
