"""Importing this module gives `jax.scipy.signal` itself."""

from jax.scipy.signal import *  # noqa: F403

from safenum._faces.forward import alias

alias(__name__)
