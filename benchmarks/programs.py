"""`accurate`, beside the same function run plainly in the wider type."""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

import safenum

from . import reproducible
from ._harness import Comparison, normal_array, suites


def network(weights, x):
    for w in weights:
        x = jax.nn.standardize(jax.nn.gelu(x @ w / 16))
    return jnp.mean(jax.nn.log_softmax(x) ** 2)


def spectral(u, forcing):
    decay = np.exp(-1e-5 * np.arange(u.shape[-1] // 2 + 1) ** 2).astype(u.dtype)

    def step(u, _):
        return jnp.fft.irfft(decay * jnp.fft.rfft(jnp.sin(u) + forcing)), None

    return jax.lax.scan(step, u, None, 50)[0].sum()


def solve(a, b):
    return jnp.linalg.solve(a, b).sum()


PROGRAMS = {
    "network": (network, [(4, 256, 256), (1024, 256)]),
    "spectral solver": (spectral, [(32, 512), (512,)]),
    "solve": (solve, [(512, 512), (512,)]),
}
CASES = [*((name, "float32", "float64") for name in PROGRAMS), ("network", "bfloat16", "float32")]


def operands(name, dtype):
    return [normal_array(shape, dtype) for shape in PROGRAMS[name][1]]


def against_plain(name, narrow, wide, transform):
    fun = PROGRAMS[name][0]
    return Comparison(
        lambda: [operands(name, narrow), operands(name, wide)],
        lambda narrow, _: transform(safenum.accurate(fun, dtype=wide))(*narrow),
        lambda _, wide: transform(fun)(*wide),
        f"plainly in {wide}",
        1.5,
        x64=wide == "float64",
    )


COMPARISONS = {
    f"{label}{name} {narrow}": against_plain(name, narrow, wide, transform)
    for name, narrow, wide in CASES
    for label, transform in (("", lambda f: f), ("value and gradient of ", jax.value_and_grad))
}

Speed, Ratio, Compile, Error = suites("programs", COMPARISONS)


class Gradient:
    """Over the same for `fun` as it is written. Both targets are 2.5."""

    params = [[" ".join(case[:2]) for case in CASES]]
    param_names = ["work"]

    def setup(self, work):
        name, narrow, wide = next(case for case in CASES if " ".join(case[:2]) == work)
        for wrap in (lambda f: f, safenum.accurate):  # what any first compilation costs
            jax.jit(jax.grad(wrap(jnp.tanh))).lower(np.float32(1)).compile()
        self.seconds, self.bytes = [], []
        for wrap in (partial(safenum.accurate, dtype=wide), lambda f: f):
            jax.clear_caches()
            arrays, start = operands(name, narrow), time.perf_counter()
            memory = (
                jax.jit(jax.grad(wrap(PROGRAMS[name][0])))
                .lower(*arrays)
                .compile()
                .memory_analysis()
            )
            self.seconds.append(time.perf_counter() - start)
            self.bytes.append(
                memory.temp_size_in_bytes
                + memory.argument_size_in_bytes
                + memory.output_size_in_bytes
            )

    def track_compile_time_over_plain(self, work):
        return self.seconds[0] / self.seconds[1]

    def track_peak_memory_over_plain(self, work):
        return self.bytes[0] / self.bytes[1]

    track_compile_time_over_plain.unit = track_peak_memory_over_plain.unit = "ratio"


class Length:
    """Tracing and compiling an unrolled loop, over the same without `accurate`. Target: 3."""

    params = [[200, 800, 3200]]
    param_names = ["steps"]

    def track_compile_time_over_plain(self, steps):
        def unrolled(x, steps):
            for _ in range(steps):
                x = jnp.sin(x) * 0.3 + 1
            return x

        def seconds(wrap, steps):
            start = time.perf_counter()
            jax.jit(wrap(partial(unrolled, steps=steps))).lower(np.ones(4, "float32")).compile()
            return time.perf_counter() - start

        seconds(safenum.accurate, 1)  # what any first compilation costs
        return seconds(safenum.accurate, steps) / seconds(lambda f: f, steps)

    track_compile_time_over_plain.unit = "ratio"


def pendulum(x):
    def step(state, _):
        p = state[1] - 1e-3 * jnp.sin(state[0])
        return (state[0] + 1e-3 * p, p), state[0]

    return jax.lax.scan(step, (x[0], x[1]), None, 10**5)[1]


def van_der_pol(x):
    import diffrax

    term = diffrax.ODETerm(lambda _, y, mu: jnp.stack([y[1], mu * (1 - y[0] ** 2) * y[1] - y[0]]))
    problem = term, diffrax.Kvaerno5(), 0.0, 250.0, 1e-3, x, 100.0
    return diffrax.diffeqsolve(*problem, stepsize_controller=diffrax.PIDController(1e-4, 1e-4)).ys


def curvature(x):
    def energy(a):
        values, vectors = jnp.linalg.eigh(a + a.T)
        return ((vectors * jnp.exp(values)) @ vectors.T).sum()

    return jax.hessian(energy)(x)


def bessels(x):
    of_order = (getattr(special, name) for name in ("iv", "jn", "kn", "yn"))
    funs = [special.i0, special.i1e, *(partial(fun, 2) for fun in of_order)]
    return [jax.vmap(jax.grad(fun))(x) for fun in funs]


class Diagnose:
    """A whole diagnosis, in seconds and over a first plain call. Target: 60 s on 2 cores."""

    timeout = 600
    programs = {
        "a formula": (
            lambda x: (1 - jnp.cos(x / 999)) / (x + 1) ** 2,
            lambda: [np.float32([2, 0])],
        ),
        "1e5 steps of scan": (pendulum, lambda: [np.float32([2, 0])]),
        "1000 stiff steps": (van_der_pol, lambda: [np.float32([2, 0])]),
        "a Hessian through eigh": (curvature, lambda: [normal_array((6, 6), "float32")]),
        "float64 gradients of Bessel functions": (bessels, lambda: [np.linspace(0.5, 30, 8)]),
        "a bfloat16 language model": (
            reproducible.logits,
            reproducible.like_distilgpt2(reproducible.logits, "bfloat16", (1, 16)).operands,
        ),
    }
    params = [list(programs)]
    param_names = ["work"]

    def setup(self, work):
        jax.config.update("jax_enable_x64", "float64" in work)
        fun, operands = self.programs[work]
        self.seconds, operands = [], operands()
        for wrap in (jax.jit, safenum.diagnose):
            jax.clear_caches()
            start = time.perf_counter()
            jax.block_until_ready(wrap(fun)(*operands))
            self.seconds.append(time.perf_counter() - start)

    def track_seconds(self, work):
        return self.seconds[1]

    def track_time_over_plain(self, work):
        return self.seconds[1] / self.seconds[0]

    track_seconds.unit, track_time_over_plain.unit = "seconds", "ratio"
