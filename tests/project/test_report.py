"""`python -m safenum`."""

import dataclasses
import json
import sys

import jax
import pytest

from safenum.report import cli, timings, transforms
from tests.support import run_python
from tools import prove_device


@pytest.mark.exhaustive  # CI runs the report itself
def test_every_bound_is_met_outside_the_checkout(tmp_path):
    output = run_python("-m", "safenum", cwd=tmp_path).stdout
    for word in (
        "fft",
        "irfft",
        "idct",
        "two_sum",
        "stochastic_round",
        "normal",
        "kv",
        "bound",
        "1/",
    ):
        assert word in output
    assert "MISSED" not in output


@pytest.mark.slow
def test_special_functions_meet_their_bounds_where_jaxs_do_not(capsys):
    assert cli.main(["--only", "special", "--json"]) == 0
    rows = {row["name"]: row for row in json.loads(capsys.readouterr().out)["results"]}
    assert rows["gamma.logsf, float64"]["stock_affected"]
    assert rows["kv's slope in a parameter, float32"]["stock"] is None


def with_first_check(monkeypatch, change):
    def checks(rng):
        check = next(transforms.checks(rng))
        yield dataclasses.replace(check, ours=change(check))

    monkeypatch.setattr(cli, "FAMILIES", {"transforms": checks})


def test_a_missed_bound_fails_the_run(monkeypatch, capsys):
    with_first_check(monkeypatch, lambda check: lambda x: check.ours(x) * 1.001)
    assert cli.main([]) == 1
    assert "MISSED" in capsys.readouterr().out


def test_an_exception_is_reported_as_a_miss(monkeypatch, capsys):
    with_first_check(monkeypatch, lambda check: lambda x: 1 / 0)
    assert cli.main([]) == 1
    assert "MISSED ZeroDivisionError" in capsys.readouterr().out


def test_json_on_a_chosen_device(capsys, tmp_path):
    device = jax.devices()[-1]
    arguments = [
        "--only",
        "error-free",
        "--device",
        f"{device.platform}:{len(jax.devices()) - 1}",
        "--json",
    ]
    assert cli.main(arguments) == 0
    report = json.loads(capsys.readouterr().out)
    assert report["format"] == 1
    assert f":{device.id} " in report["environment"]["device"]
    fields = {
        "family",
        "name",
        "unit",
        "bound",
        "stock",
        "safenum",
        "failure",
        "stock_affected",
        "passed",
    }
    assert all(set(row) == fields and row["family"] == "error-free" for row in report["results"])
    assert cli.main([*arguments, str(tmp_path / "report.json")]) == 0
    assert json.loads((tmp_path / "report.json").read_text()) == report


@pytest.mark.slow
@pytest.mark.weekly
def test_plots(tmp_path):
    image = pytest.importorskip("matplotlib.image")
    assert cli.main(["--plot", str(tmp_path / "new")]) == 0
    pictures = [image.imread(path) for path in (tmp_path / "new").iterdir()]
    assert len(pictures) == 5
    for picture in pictures:  # a curve in JAX's red and one in our blue, beyond the legend's
        redness = picture[..., 0] - picture[..., 2]
        assert min((redness > 0.4).sum(), (redness < -0.4).sum()) > 300


def test_without_matplotlib_the_error_names_the_extra(monkeypatch, capsys, tmp_path):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    with pytest.raises(SystemExit, match="2"):
        cli.main(["--plot", str(tmp_path)])
    assert "safenum[plot]" in capsys.readouterr().err


@pytest.mark.parametrize(
    "arguments",
    [["--device", "abacus"], ["--only", "x"], ["--json", "no/such/x"], ["--plot", "x", "--json"]],
)
def test_bad_options(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(arguments)
    assert arguments[0] in capsys.readouterr().err


def test_timings_join_the_json(monkeypatch, capsys):
    works = list(timings.works(jax.devices()[0]))
    assert len(works) >= 12
    small = [work._replace(shapes=[(8,) * len(shape) for shape in work.shapes]) for work in works]
    monkeypatch.setattr(timings, "works", lambda device: small[:9])
    monkeypatch.setattr(timings, "_SECONDS_PER_SIDE", 0)
    assert cli.main(["--timings", "--json"]) == 0
    printed = capsys.readouterr()
    report = json.loads(printed.out)
    assert (report["format"], report["results"]) == (1, [])
    assert [row["name"] for row in report["timings"]] == [work.name for work in works[:9]]
    assert all(row[side] > 0 for row in report["timings"] for side in ("stock", "high", "fast"))
    assert "9/9" in printed.err


@pytest.mark.slow
def test_proving_a_device_records_each_outcome_and_resumes(monkeypatch, tmp_path):
    tests, file = tmp_path / "test_it.py", tmp_path / "out.json"
    tests.write_text(
        "import pytest\ndef test_good(): pass\ndef test_bad(): assert 1 > 2\n"
        "def test_absent(): pytest.importorskip('no_such_package')"
    )
    parts = {
        "report": ["safenum", "--only", "error-free", "--json"],
        "tests": ["pytest", "-q", str(tests), "--junitxml"],
    }
    monkeypatch.setattr(prove_device, "PARTS", parts)
    assert prove_device.main([str(file), "report"]) == 0
    parts["report"] = ["no_such_module"]
    assert prove_device.main([str(file)]) == 1
    done = json.loads(file.read_text())
    assert done["report"]["results"]
    assert (done["tests"]["passed"], len(done["tests"]["failure"])) == (1, 1)
    assert "no_such_package" in str(done["tests"]["skipped"])
