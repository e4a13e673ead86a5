"""No rule and no parameter escapes the conformance test, and no parameter is dropped."""

import collections
import enum
import re
import warnings
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.experimental import sparse

from safenum import DoubleWord, accurate, reproducible
from safenum._arithmetic.pairs.arithmetic import Pairs
from safenum._arithmetic.parameters import UNDERSTOOD, unknown_parameters
from safenum._arithmetic.reproducible.arithmetic import RULES, has_rule
from safenum._arithmetic.special.stand_ins import PRIMITIVES
from safenum._compat.jaxprs import likeness, opened, trace
from safenum._programs.kinds import CALLBACKS
from safenum._tracing.target import Target
from safenum._tracing.walk import programs_in
from safenum.testing import _evaluator, _indexing, _linalg, in_mpmath
from tests.conformance.arithmetics import CASES
from tests.programs.jax_calls import WITHOUT_RULES
from tests.support import JAX_VERSION, standard_promotion

on_the_newest_jax = pytest.mark.skipif(
    JAX_VERSION < (0, 12, 2) or jax.device_count() < 2, reason="the cases are for the newest JAX"
)

# Rules that have no case, and why.
ELSEWHERE = {
    "JAX's name on an older version": """mesh_cast psum2 ragged_dot scatter_add scatter_sub
        scatter_mul scatter_min scatter_max""",
    "has no value to compare": """dce_sink empty empty2 zeros_like pure_callback io_callback
        debug_callback debug_print""",
    "only in a loop under jax_scan3, which CI sets": "new_ref get swap",
    "changes only a type's marks or layout, or has no lowering on a CPU": """all_gather_invariant
        pbroadcast preduced reduced_vary_cast relayout reshard stage
        with_memory_space_constraint""",
    "has no meaning in exact arithmetic, and is in test_known_faults.py": "nextafter",
    "has a table of its own, in tests/contract": "safenum_kernel",
    "is a special function, in tests/special": " ".join([*PRIMITIVES, "safenum_special"]),
}
# Those of the oracle alone are in tests/oracle/test_rules.py.
ONLY_IN_MPMATH = "and or xor not reduce_and reduce_or reduce_xor while custom_linear_solve"
# They say how or where to compute, repeat a type or another parameter, or are names.
WITHOUT_MEANING = """accuracy algorithm axis_name axis_size computation concrete_mesh consts
    context_mesh copy_semantics devices dst_sharding dtype input_dtype jaxpr layout name
    precision sort_eigenvalues srcs unconstrained_dims unroll update_consts update_jaxpr use_magma
    weak_type xla_metadata_kvs"""
# JAX's public primitives that need no rule for pairs, and why.
NEED_NO_RULE = {
    "has no floats": """after_all and axis_index clz create_token lu_pivots_to_permutation mulhi
        not or population_count reduce_and reduce_or reduce_xor rng_bit_generator shift_left
        shift_right_arithmetic shift_right_logical xor""",
    "is the walker's": "cond custom_linear_solve scan while",
    "stays as written": "rng_uniform",
    "is written in JAX": """bcoo_dot_general_sampled bcoo_extract bcoo_fromdense bcoo_sort_indices
        bcoo_spdot_general bcoo_sum_duplicates bcoo_todense bcoo_transpose bcsr_extract
        bcsr_fromdense bcsr_todense todense""",
}


def _of_jax(names):
    return (name for name in names if not name.startswith("safenum_"))


def names_with_rules():
    pairs = Pairs(Target("cpu", True))
    of_the_oracle = _evaluator._RULES, _indexing.MOVES, _linalg.RULES
    return RULES.union(_of_jax(pairs.rules), *of_the_oracle)


@pytest.mark.skipif(JAX_VERSION < (0, 12, 2), reason="the lists are for the newest JAX")
def test_the_list_of_operations_without_a_rule_follows_the_table():
    """test_accurate_in_pairs.py holds the manual to that list."""
    objects = (x for module in (jax.lax, jax.lax.linalg, sparse) for x in vars(module).values())
    names = {x.name for x in objects if isinstance(x, jax.extend.core.Primitive)}
    names |= {"geqp3", "scaled_matmul"}  # JAX exports only functions that bind them
    excused = {name for listed in NEED_NO_RULE.values() for name in listed.split()}
    assert sorted(names - Pairs(Target("cpu", True)).rules.keys() - excused) == WITHOUT_RULES


