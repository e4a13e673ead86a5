"""Programs written for a release keep working, and what they stored still opens.

The files in `data/` were recorded by the release that they name. They must never be made again.
"""

import json
import pickle
import types

import jax
import pytest

from tests import released

every_release = pytest.mark.parametrize(
    "release", sorted(released.DATA.glob("release-*.json")), ids=lambda path: path.stem
)

# The changelog gives the upgrade step for each.
NEW_DEFAULTS = {"safenum.accurate": ("<class 'numpy.float64'>", "None")}


@every_release
def test_signatures_only_gain_optional_parameters(release):
    today = released.public_objects()
    for name, text in json.loads(release.read_text())["signatures"].items():
        text = text.replace(*NEW_DEFAULTS.get(name, ("", "")))
        old, new = text.split(", ") if text else [], ", ".join(released.parameters(today[name]))
        kept = [p for p in old if "KEYWORD_ONLY" not in p]
        assert new.startswith(", ".join(kept)), name
        assert all(p in new for p in old), name
        added = [p for p in released.parameters(today[name]) if p not in text]
        assert all(len(p.split()) > 2 for p in added), name  # each has a default


@pytest.mark.slow
@every_release
def test_random_bits(release):
    assert json.loads(release.read_text())["random"].items() <= released.random_digests().items()


class WithoutPrivateCode(pickle.Unpickler):
    """0.1.0 pickled its functions by private names. Only its data has to open."""

    def find_class(self, module, name):
        is_code = module.startswith("safenum._faces") and name != "DoubleWord"
        return types.SimpleNamespace if is_code else super().find_class(module, name)


@every_release
def test_pickles(release):
    with release.with_suffix(".pickle").open("rb") as file:
        objects, functions, backend = WithoutPrivateCode(file).load()
    today = released.stored_objects()
    assert jax.tree.flatten(objects) == jax.tree.flatten({name: today[name] for name in objects})
    assert release.stem == "release-0.1.0" or functions == released.stored_functions()
    assert backend.accuracy == "highest"
