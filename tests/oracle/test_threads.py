"""The oracles and measures neither read nor set mpmath's precision, in any thread."""

import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import jax.numpy as jnp
import mpmath
import numpy as np
import pytest

from safenum import reference
from safenum.testing import in_mpmath, normwise_error

X = np.linspace(0.1, 3, 24)
BITS = np.arange(48, dtype=np.uint32).reshape(24, 2) * 89_000_000
JOBS = {
    "in_mpmath": lambda: in_mpmath(lambda x: jnp.exp(x / 3) - 1)(X),
    "at another precision": lambda: in_mpmath(lambda x: jnp.sin(x) / 7, prec=700)(X),
    "fft": lambda: reference.fft(X, norm="ortho"),
    "solve": lambda: reference.solve(np.vander(X[:5]), X[:5]),
    "special": lambda: reference.special("gammainc", 2.5, X[:4]),
    "sampler": lambda: reference.random.gumbel(BITS),
    "normwise_error": lambda: normwise_error(X.astype(np.float32)[:, None], X[:, None], 1),
}


@pytest.fixture
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def test_threads_get_the_same_results_and_leave_no_trace(frequent_switches):
    alone = [job().tolist() for job in JOBS.values()]
    before = mpmath.mp.prec, list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda job: job().tolist(), [*JOBS.values()] * 3)) == alone * 3
    assert (mpmath.mp.prec, warnings.filters) == before


@pytest.mark.parametrize("name", JOBS)
def test_a_users_thread_may_change_the_precision_meanwhile(name, frequent_switches):
    alone, done, seen = JOBS[name]().tolist(), threading.Event(), set()

    def meddle():
        while not done.is_set():
            seen.add(mpmath.mp.prec)
            mpmath.mp.prec = 41 - mpmath.mp.prec

    with mpmath.workprec(20), ThreadPoolExecutor(1) as pool:
        pool.submit(meddle)
        try:
            result = JOBS[name]().tolist()
        finally:
            done.set()
    assert result == alone
    assert seen <= {20, 21}


def test_results_are_ordinary_mpmath_numbers():
    results = [*(job() for job in list(JOBS.values())[:-1]), *reference.svd(np.eye(2))]
    assert {type(x) for y in results for x in y.flat} == {mpmath.mpf, mpmath.mpc}
    assert type(reference.norm(X)) is mpmath.mpf
