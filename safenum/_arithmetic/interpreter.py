"""Running a traced kernel on scaled pairs.

A kernel is written once, in plain `jax.numpy`. JAX derives its batched forms and derivatives,
and this evaluates the resulting jaxpr with each float replaced by an `ScaledPair`. An operation
without a rule is refused, never run in working precision.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn

from safenum._arithmetic.sums import lanes
from safenum._compat.jaxprs import bind_again, scan_operands
from safenum._compat.sharding import varying_over
from safenum._numbers import elementary
from safenum._numbers.pair import Pair
from safenum._numbers.scaled_pair import ScaledPair, aligned, map_words
from safenum._tracing.target import Target
from safenum._tracing.walk import Walker


class Complex(NamedTuple):
    real: ScaledPair
    imag: ScaledPair


@dataclass(frozen=True)
class Deferred:
    """A real product or difference that is not formed yet, since a sum may have a cheaper way."""

    operation: Callable[[ScaledPair, ScaledPair], ScaledPair]
    left: ScaledPair | Deferred
    right: ScaledPair | Deferred


def force(x: Any) -> Any:
    if not isinstance(x, Deferred):
        return x
    left = force(x.left)
    return x.operation(left, left if x.right is x.left else force(x.right))


Number = ScaledPair | Complex
Value = Number | Deferred | jax.Array  # integers and booleans stay arrays

# From an equation and the operands that its operation takes, to its result or a list of several.
Rule = Callable[..., Value | list[Value]]


def lifted(x: jax.Array, word: np.dtype, exactly: bool = False) -> Number:
    """An array of any numeric type as scaled pairs; `exactly` keeps subnormals."""
    if x.dtype.kind == "c":
        return Complex(*(lifted(part, word, exactly) for part in (x.real, x.imag)))  # type: ignore[arg-type]
    if exactly and jnp.issubdtype(x.dtype, jnp.floating) and x.dtype.itemsize > 1:
        return ScaledPair.exactly(x, word)
    return ScaledPair(Pair.exactly(x, word))


def parts(x: Value) -> Complex:
    x = force(x)
    assert _is_number(x)
    return x if isinstance(x, Complex) else Complex(x, ScaledPair(Pair(jnp.zeros_like(x.hi))))


def on_parts(fun: Callable[[ScaledPair], ScaledPair], x: Number) -> Number:
    return Complex(*map(fun, x)) if isinstance(x, Complex) else fun(x)


@dataclass(frozen=True)
class Interpreter(Walker[Value]):
    """Gives each operation on floats to its rule, by the primitive's name."""

    rules: Mapping[str, Rule]
    target: Target

    def constant(self, x: Value) -> Value:
        if isinstance(x, Number | Deferred) or not jnp.issubdtype(x.dtype, jnp.inexact):
            return x
        return lifted(x, jnp.finfo(x.dtype).dtype)

    def operation(self, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
        name = equation.primitive.name
        results: Any
        if name not in ("mul", "reduce_sum"):
            operands = list(map(force, operands))
        if name != "convert_element_type" and all(isinstance(x, jax.Array) for x in operands):
            results = bind_again(equation, operands)
        elif name == "scan":
            results = self._scan(equation, operands)
        elif name in self.rules:
            if name in _BROADCASTING:
                shape = equation.outvars[0].aval.shape  # type: ignore[attr-defined]
                operands = [self._for_broadcast(x, shape) for x in operands]
            results = self.rules[name](equation, *operands)
            if name in _STORED and isinstance(results, ScaledPair):
                results = self.materialize(results)
        else:
            raise NotImplementedError(
                f"safenum has no extended-precision rule for JAX's {name!r} operation. "
                'Please report it; accuracy="fast" does not need one.'
            )
        return [self.constant(y) for y in (results if type(results) is list else [results])]

    def materialize(self, x: ScaledPair) -> ScaledPair:
        return lanes.materialize(x) if self.target.is_cpu else x

    def _scan(self, equation: JaxprEqn, operands: list[Value]) -> list[Value]:
        fixed, start, rows = scan_operands(equation, operands)

        options = {name: equation.params[name] for name in ("length", "reverse", "unroll")}
        is_loop = not isinstance(options["length"], int) or options["length"] > options["unroll"]
        options["unroll"] = 4 if is_loop else options["unroll"]

        def in_two_words(x: ScaledPair) -> ScaledPair:
            x = ScaledPair(x.plain().dense())
            return self.materialize(x) if is_loop else x

        def carried(x: Value) -> Value:
            return on_parts(in_two_words, x) if _is_number(x := force(x)) else x

        def step(carry: list[Value], row: list[Value]) -> tuple[list[Value], list[Value]]:
            results = list(map(carried, self.run(equation.params["jaxpr"], [*fixed, *carry, *row])))
            return results[: len(carry)], results[len(carry) :]

        carry, stacked = lax.scan(step, list(map(carried, start)), rows, **options)
        return [*carry, *stacked]

    def _for_broadcast(self, x: Value, shape: tuple[Any, ...]) -> Value:
        """Finished while its elements are few. The CPU would repeat the work for each copy."""
        if shape_of(x) == shape or (isinstance(x, ScaledPair) and x.exponent is None):
            return x
        if not isinstance(x := force(x), ScaledPair):
            return x
        return self.materialize(x.unit())


def shape_of(x: Value) -> tuple[Any, ...]:
    if isinstance(x, Deferred):
        return jnp.broadcast_shapes(shape_of(x.left), shape_of(x.right))
    return jax.tree.leaves(x)[0].shape


def _is_number(x: Value) -> TypeGuard[Number]:
    return isinstance(x, Number)


def linear(rule: Rule) -> Rule:
    """Extend a real-linear rule to complex operands, part by part."""

    def part_by_part(equation: JaxprEqn, *operands: Any) -> Any:
        if not any(isinstance(x, Complex) for x in operands):
            return rule(equation, *operands)
        real: Any
        imag: Any
        real, imag = (
            rule(equation, *(parts(x)[i] if _is_number(x) else x for x in operands)) for i in (0, 1)
        )
        return list(map(Complex, real, imag)) if isinstance(real, list) else Complex(real, imag)

    return part_by_part


@linear
def _move(equation: JaxprEqn, *operands: Any) -> Any:
    def bind(*words: jax.Array) -> Any:
        remaining = iter(words)
        arrays = [next(remaining) if _is_number(x) else x for x in operands]
        return equation.primitive.bind(*arrays, **equation.params)

    numbers = [x for x in operands if isinstance(x, ScaledPair)]
    if equation.primitive.name == "broadcast_in_dim":
        return replace(map_words(bind, *numbers), is_unit=numbers[0].is_unit)
    if not equation.primitive.multiple_results:
        return map_words(bind, *numbers)
    return [map_words(lambda *w, i=i: bind(*w)[i], *numbers) for i in range(len(equation.outvars))]


def _convert(equation: JaxprEqn, x: Any) -> Any:
    dtype = np.dtype(equation.params["new_dtype"])
    if not jnp.issubdtype(dtype, jnp.inexact):
        return parts(x).real.rounded(dtype) if _is_number(x) else x.astype(dtype)
    x = x if _is_number(x) else lifted(x, jnp.finfo(dtype).dtype)
    return parts(x) if dtype.kind == "c" else parts(x).real


def multiply(x: Any, y: Any) -> Any:
    if isinstance(x, Complex) or isinstance(y, Complex):
        (a, b), (c, d) = parts(x), parts(y)
        return Complex(a * c - b * d, a * d + b * c)
    return x * y


def _unless_real(operation: Callable[[Any, Any], Any], on_complex: Rule) -> Rule:
    def rule(equation: JaxprEqn, x: Any, y: Any) -> Any:
        if isinstance(x, Complex) or isinstance(y, Complex):
            return on_complex(equation, x, y)
        return Deferred(operation, x, y)

    return rule


def _divide(x: Any, y: Any) -> Any:
    if isinstance(y, Complex):
        x, y = multiply(x, Complex(y.real, -y.imag)), y.real * y.real + y.imag * y.imag
    return Complex(x.real / y, x.imag / y) if isinstance(x, Complex) else x / y


def _integer_power(x: Any, power: int) -> Any:
    if power <= 0:
        one = ScaledPair(Pair(jnp.ones_like(parts(x).real.hi)))
        return _divide(one, _integer_power(x, -power)) if power else one
    if power == 1:
        return x
    root = _integer_power(x, power // 2)
    root = root.rescaled() if isinstance(root, ScaledPair) else root
    return multiply(multiply(root, root), x) if power % 2 else multiply(root, root)


def _compare(test: Callable[[Any, Any], jax.Array]) -> Rule:
    def rule(_: JaxprEqn, x: Any, y: Any) -> jax.Array:
        if isinstance(x, Complex):  # only equality is defined
            equal: Any = [_compare(operator.eq)(_, a, b) for a, b in zip(x, y, strict=True)]
            return test(equal[0] & equal[1], True)
        is_plain = x.exponent is None and y.exponent is None
        a, b = (x.pair, y.pair) if is_plain else aligned(x, y)[:2]
        return test(a.hi, b.hi)

    return rule


def _largest(equation: JaxprEqn, x: ScaledPair) -> ScaledPair:
    """Of numbers that are not negative, to the precision of one word."""
    x, axes = x.rescaled(), equation.params["axes"]
    exponent = x.exponent.max(axes, keepdims=True)
    return ScaledPair(Pair(x.in_units_of(exponent).hi.max(axes)), exponent.squeeze(axes))


_MOVES = (
    "broadcast_in_dim concatenate dynamic_slice dynamic_update_slice gather pad reshape rev "
    "select_n slice split squeeze stack tile transpose unstack"
)
# Those after "stop_gradient" only change a type; the words' own types are inferred anew.
_IDENTITIES = "copy copy_p stage stop_gradient pbroadcast reshard mesh_cast sharding_constraint"

# Fused on the CPU, each word's use would repeat the first three, and a pad is not vectorised.
_STORED = ("exp", "log", "pow", "pad")
_BROADCASTING = ("broadcast_in_dim", "add", "sub", "mul", "div")
NO_ARITHMETIC = frozenset(f"{_MOVES} {_IDENTITIES} convert_element_type pvary neg abs".split())

ELEMENTWISE_RULES: dict[str, Rule] = {
    **dict.fromkeys(_MOVES.split(), _move),
    **dict.fromkeys(_IDENTITIES.split(), lambda _, *xs: list(xs)),
    **dict.fromkeys(("add", "add_any"), linear(lambda _, x, y: x + y)),
    **{name: _compare(getattr(operator, name)) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "sub": _unless_real(operator.sub, linear(lambda _, x, y: x - y)),
    "neg": linear(lambda _, x: -x),
    "mul": _unless_real(operator.mul, lambda _, x, y: multiply(x, y)),
    "div": lambda _, x, y: _divide(x, y),
    "square": lambda _, x: multiply(x, x),
    "integer_pow": lambda equation, x: _integer_power(x, equation.params["y"]),
    "sqrt": lambda _, x: x.sqrt(),
    "rsqrt": lambda _, x: _integer_power(x.sqrt(), -1),
    "exp": lambda _, x: elementary.exp(x),
    "log": lambda _, x: elementary.log(x),
    "pow": lambda _, x, y: elementary.rough_power(x, y),
    "reduce_max": _largest,
    "max": lambda _, x, y: map_words(partial(jnp.where, ~((x - y).hi < 0)), x, y),
    "round": lambda _, x: ScaledPair(Pair(jnp.rint(x.plain().hi))),
    "abs": lambda _, x: abs(x),
    "real": lambda _, z: z.real,
    "imag": lambda _, z: z.imag,
    "conj": lambda _, z: Complex(parts(z).real, -parts(z).imag),
    "complex": lambda _, x, y: Complex(x, y),
    "is_finite": lambda _, x: jnp.isfinite(x.hi),
    "convert_element_type": _convert,
    "pvary": lambda equation, *xs: list(
        jax.tree.map(partial(varying_over, equation.params["axes"]), xs)
    ),
}