def test_the_manual_shows_the_further_operations_that_reproducible_refuses():
    manual = (Path(__file__).parents[2] / "docs/reproducible.md").read_text()
    item = manual.partition("- the [operations without a rule for pairs]")[2].partition(";")[0]
    in_pairs = set(_of_jax(Pairs(Target("cpu", True)).rules))
    assert set(re.findall(r"`(\w+)`", item)) == in_pairs - RULES - set(CALLBACKS)
    assert RULES.isdisjoint(WITHOUT_RULES)


@pytest.fixture(scope="module")
def equations():
    """By primitive, those in all the cases."""
    found = collections.defaultdict(list)
    with standard_promotion():
        for case in CASES.values():
            program = trace(case.fun, *case.operands("float32")["ordinary"])
            for equation in (e for inner in programs_in(program) for e in opened(inner)[0].eqns):
                found[equation.primitive.name].append(equation)
    return found


@pytest.mark.slow
@on_the_newest_jax
def test_each_rule_has_a_case(equations):
    excused = {name for names in ELSEWHERE.values() for name in names.split()}
    assert names_with_rules() - equations.keys() - set(ONLY_IN_MPMATH.split()) == excused


@pytest.mark.slow
@on_the_newest_jax
def test_each_parameter_takes_each_value(equations):
    """Both of a flag, all of an enumeration, and at least two of any other."""
    short = []
    for name, key in ((n, key) for n in equations for key in UNDERSTOOD.get(n, ())):
        found = [e for e in equations[name] if key in e.params]
        if not found or key in WITHOUT_MEANING.split():
            continue
        alone = (e.replace(params={key: e.params[key]}, invars=[]) for e in found)
        value = found[0].params[key]
        count = len(type(value)) if isinstance(value, enum.Enum) and key != "mode" else 2
        if len(set(map(likeness, alone))) < count:
            short.append(f"{name} {key}")
    assert not sorted(short)


@pytest.mark.slow
@on_the_newest_jax
def test_a_parameter_that_a_rule_does_not_name_leaves_no_rule(equations):
    pairs = Pairs(Target("cpu", True))
    for name in names_with_rules() & equations.keys() - {"cond", "scan"}:
        known = equations[name][0]
        assert not unknown_parameters(known), name
        changed = known.replace(params={**known.params, "something_new": 1})
        assert not has_rule(changed), name
        assert not pairs.has_rule(changed) or not pairs.has_rule(known), name


def with_a_new_parameter(value):
    """`lax.rev` as a later JAX might have it."""
    primitive = jax.extend.core.Primitive("rev")
    primitive.def_abstract_eval(lambda x, **_: x)
    primitive.def_impl(lambda x, **params: jax.jit(partial(primitive.bind, **params))(x))
    lower = jax.interpreters.mlir.lower_fun(lambda x, **_: x[::-1], multiple_results=False)
    jax.interpreters.mlir.register_lowering(primitive, lower)
    return lambda x: primitive.bind(x * 3, dimensions=(0,), something_new=value)


def test_an_unknown_parameter_is_warned_of_or_refused():
    fun, x = with_a_new_parameter(True), np.float32([1, 2])
    with pytest.warns(UserWarning, match=r"rev with something_new=True at .*test_tables.py"):
        assert accurate(fun, dtype=DoubleWord)(x).tolist() == [6, 3]
    with pytest.raises(NotImplementedError, match=r"rev with something_new=True at .*test_tables"):
        reproducible(fun)(x)
    with pytest.raises(NotImplementedError, match="`rev` with something_new=True"):
        in_mpmath(fun)(x)


def test_one_at_its_default_is_not():
    fun, x = with_a_new_parameter(None), np.float32([1, 2])
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for tool in (reproducible(fun), accurate(fun, dtype=DoubleWord), in_mpmath(fun)):
            assert tool(x).tolist() == [6, 3]
