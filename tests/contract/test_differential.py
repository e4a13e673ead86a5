"""Whatever JAX accepts, the drop-in accepts. Its values and gradients are those of JAX's function
in exact arithmetic, within the documented bounds.

SAFENUM_EXAMPLES sets how many calls that JAX accepts are tried for each function.
"""

import inspect
import os
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import safenum
from safenum import quantization
from safenum.nn import initializers
from safenum.testing import in_mpmath
from tests.contract import ROWS, rows, special, spellings
from tests.support import FLOATS, JAX_VERSION, standard_promotion, x64

hypothesis = pytest.importorskip("hypothesis")

from tests.contract.arguments import FREE_SIGNS, apply, calls, held_fixed, magnification  # noqa: E402

STAND_INS = [row for row in ROWS if row.stock_function and not row.is_double]
KEY = np.array([1, 2], np.uint32)
EXAMPLES = int(os.environ.get("SAFENUM_EXAMPLES", 4))

# In float64 these have no extra bits by default, or too few to count on: see docs/accuracy.md.
WORKING_PRECISION = re.compile(
    r".*(fft|signal|softmax|logsumexp|sinc|polyfit).*|.*linalg\.(?!.*(norm|dot|trace|cross|matmul)).*"
)


def is_float(x):
    return hasattr(x, "dtype") and jnp.issubdtype(x.dtype, jnp.inexact)


def has_free_signs(row):
    return row.path.rpartition(".")[2] in FREE_SIGNS


def arrays_of(arguments):
    return {n: x for n, x in arguments.items() if n == "operands" or (is_float(x) and x.ndim)}


def with_gradients(fun, row, arguments, choice):
    """A function of the array arguments: the results, and the gradients through one of them.

    Through several, JAX would add up the gradients in its own precision.
    """

    def results(arrays):
        return jax.tree.leaves(apply(fun, row, arguments | arrays))

    def loss(floats, arrays):
        ys = list(filter(is_float, results(arrays | floats))) or [jnp.zeros(())]
        y = min(ys, key=jnp.ndim) if has_free_signs(row) else ys[choice % len(ys)]
        weights = (np.arange(y.size, dtype=np.float32).reshape(y.shape) * 3 + 2) % 7 - 2.5
        y = (y.real + y.imag / 2).astype(np.float32)
        return jnp.sum(jnp.where(jnp.isfinite(y), y, 0) * weights)

    def both(arrays):
        floats = {n: x for n, x in arrays.items() if all(map(is_float, jax.tree.leaves(x)))}
        floats = {n: x for n, x in floats.items() if n not in held_fixed(row, arguments)}
        return results(arrays), jax.tree.leaves(jax.grad(loss)(floats, arrays))

    return both


def exactly(row, arguments, choice, gives_floats):
    """JAX would make float32 of narrow integers, and round its constants to match."""

    def wide(x):
        is_integer = isinstance(x, np.ndarray) and x.dtype.kind in "iub"
        return x.astype(np.int64) if is_integer and gives_floats else x

    arguments = {n: x if n == "where" else jax.tree.map(wide, x) for n, x in arguments.items()}
    return in_mpmath(with_gradients(row.stock_function, row, arguments, choice))(
        arrays_of(arguments)
    )


def assert_within_bound(ours, exact, row, arguments, coarsest, ulps=0.51):
    """One rounding, and what a sum of n terms loses in the arithmetic inside if it cancels.

    `coarsest` is the narrowest float type that the value has passed through.
    """
    info = jnp.finfo(coarsest)
    inside = {16: 2.0**-24, 32: 2.0**-48, 64: 2.0**-106}[info.bits]
    if info.bits == 64 and WORKING_PRECISION.fullmatch(row.path):
        inside = 2.0**-53
    got, rounded = np.asarray(ours).astype(complex), exact.astype(complex)
    checked = np.abs(rounded) <= float(info.max)
    got, rounded, exact = got[checked], rounded[checked], exact[checked]
    terms = max(map(np.size, jax.tree.leaves(arguments)), default=1)
    scale = max(np.abs(rounded).max(initial=0), 4) * magnification(row, arguments)
    error = (exact - got.astype(object)).astype(complex)
    for part in (np.real, np.imag):
        size = np.maximum(np.abs(part(rounded)), float(info.tiny))
        ulp = np.ldexp(float(info.eps), np.frexp(size)[1] - 1)
        bound = ulps * ulp + (4 + terms) * inside * scale
        share_of_bound = np.max(np.abs(part(error)) / bound, initial=0)
        assert share_of_bound <= 1, f"{got} for {rounded}"


