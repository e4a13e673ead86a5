"""A pytest plugin that runs SciPy's own `scipy.fft` tests through safenum's backend."""

import functools
import multiprocessing

import scipy.fft

from safenum.scipy.fft import backend


class Counting:
    __ua_domain__ = backend.__ua_domain__
    served = 0

    def __ua_function__(self, method, args, kwargs):
        result = backend.__ua_function__(method, args, kwargs)
        Counting.served += result is not NotImplemented
        return result


def install():
    scipy.fft.register_backend("scipy")  # for what ours declines
    scipy.fft.set_global_backend(Counting())


def pytest_runtest_setup(item):
    install()
    # Worker processes need the backend too, and JAX does not survive a fork.
    multiprocessing.Pool = functools.partial(
        multiprocessing.get_context("spawn").Pool, initializer=install
    )


def pytest_terminal_summary(terminalreporter):
    terminalreporter.write_line(f"safenum served {Counting.served} calls")
