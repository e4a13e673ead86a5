"""What a public function adds to its body."""

from __future__ import annotations

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar, get_args

import jax

from safenum._api.arguments import check_choice
from safenum._arithmetic.levels import Accuracy
from safenum._programs.kinds import AS_WRITTEN, marked

P = ParamSpec("P")
R = TypeVar("R")

_ACCURACIES = get_args(Accuracy)
_REFUSALS = (TypeError, ValueError, IndexError, OverflowError, NotImplementedError)


def public(module: str, *, exact: bool = False) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """The function reports `module` as its own, and its errors start with its name there.

    Its `accuracy` keyword, if it has one, is checked before it runs. If it is `exact`, its work
    depends on its operands' own types, so `accurate` leaves it as written.
    """

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        function = errors_of(f"{module}.{body.__name__}", exact=exact, has_accuracy=True)(body)
        function.__module__ = module
        static = vars(function).pop("_static_names", None)
        return function if static is None else _Lowerable(function, static)

    return decorate


def signature_of(sibling: Callable[P, Any]) -> Callable[[Callable[..., R]], Callable[P, R]]:
    """The function takes what its sibling takes. Its body gets every argument, by name."""
    signature = inspect.signature(sibling)
    defaults = {name: parameter.default for name, parameter in signature.parameters.items()}
    # Binding each call would take as long as a small transform does.
    check = functools.cache(lambda n, *names: signature.bind(*range(n), **dict.fromkeys(names)))

    def decorate(body: Callable[..., R]) -> Callable[P, R]:
        returned = inspect.signature(body).return_annotation
        vars(body)["__signature__"] = signature.replace(return_annotation=returned)

        @functools.wraps(body)
        def function(*args: P.args, **kwargs: P.kwargs) -> R:
            check(len(args), *dict(kwargs))
            return body(**defaults | dict(zip(defaults, args, strict=False)) | kwargs)

        return function

    return decorate


def lowerable(*static_names: str) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """Ask `public` for the methods of a jitted function, where JAX's own function is one."""

    def mark(body: Callable[P, R]) -> Callable[P, R]:
        vars(body)["_static_names"] = static_names
        return body

    return mark


class _Lowerable:
    """A function with `lower`, `trace` and `eval_shape`.

    They are slots. `jax.grad` and `jax.jit` copy a function's `__dict__`, so from there they would
    take the place of the methods of `jit(grad(f))`, which would then compile `f`.
    """

    __slots__ = ("__dict__", "__weakref__", "_function", "eval_shape", "lower", "trace")

    def __init__(self, function: Callable[..., Any], static_names: tuple[str, ...]) -> None:
        functools.update_wrapper(self, function)
        self._function, jitted = function, jax.jit(function, static_argnames=static_names)
        self.lower, self.trace, self.eval_shape = jitted.lower, jitted.trace, jitted.eval_shape

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce__(self) -> str:
        return self._function.__qualname__

    def __repr__(self) -> str:
        return repr(self._function)


def errors_of(
    name: str, *, exact: bool = False, has_accuracy: bool = False
) -> Callable[[Callable[P, R]], Callable[P, R]]:
    """What `public` does to a call, for a method or a closure too.

    The innermost name wins, as that function is the one that was given the bad argument.
    """

    def decorate(body: Callable[P, R]) -> Callable[P, R]:
        run = marked(AS_WRITTEN)(body) if exact else body

        @functools.wraps(body)
        def function(*args: P.args, **kwargs: P.kwargs) -> R:
            try:
                if has_accuracy and "accuracy" in kwargs:
                    check_choice("accuracy", kwargs["accuracy"], *_ACCURACIES)
                return run(*args, **kwargs)
            except _REFUSALS as error:
                if len(error.args) == 1 and not str(error.args[0]).startswith("safenum."):
                    text = str(error.args[0]).removeprefix(f"{name.rpartition('.')[2]}: ")
                    error.args = (f"{name}: {text}",)
                raise

        return function

    return decorate