@rows([row for row in STAND_INS if row not in special.ROWS])  # where JAX's method is no oracle
@pytest.mark.one_in(3)
def test_a_generated_call_means_what_it_means_in_jax(row):
    if "dct" in row.path and JAX_VERSION < (0, 10):
        pytest.skip("this JAX drops to float32, or drops the imaginary part")

    @hypothesis.settings(
        max_examples=EXAMPLES,
        derandomize=True,
        database=None,
        deadline=None,
        phases=[hypothesis.Phase.generate],
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(
        calls(row), hypothesis.strategies.booleans(), hypothesis.strategies.integers(0, 3)
    )
    def check(arguments, x64_is_on, choice):
        with x64(x64_is_on), standard_promotion(), warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compare(row, arguments, choice)

    check()


@pytest.mark.parametrize("dtype", FLOATS)
def test_the_bound_passes_only_the_nearest_float(dtype):
    exact = in_mpmath(lambda x: x / 3)(np.array([4.0]))
    nearest = exact.astype(float).astype(dtype)
    row = next(row for row in ROWS if row.path == "numpy.mean")
    assert_within_bound(nearest, exact, row, {}, dtype)
    for step in (-1, 1):
        neighbour = (nearest.view(f"i{nearest.itemsize}") + step).view(dtype)
        with pytest.raises(AssertionError):
            assert_within_bound(neighbour, exact, row, {}, dtype)


def runs(fun, arrays):
    try:
        fun(arrays)
    except Exception:
        return False
    return True


def compare(row, arguments, choice):
    arrays = arrays_of(arguments)
    stock = jax.jit(with_gradients(row.stock_function, row, arguments, choice))
    try:
        traced = stock.trace(arrays)
    except Exception:
        hypothesis.reject()
    hypothesis.assume(magnification(row, arguments) < 1e4)
    try:
        results, gradients = jax.jit(with_gradients(row.function, row, arguments, choice))(arrays)
    except Exception:
        hypothesis.assume(runs(stock, arrays))  # JAX refuses some calls only when it compiles
        raise
    for got, want in zip([*results, *gradients], traced.jaxpr.out_avals, strict=True):
        assert (got.shape, got.dtype) == (want.shape, want.dtype)
    for got, want in zip(results, traced.jaxpr.out_avals, strict=False):
        assert got.weak_type == want.weak_type
    if row.is_sampler:  # whose draws are not JAX's
        if not all(np.isfinite(g).all() for g in map(np.asarray, gradients)):
            for got, want in zip(gradients, stock(arrays)[1], strict=True):
                assert (jnp.isfinite(got) | ~jnp.isfinite(want)).all()
        return
    floats = [y.dtype for y in results if is_float(y)]
    if re.search("histogram(2d|dd)?$", row.path):  # the edges are rounded before they are used
        exact_edges = exactly(row, arguments, choice, True)[0][1:]
        for got, want in zip(results[1:], exact_edges, strict=True):
            assert_within_bound(got, want, row, arguments, got.dtype)
        edges = [np.asarray(y) for y in results[1:]]
        arguments = arguments | {"bins": edges[0] if row.path == "numpy.histogram" else edges}
    exact_results, exact_gradients = exactly(row, arguments, choice, bool(floats))
    for got, want in zip(results, exact_results, strict=True):
        if has_free_signs(row):  # a modulus has the roundings of both parts
            moduli = np.abs(np.asarray(got).astype(complex)), np.abs(want)
            ulps = 0.51 * np.sqrt(2) if np.iscomplexobj(got) else 0.51
            assert_within_bound(*moduli, row, arguments, got.dtype, ulps)
        elif is_float(got):
            assert_within_bound(got, want, row, arguments, got.dtype)
        else:
            np.testing.assert_array_equal(got, want)
    for got, want in zip(gradients, exact_gradients, strict=True):
        coarsest = max([got.dtype, *floats], key=lambda dtype: float(jnp.finfo(dtype).eps))
        assert_within_bound(got, want, row, arguments, coarsest)


class Call:
    """One call of a row's function, by us or by JAX, with its arguments as spelled."""

    def __init__(self, row, arguments, form=apply):
        self.row, self.arguments, self.form = row, arguments, form

    def _of(self, function):
        def results():
            arguments = {name: spellings.made(x) for name, x in self.arguments.items()}
            return jax.tree.leaves(self.form(function, self.row, arguments))

        return results

    def program(self, function):
        return jax.make_jaxpr(self._of(function))()

    def values(self, function):
        is_late = any(isinstance(x, spellings.Late) for x in self.arguments.values())
        return (jax.jit(self._of(function)) if is_late else self._of(function))()

    def unless_jax_refuses(self, use):
        """`use(JAX's function)`, or None. A spelling that JAX has deprecated counts as refused."""
        with warnings.catch_warnings():
            warnings.simplefilter("error", DeprecationWarning)
            warnings.simplefilter("error", FutureWarning)
            try:
                return use(self.row.stock_function)
            except Exception:
                return None


def by_position(function, row, arguments):
    """As far as JAX's signature allows, and with its own defaults written out."""
    bound = apply(inspect.signature(row.stock_function).bind, row, arguments)
    bound.apply_defaults()
    return function(*bound.args, **bound.kwargs)


def by_keyword(function, row, arguments):
    signature = inspect.signature(row.stock_function)
    given = apply(signature.bind, row, arguments).arguments
    kinds = {name: signature.parameters[name].kind.name for name in given}
    positional = [x for name, x in given.items() if kinds[name] == "POSITIONAL_ONLY"]
    keywords = {name: x for name, x in given.items() if "KEYWORD" in kinds[name]}
    if "VAR_POSITIONAL" in kinds.values():
        return apply(function, row, arguments)
    return function(*positional, **keywords)


def types_of(program):
    return [(y.shape, y.dtype, y.weak_type) for y in program.out_avals]


def compare_spellings(plain, others, with_values):
    """Each call that JAX takes has JAX's types, and equals `plain` if it does so in JAX."""
    ours = plain.row.function
    for call in [plain, *others]:
        if (theirs := call.unless_jax_refuses(call.program)) is None:
            continue
        try:
            program = call.program(ours)
            assert types_of(program) == types_of(theirs)
            if call is plain:
                first = program
            elif (
                with_values and types_of(program) == types_of(first) and str(program) != str(first)
            ):
                expected, actual = plain.values(ours), call.values(ours)
                if not all(map(are_equal, actual, expected)):
                    jax.clear_caches()  # an eager call that was refused for 1.0 spoils that for 1
                    stock = [c.values(plain.row.stock_function) for c in (call, plain)]
                    assert not all(map(are_equal, *stock)), f"{actual} for {expected}"
        except Exception as error:
            if call is plain or call.unless_jax_refuses(call.values) is not None:
                error.add_note(f"{call.form.__name__}: {call.arguments}")
                raise


def are_equal(x, y):
    return np.asarray(x).tobytes() == np.asarray(y).tobytes()


def spell(row, given, name, with_values=False):
    """Try one parameter's values in each spelling, and say whether JAX took any."""
    parameter = inspect.signature(row.function).parameters[name]
    base = {n: x for n, x in given.items() if (n, name) != ("ddof", "correction")}
    calls = [Call(row, base | {name: x}) for x in spellings.values_for(row, parameter, given)]
    with standard_promotion():
        calls = [call for call in calls if call.unless_jax_refuses(call.program)]
        for plain in calls:
            others = [base | {name: x} for x in spellings.spellings(plain.arguments[name])]
            others = [Call(row, arguments) for arguments in others]
            others += [Call(row, plain.arguments, form) for form in (by_position, by_keyword)]
            compare_spellings(plain, others, with_values)
    return bool(calls)


def shared_parameters(row):
    """Ours that this JAX has too. One that goes only by position may have another name there."""
    ours, theirs = (inspect.signature(f).parameters for f in (row.function, row.stock_function))
    return [name for name, p in ours.items() if name in theirs or p.default is p.empty]


needs_strict_jax = pytest.mark.skipif(
    JAX_VERSION < (0, 10), reason="this JAX lets mistakes pass that later ones refuse or mend"
)
DTYPE_PARAMETERS = {"dtype", "preferred_element_type"}


@needs_strict_jax
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "setting",
    ["types", *(pytest.param(s, marks=pytest.mark.exhaustive) for s in ("values", "x64", "bf16"))],
)
@rows(STAND_INS)
@pytest.mark.one_in(2)
def test_every_argument_in_every_spelling_that_jax_takes(row, setting, rng):
    """The last two settings are for a NumPy scalar's type, which shows beside narrower operands."""
    given = spellings.arguments_of(row, rng, "bfloat16" if setting == "bf16" else row.dtype)
    names = [name for name in shared_parameters(row) if name not in spellings.UNSPELLED]
    if (row.path, setting) == ("numpy.fft.ihfft", "x64"):
        names.remove("n")  # JAX multiplies by 1 / n, which for a NumPy integer is a double
    with x64(setting == "x64"):
        untried = {name for name in names if not spell(row, given, name, setting == "values")}
    if setting == "types":
        assert untried <= ({"b"} if row.path == "scipy.linalg.eigh" else set())  # JAX lacks that


