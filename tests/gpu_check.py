"""Run the GPU path's tests and benchmarks, without DVC, and print one table.

    make gpu-check

With TDLENS_TEST_DEVICE=cpu it rehearses the same steps without a GPU, and takes longer: the tests
on the stand-in for CUDA, and the pipelines and benchmarks on the CPU.
"""

import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from importlib.util import find_spec
from pathlib import Path

ROOT = Path(__file__).parents[1]
DEVICE = os.environ.get("TDLENS_TEST_DEVICE", "cuda")
SECONDS = 570 if DEVICE == "cuda" else 3600
"""For all steps together. A step that would overrun is stopped, and the table says so."""
NEEDS = ("torch", "pytest", "ale_py", "gymnasium", "polars", "pydantic", "h5py", "psutil")
FILES = ("tests/test_cuda.py", "tests/test_cuda_lens.py")
TESTS = {
    "jobs follow the CPU's": "follows_the_cpu and not cuda_lens",
    "probes and resumes change no bit": "bit_identical",
    "the Lens": "cuda_lens",
    "`check`, the pool and TF32": "test_check or through_the_pool or tensor_float",
    "jobs repeat, bit for bit": "repeat_without_dvc and gpu",
    "every study of `tiny`": "every_study",
}
CASES = ("gpu_offline", "gpu_online", "gpu", "gpu_probed")
_BENCH = """
import sys
from tdlens.bench.suite import compare
print(str(*compare([sys.argv[1]], 3, sys.argv[2])).removeprefix(sys.argv[1]).strip())
"""


def attempt(command, seconds, log):
    """Whether a command succeeded, and its last line or why it has none."""
    if seconds <= 0:
        return False, "no time was left"
    import psutil

    from tdlens.fanout.environment import WORKER_ENVIRONMENT

    options = {"cwd": ROOT, "env": os.environ | WORKER_ENVIRONMENT, "text": True}
    process = psutil.Popen(command, stdout=subprocess.PIPE, stderr=log, **options)
    try:
        output, _ = process.communicate(timeout=seconds)
    except subprocess.TimeoutExpired:
        for each in [*process.children(recursive=True), process]:
            each.send_signal(signal.SIGTERM)
        return False, "stopped at the time limit"
    print(output, file=log, flush=True)
    return not process.returncode, (output.strip().splitlines() or ["see the log"])[-1]


def steps():
    """Each step's name and command. The slowest goes last, so that it costs no other its time."""
    pytest = [sys.executable, "-m", "pytest", "-q", *FILES, "-k"]
    *tests, slowest = ((name, [*pytest, pattern]) for name, pattern in TESTS.items())
    return [*tests, *((c, [sys.executable, "-c", _BENCH, c, DEVICE]) for c in CASES), slowest]


def table(rows):
    lines = [("Step", "Result", "Details"), ("---",) * 3, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def main():
    if missing := [name for name in (*NEEDS, "stable_baselines3") if not find_spec(name)]:
        sys.exit(f"error: this Python lacks {', '.join(missing)}. Run `make env` first.")
    import torch

    if DEVICE == "cuda" and not torch.cuda.is_available():
        sys.exit(f"error: PyTorch {torch.__version__} sees no GPU.")
    card = torch.cuda.get_device_name() if DEVICE == "cuda" else "no GPU: a rehearsal"
    software = f"Python {platform.python_version()}, PyTorch {torch.__version__}"
    rows = [("machine", card, f"{software}, CUDA {torch.version.cuda}, {os.cpu_count()} cores")]
    end, failed = time.monotonic() + SECONDS, False
    with tempfile.NamedTemporaryFile("w", prefix="gpu-check-", suffix=".log", delete=False) as log:
        for name, command in steps():
            print(f"{name}…", file=sys.stderr, flush=True)
            passed, line = attempt(command, end - time.monotonic(), log)
            rows.append((name, "ok" if passed else "FAILED", line))
            failed |= not passed
    print(table(rows))
    if failed:
        sys.exit(f"What went wrong is in {log.name}.")


if __name__ == "__main__":
    main()
