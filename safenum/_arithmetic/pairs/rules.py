"""The table of rules for pairs, and those of its rules that need the arithmetic itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jax.extend.core import JaxprEqn

from safenum._arithmetic.formulas import complex as complex_formulas, scatters
from safenum._arithmetic.formulas.fourier import fft
from safenum._arithmetic.formulas.marks import ONE_WORD, SCALING
from safenum._arithmetic.functions.records import FUNCTIONS, Function
from safenum._arithmetic.functions.steps import with_exponent
from safenum._arithmetic.kernels import SelfExtending, program_for_pairs
from safenum._arithmetic.pairs import elementwise
from safenum._arithmetic.pairs.by_formula import COMPLEX_FORMULAS, product_in_type
from safenum._arithmetic.pairs.functions import remainder
from safenum._arithmetic.pairs.operations import COMPENSATED, LAZY, SCALED
from safenum._arithmetic.pairs.reductions import Reductions, is_thin
from safenum._arithmetic.pairs.selections import largest_with_exponent, selection_rules
from safenum._arithmetic.pairs.values import (
    each,
    high_words,
    is_number,
    lifted,
    normalised,
    takes_complex,
)
from safenum._arithmetic.special import derivatives
from safenum._arithmetic.special.precision import Precision
from safenum._arithmetic.special.records import SPECIAL
from safenum._arithmetic.sums import lanes
from safenum._arithmetic.sums.contractions import Layout
from safenum._arithmetic.sums.windows import is_a_filter
from safenum._compat import tuning
from safenum._compat.compiler import compiled_once, relaid
from safenum._compat.jaxprs import (
    avals_of,
    bind_again,
    likeness,
    sharding_of_results,
    trace,
    trace_loosely,
    without_shardings,
)
from safenum._compat.sharding import partitioned_by_compiler
from safenum._numbers.complex import Complex
from safenum._numbers.pair import Overlap, Pair
from safenum._numbers.tables import for_pairs
from safenum._tracing.arithmetic import Rule
from safenum._tracing.walk import Walker

if TYPE_CHECKING:
    from safenum._arithmetic.pairs.arithmetic import Pairs

# Their results are exact in one word, or are meant to have no more.
IN_ONE_WORD = ["dce_sink", "empty", "empty2", "nextafter", "reduce_precision", "zeros_like"]
IN_ONE_WORD += ["pure_callback", "io_callback", "debug_callback", "debug_print", ONE_WORD]
_EXTRA_BITS = 20  # of a function in a drop-in, beyond those of one word


def table(pairs: Pairs) -> dict[str, Rule]:
    def own(rule: Callable[..., Any], *arguments: Any) -> Rule:
        return partial(rule, pairs, *arguments)

    def shared(rules: dict[str, Rule]) -> dict[str, Rule]:
        return {name: costly(pairs, rule) for name, rule in rules.items()}

    formulas = shared({name: own(by_formula, how) for name, how in pairs.formulas.items()})
    sums = shared(dict.fromkeys(_reductions(pairs).rules(), own(_reduction)))
    rules: dict[str, Rule] = {
        **elementwise.ELEMENTWISE_RULES,
        **dict.fromkeys(elementwise.MOVES, elementwise.move),
        **pairs.operations.rules(),
        **{name: partial(_step, step) for name, step in pairs.steps.items()},
        **dict.fromkeys(IN_ONE_WORD, pairs.on_high_words),
        **dict.fromkeys(("new_ref", "get", "swap"), own(_on_refs)),
        "mul": own(_product),
        "convert_element_type": partial(elementwise.convert, pairs.word, pairs.wide),
        "bitcast_convert_type": partial(elementwise.bitcast, pairs.word, pairs.wide),
        SCALING: own(_scale),
        "safenum_kernel": own(_kernel),
        **shared({"safenum_special": own(_special)}),
        **shared({name: partial(pairs.function, record) for name, record in FUNCTIONS.items()}),
        **shared(selection_rules(pairs.target)),
        **shared({"rem": own(_remainder), "fft": own(_fft), "reduce": own(_reduce)}),
        # The prefixes of `sums` have only the bound of a drop-in.
        **(sums | formulas if pairs.has_all_bits else formulas | sums),
    }
    rules["polynomial"] = costly(pairs, own(_polynomial))
    positive = pairs.operations.rules()["integer_pow"]
    rules["integer_pow"] = _first_if(lambda e: e.params["y"] > 0, positive, formulas["integer_pow"])
    if pairs.takes_filters:
        name = "conv_general_dilated"
        rules[name] = _first_if(is_a_filter, sums[name], rules[name])
    for name in scatters.METHODS if pairs.has_all_bits else ():
        few = costly(pairs, own(by_formula, partial(scatters.in_few_places, name)))
        rules[name] = _first_if(partial(scatters.has_few_updates, pairs.target), few, rules[name])
    if pairs.operations is SCALED:
        rules["reduce_max"] = partial(largest_with_exponent, pairs.target)
    of_complex = {name: own(by_formula, how) for name, how in COMPLEX_FORMULAS.items()}
    of_complex |= dict.fromkeys(complex_formulas.FUNCTIONS, own(_complex_function))
    if pairs.operations.has_range:
        del of_complex["div"]
    return rules | {k: _first_if(takes_complex, x, rules[k]) for k, x in shared(of_complex).items()}


def _first_if(test: Callable[[JaxprEqn], bool], first: Rule, second: Rule) -> Rule:
    return lambda equation, *xs: (first if test(equation) else second)(equation, *xs)


def costly(pairs: Pairs, rule: Rule) -> Rule:
    """In a program, it is traced once for all operations like it, and need not say how to shard.

    It gets normalised operands, unless it is a sum.
    """
    compiled: dict[Any, Callable[..., Any]] = {}

    def shared(equation: JaxprEqn, *operands: Any) -> Any:
        operands = operands if equation.primitive.name == "reduce_sum" else normalised(operands)
        if (sharding := sharding_of_results(equation)) is None:
            key = likeness(equation)
            jit: Any = compiled_once if pairs.stores and _stands_alone(equation) else jax.jit
            return compiled.setdefault(key, jit(partial(rule, equation)))(*operands)

        def unsharded(*operands: Any) -> list[Any]:
            return pairs.run(without_shardings(equation, operands), operands)

        return partitioned_by_compiler(unsharded, sharding)(*operands)

    return shared if pairs.has_all_bits else rule


def _stands_alone(equation: JaxprEqn) -> bool:
    """Whether it is work enough to lose nothing if it is not fused with its neighbours."""
    if (name := equation.primitive.name) == "dot_general":
        return not is_thin(Layout(equation), "all bits")
    if name not in FUNCTIONS or len(equation.invars) > 1:  # a constant exponent is worth folding
        return False
    size = avals_of(equation.invars)[0].size
    return isinstance(size, int) and size >= tuning.FEWEST_ELEMENTS_APART


def _reductions(pairs: Pairs, *results: Any) -> Reductions:
    is_last = not pairs.has_all_bits and any(pairs.keep(y).is_last for y in results)
    return Reductions(pairs.grade, pairs.operations, pairs.target, pairs.in_lanes, is_last)


def _reduction(pairs: Pairs, equation: JaxprEqn, *operands: Any) -> Any:
    reductions = _reductions(pairs, *equation.outvars)
    rule = reductions.rules()[equation.primitive.name]
    return each(reductions.finished, rule(equation, *operands))


def _product(pairs: Pairs, equation: JaxprEqn, x: Any, y: Any) -> Any:
    if equation.params.get("out_dtype") is not None:
        return by_formula(pairs, product_in_type, equation, x, y)
    if isinstance(x, Complex):
        return pairs.operations.product(x, y)
    if not pairs.operations.has_range and (exact := elementwise.by_power_of_two(equation, x, y)):
        return exact
    if pairs.keep(*equation.outvars).is_a_term:
        return pairs.operations.term(x, y)
    return _reductions(pairs, *equation.outvars).product(x, y)


def _step(on_pairs: Callable[..., Any], equation: JaxprEqn, *operands: Any) -> list[Any]:
    results = on_pairs(*operands, **equation.params)
    return list(results) if isinstance(results, tuple) else [results]


def by_record(pairs: Pairs, record: Function, equation: JaxprEqn, *xs: Any) -> Any:
    """Nothing is stored on the way, so that a function is one fusion."""
    bits, inside = jnp.finfo(pairs.word).nmant + 1, pairs
    formula = partial(record.formula, bits=bits + (bits if pairs.has_all_bits else _EXTRA_BITS))
    if pairs.operations.has_range:  # which only the last scaling of a formula can need
        inside = pairs.with_operations(LAZY)
        inside.rules["safenum_times_two_to"] = lambda _, x, n: with_exponent(x, n)
    with for_pairs():
        program = trace_loosely(formula, *avals_of(equation.invars))
    (y,) = Walker(inside).run(program, xs)
    y = y if y.exponent is None else pairs.operations.settled(y)
    is_whole = record.is_whole and not pairs.has_all_bits
    return pairs.store(y if is_whole else pairs.with_special_values(equation, xs, y))


def _complex_function(pairs: Pairs, equation: JaxprEqn, *xs: Any) -> Any:
    name = equation.primitive.name
    (y,) = pairs.run(trace(complex_formulas.FUNCTIONS[name], *avals_of(equation.invars)), xs)
    only_picks = name in complex_formulas.SELECTIONS
    return pairs.store(y if only_picks else pairs.with_special_values(equation, xs, y))


def _polynomial(pairs: Pairs, equation: JaxprEqn, *xs: Any) -> Any:
    inside = pairs.with_operations(COMPENSATED)
    return _after_sums(*by_formula(inside, pairs.formulas["polynomial"], equation, *xs))


def _after_sums(x: Any) -> Any:
    """For a method that has passed its sums off as factors. Its result may have cancelled."""
    return each(lambda part: part.overlapping(Overlap.ANY), x)


def _remainder(pairs: Pairs, equation: JaxprEqn, *xs: Any) -> Any:
    return pairs.store(pairs.with_special_values(equation, xs, remainder(*normalised(xs))))


def _fft(pairs: Pairs, equation: JaxprEqn, x: Any) -> Any:
    return _after_sums(fft(x, partial(pairs.store, normalises=False), **equation.params))


def by_formula(pairs: Pairs, formula: Any, equation: JaxprEqn, *operands: Any) -> Any:
    avals = avals_of(equation.invars)
    if any(0 in aval.shape for aval in avals):
        return pairs.on_high_words(equation, *operands)
    roundoff, result = float(jnp.finfo(pairs.word).epsneg) ** 2, equation.outvars[0].aval
    formula = partial(formula, **equation.params, result=result, roundoff=roundoff)
    return pairs.run(trace_loosely(formula, *avals), operands)[: len(equation.outvars)]


def _kernel(pairs: Pairs, equation: JaxprEqn, *operands: Any) -> Any:
    """One of safenum's own functions runs in this arithmetic, whatever its level."""
    kernel, dtype = equation.params["kernel"], equation.params["dtype"]
    if isinstance(kernel, SelfExtending) and not pairs.has_all_bits:
        y = kernel.on_pairs(operands[0], pairs.target)
        return y if dtype.kind == "c" else y.real
    return pairs.run(program_for_pairs(kernel, dtype, avals_of(equation.invars)), operands)