@pytest.mark.filterwarnings("ignore")
@rows([row for row in STAND_INS if DTYPE_PARAMETERS & set(shared_parameters(row))], others="slow")
def test_a_dtype_in_every_spelling_that_jax_takes(row, rng):
    if JAX_VERSION < (0, 10) and re.search("fftfreq|triangular|lognormal", row.path):
        pytest.skip("this JAX does not give the dtype that is asked for")
    (name,) = DTYPE_PARAMETERS & set(shared_parameters(row))
    assert spell(row, spellings.arguments_of(row, rng, row.dtype), name)


OWN_TAKERS_OF_DTYPES = {
    "round_nearest": lambda x, dtype: safenum.round_nearest(x, dtype),
    "stochastic_round": lambda x, dtype: safenum.stochastic_round(KEY, x, dtype),
    "stochastic_round_bits": lambda x, dtype: safenum.stochastic_round_bits(KEY, x, dtype),
    "normal_from_bits": lambda x, dtype: safenum.random.normal_from_bits(KEY, dtype),
    "quantize": lambda x, dtype: quantization.quantize(x, dtype).elements,
    "fake_quantize": quantization.fake_quantize,
    "quantize_gradient": quantization.quantize_gradient,
    "dequantize": lambda x, dtype: quantization.quantize(x, "float16").dequantize(dtype),
    "an initializer": lambda x, dtype: initializers.he_uniform(dtype=dtype)(KEY, (2, 2)),
    "its call": lambda x, dtype: initializers.normal()(KEY, (2,), dtype),
}


