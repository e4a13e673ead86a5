"""Rules whose time and memory grow as their job does, and that give the same at any size."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from safenum import accurate, reproducible
from safenum._arithmetic.formulas import scatters
from tests.support import JAX_VERSION, ON_CPU, any_floats, assert_all_same, draw, shard_map

exhaustive = partial(pytest.param, marks=pytest.mark.exhaustive)
in_both = pytest.mark.parametrize(
    ("tool", "dtype"), [(reproducible, "float32"), (accurate, "float64")]
)
of_the_compiler = pytest.mark.skipif(
    not ON_CPU or JAX_VERSION < (0, 12), reason="it reads the CPU's compiled code"
)


def compiled(fun, shape, dtype):
    return jax.jit(fun).lower(jax.ShapeDtypeStruct(shape, dtype)).compile()


def pool(start, combine, x, width=1000):
    return lax.reduce_window(x, x.dtype.type(start), combine, [width], [1], "SAME")


def slope_of_maxima(x, width=1000):
    y, back = jax.vjp(partial(pool, -np.inf, lax.max, width=width), x)
    return back(y)[0]


JOBS = {  # and the most temporary memory, over the operand's
    "moving sum": (partial(pool, 0, lax.add), 10),
    "slope of a moving maximum": (slope_of_maxima, 100),
    "a few updates": (lambda x: x.at[x[:99].astype("i4")].add(x[-99:]), 2),
}


@in_both
@of_the_compiler
@pytest.mark.parametrize("job", ["moving sum", *map(exhaustive, list(JOBS)[1:])])
def test_memory(tool, dtype, job):
    memory = compiled(tool(JOBS[job][0]), (10**5,), dtype).memory_analysis()
    assert memory.temp_size_in_bytes < JOBS[job][1] * memory.argument_size_in_bytes


@in_both
@of_the_compiler
@pytest.mark.parametrize("method", ["add", *map(exhaustive, ["max", "multiply", "set"])])
def test_a_step_of_a_loop_does_not_pass_over_its_table(tool, dtype, method):
    def fun(x):
        def step(i, y):
            y = getattr(y.at[jnp.stack([i, i // 2])], method)(y[i + 1])
            return getattr(y.at[i], method)(y[i + 2])

        return lax.fori_loop(0, 777, step, x)

    text = compiled(tool(fun), (5001,), dtype).as_text()
    name = re.search(r'body=(%[\w.]+).*"known_trip_count":{"n":"777"}', text)[1]
    body = re.search(rf"^{re.escape(name)} .*?^}}", text, re.M | re.S)[0]
    writers = re.findall(r"(%\S+) = \S+\[5001\]\S* (?:fusion|copy)\(", body)
    assert writers
    assert all(re.search("scatter|dynamic.update.slice", name) for name in writers), writers


@pytest.mark.parametrize(
    ("method", "dtype"),
    [
        ("add", "float32"),
        *(exhaustive("add", dtype) for dtype in ("float16", "bfloat16", "float64")),
        *(exhaustive(method, "float32") for method in ("multiply", "min", "max", "set")),
    ],
)
def test_few_updates_give_the_bits_of_many(rng, monkeypatch, method, dtype):
    """The second step's sum is flushed to -0, which the third turns into +0."""
    tiny = jnp.finfo(dtype).tiny
    table, rows = any_floats(rng, 120, dtype).reshape(60, 2), draw(rng, (4, 3, 2), dtype)
    table[:3], table[9], rows[1, 0] = [[-0.0], [-np.nan], [-tiny / 2]], tiny, -tiny * 1.5
    indices = np.array([[5, 5, 77], [9, 4, 4], [-1, 5, 6], [7, 7, 7]], "i4")

    def run():
        def step(y, update):
            y = getattr(y.at[update[0]], method)(update[1])
            return y, lax.bitcast_convert_type(y, "u1")

        return reproducible(lambda *xs: lax.scan(step, xs[0], xs[1:]))(table, indices, rows)

    few = run()
    monkeypatch.setattr(scatters, "ELEMENTS_FOR_EACH_UPDATE", 10**6)
    assert_all_same(few, run())


@in_both
@pytest.mark.exhaustive
@pytest.mark.skipif(JAX_VERSION < (0, 5), reason="this `shard_map` takes no branches")
def test_few_updates_in_branches_and_shards(tool, dtype):
    def step(i, y):
        return lax.cond(i % 2 == 0, lambda: y.at[i].add(1), lambda: y)

    def fun(x):
        return lax.fori_loop(0, 9, step, x.at[0].add(1))

    mesh, spec = jax.sharding.Mesh(jax.devices()[:1], "d"), jax.sharding.PartitionSpec("d")
    sharded, x = partial(shard_map, mesh=mesh, in_specs=spec, out_specs=spec), np.ones(40, dtype)
    for run in (tool(sharded(fun)), sharded(tool(fun))):
        assert_all_same(jax.jit(run)(x), fun(jnp.asarray(x)))


@pytest.mark.parametrize(
    ("tool", "dtype"), [(accurate, "float64"), exhaustive(reproducible, "float32")]
)
def test_pools_in_blocks(rng, tool, dtype):
    """Of integers, with which plain JAX is exact. The blocks do not divide the axis."""

    def fun(x):
        def pooled(start, combine, x):
            return lax.reduce_window(x, x.dtype.type(start), combine, (3, 50), (1, 2), "SAME")

        largest = partial(pooled, -np.inf, lax.max)
        y, back = jax.vjp(largest, x)
        return pooled(0, lax.add, x), back(y), jax.jvp(largest, (x,), (-x,))

    x = rng.permutation(4 * 1001).reshape(4, 1001).astype(dtype)
    assert_all_same(tool(fun)(x), jax.jit(fun)(x))