def _special(pairs: Pairs, equation: JaxprEqn, *operands: Any) -> list[Any]:
    """Its formula is traced in words, so that its limits are those of their range."""
    bits = 2 * (jnp.finfo(pairs.word).nmant + 1)
    p, params = Precision.on(pairs.target, bits - 2, bits), equation.params
    inside = pairs if pairs.word == pairs.wide else type(pairs)(pairs.target, wide=pairs.word)
    program = derivatives.program(
        p, SPECIAL[params["function"]].formula, params["orders"], avals_of(equation.invars), True
    )
    return inside.run(program, [lifted(x, pairs.word) for x in operands])


def _reduce(pairs: Pairs, equation: JaxprEqn, *operands: Any) -> list[Any]:
    inside, half = pairs.with_operations(pairs.operations), len(operands) // 2
    inside.stores = False

    def combine(a: Any, b: Any) -> Any:
        return tuple(map(pairs.carried, inside.run(equation.params["jaxpr"], [*a, *b])))

    values = pairs.carried(operands)
    return list(lanes.reduced(values[:half], values[half:], combine, equation.params["dimensions"]))


def _on_refs(pairs: Pairs, equation: JaxprEqn, *operands: Any) -> Any:
    """A Ref for each word. Under `jax_scan3`, a loop keeps its state in Refs."""
    numbers = list(map(pairs.carried, filter(is_number, operands)))
    indices = operands[len(numbers) :]
    return jax.tree.map(lambda *words: bind_again(equation, [*words, *indices])[0], *numbers)


def _scale(pairs: Pairs, equation: JaxprEqn, x: Pair, *power: Any) -> list[Any]:
    """`ldexp`, or with no power `frexp`."""
    x = normalised(x)
    (hi, *exponent), (lo, *low_exponent) = (
        [high_words(y) for y in pairs.run(equation.params["jaxpr"], [Pair(word), *power])]
        for word in (x.hi, x.low)
    )
    if power:
        return [Pair(hi, lo, Overlap.ANY)]
    halves = ((abs(hi) == 0.5) & (lo * hi < 0)).astype(exponent[0].dtype)
    lo = jnp.ldexp(relaid(lo), low_exponent[0] - exponent[0])
    return [Pair(hi, lo).scaled(halves), exponent[0] - halves]