@pytest.mark.parametrize("name", OWN_TAKERS_OF_DTYPES)
def test_functions_without_a_row_take_a_dtype_in_every_spelling(name):
    def program(dtype):
        x = np.ones(2, np.float32)
        return str(jax.make_jaxpr(lambda x: OWN_TAKERS_OF_DTYPES[name](x, dtype))(x))

    for dtype in map(np.dtype, ("float32", "bfloat16")):
        others = [x for x in spellings.spellings(dtype) if x != "float"]  # which names float64
        assert set(map(program, others)) == {program(dtype)}


def test_options_that_are_equal_but_for_their_types_do_not_share_a_compilation(x64_on):
    x = np.ones(3, np.float32)
    for epsilon in (0.25, np.float64(0.25), 0.25, np.array(0.25), jnp.asarray(0.25)):
        with standard_promotion():
            ours, theirs = (m.nn.standardize(x, epsilon=epsilon) for m in (safenum, jax))
        assert ours.dtype == theirs.dtype


@pytest.mark.filterwarnings("error")  # JAX is to refuse such leaves of a pytree
def test_axes_from_an_iterator_or_a_view():
    x, axes = np.ones((2, 3, 4), "f4"), {"rows": 0, "depth": 2}
    view = axes.values()
    for spelling in ((i for i in view), view):
        assert safenum.sum(x, spelling).tolist() == [8] * 3
    axes["depth"] = 1
    assert safenum.sum(x, view).tolist() == [6] * 4
