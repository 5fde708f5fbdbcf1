"""A stage's progress bar."""

import sys

from tqdm import tqdm

from tdlens.fanout.job import Task


class Progress:
    """The share of work done, the time left and the jobs finished."""

    def __init__(self, title: str, tasks: list[Task]) -> None:
        self.count, self.ended, self.work_ended = len(tasks), 0, 0.0
        self.work = sum(task.job.cost.work for task in tasks)
        self.bar = tqdm(
            desc=title,
            total=self.work,
            bar_format="{desc}: {percentage:3.0f}%|{bar}| {elapsed}, {remaining} left{postfix}",
            mininterval=0.5 if sys.stderr.isatty() else 30,
            maxinterval=60,
            miniters=0,
            smoothing=0,
        )

    def show(self, work_under_way: float = 0) -> None:
        self.bar.set_postfix_str(f"{self.ended} of {self.count} done", refresh=False)
        self.bar.update(min(self.work_ended + work_under_way, self.work) - self.bar.n)

    def end(self, task: Task) -> None:
        self.ended += 1
        self.work_ended += task.job.cost.work

    def close(self) -> None:
        self.show()
        self.bar.close()
