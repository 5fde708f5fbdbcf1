"""Running one task to its end, in a process of its own."""

import importlib
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import torch
from filelock import FileLock

from tdlens.envs.generators import Generators, import_plugins
from tdlens.errors import UserError
from tdlens.fanout.expert_files import expert_files
from tdlens.fanout.job import Task, finished_folder
from tdlens.fanout.settings import Execution
from tdlens.keys.code import untouched
from tdlens.keys.identity import is_current
from tdlens.store.layout import RECORD
from tdlens.store.records import Record, checksum
from tdlens.store.versions import library_versions
from tdlens.store.workspace import Workspace

_VERSIONS = library_versions()
_NO_GPU = "PyTorch sees no GPU. Set `execution.device` to `cpu` in params.yaml."


def free_gpu_memory() -> list[int]:
    """Bytes, for each visible GPU."""
    if not torch.cuda.is_available():
        raise UserError(_NO_GPU)
    return [torch.cuda.mem_get_info(gpu)[0] for gpu in range(torch.cuda.device_count())]


def claim_device(name: str, gpu: int = 0) -> torch.device:
    """Make this process's arithmetic repeatable, and pick a device."""
    torch.set_num_threads(1)
    cv2.setNumThreads(1)
    # Idle units' moments decay into denormal numbers, which are many times slower.
    torch.set_flush_denormal(True)
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise UserError(_NO_GPU)
    torch.use_deterministic_algorithms(True)
    torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
    # Gain is a small difference of losses, so TensorFloat-32 would blur it.
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    device = torch.device("cuda", gpu)
    torch.cuda.set_device(device)
    return device


def execute(
    task: Task, execution: Execution, gpu: int, shared: Path, report: Callable[[float], None]
) -> None:
    """Leave the task's files and record in the work folder's finished jobs."""
    job, finished = task.job, finished_folder(task.key)
    settings = job.settings
    print(f"{settings.kind.entry}: {job.name}", flush=True)
    entry = importlib.import_module(settings.kind.entry)
    # Every worker is forked with the same generators, and the next stage's with others.
    Generators(settings.seed, "job").install()
    import_plugins(settings.plain())
    if not is_current(task.code, settings):
        raise UserError("The code was edited during this stage. Run `dvc repro` again.")
    _require_same_expert(task)
    device = claim_device(execution.device, gpu)
    inputs = {name: s.record().verified(s.file, s.path) for name, s in job.inputs.items()}
    task.folder.mkdir(parents=True, exist_ok=True)
    with FileLock(task.folder / "lock"):
        if (finished / RECORD).exists():  # An earlier attempt was still running, and has ended.
            return
        shutil.rmtree(task.folder / "out", ignore_errors=True)
        space = Workspace(task.folder, shared, inputs, device, execution.checkpoint_seconds, report)
        if basis := task.finished_basis():
            record = _copy(basis, space.out)
            entry.complete(settings, space)
        else:
            used = torch.cuda.get_device_name(device) if device.type == "cuda" else "cpu"
            results = entry.run(settings, space)
            record = Record("", {}, task.inputs, task.code.digest, used, _VERSIONS, results, {})
        _require_same_expert(task, made=task.folder)
        files = {path.name: checksum(path) for path in sorted(space.out.iterdir())}
        record = replace(record, key=task.key, settings=settings.plain(), files=files)
        record.write(space.out / RECORD)
        finished.parent.mkdir(exist_ok=True)
        shutil.rmtree(finished, ignore_errors=True)
        space.out.rename(finished)
    shutil.rmtree(task.folder, ignore_errors=True)


def _require_same_expert(task: Task, made: Path | None = None) -> None:
    """What was `made` with other files than the key names must not be resumed either."""
    if untouched(task.loaded.stamps):
        return
    if expert_files(task.job.settings.plain()).inputs != task.loaded.inputs:
        if made:
            shutil.rmtree(made)
        raise UserError("The expert's files changed during this stage. Run `dvc repro` again.")


def _copy(job: Path, folder: Path) -> Record:
    record = Record.read(job / RECORD)
    for file in record.files:
        shutil.copyfile(record.verified(file, job / file), folder / file)
    return record
