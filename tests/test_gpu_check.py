"""`make gpu-check`, as far as it goes without a GPU."""

import sys

import pytest
import torch

import gpu_check
from tdlens.bench.suite import CASES


def test_without_a_gpu_it_says_so(monkeypatch):
    monkeypatch.setattr(gpu_check, "DEVICE", "cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with pytest.raises(SystemExit, match="sees no GPU"):
        gpu_check.main()


def test_it_times_every_case_that_needs_a_gpu():
    assert set(gpu_check.CASES) == {name for name, case in CASES.items() if case.device == "cuda"}


@pytest.mark.parametrize(
    ("code", "seconds", "row"),
    [
        ("print('first'); print('last')", 60, (True, "last")),
        ("raise SystemExit(1)", 60, (False, "see the log")),
        ("import time; time.sleep(600)", 0.1, (False, "stopped at the time limit")),
        ("pass", 0, (False, "no time was left")),
    ],
)
def test_a_step_becomes_a_row(tmp_path, code, seconds, row):
    with (tmp_path / "log").open("w") as log:
        assert gpu_check.attempt([sys.executable, "-c", code], seconds, log) == row
