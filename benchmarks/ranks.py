"""The speed-up of two single-threaded gloo ranks with gather=True over one process on the same global batch.

python -m benchmarks.ranks
"""

import statistics
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist

from benchmarks.timing import machine, milliseconds, print_header, print_row, seconds, training_step
from coalign.domain import jmmd
from coalign.temporal import compute_alignment_loss


def run(rank: int, store: str) -> None:
    torch.set_num_threads(1)
    torch.manual_seed(0)
    dist.init_process_group("gloo", store, world_size=2, rank=rank)
    if rank == 0:
        print(machine(), end="\n\n")
        print_header("Work", "One process, ms", "Two ranks, ms", "Speed-up")
    for name, inputs, loss in (
        (
            "JMMD, 4096 rows a side, 256+31 columns (target 1.7×)",
            [torch.randn(4096, columns) for columns in (256, 31, 256, 31)],
            lambda *x, gather=False: jmmd(x[:2], x[2:], gather=gather),
        ),
        (
            "TCC, dense, B×T×D 2×4096×128",
            [torch.randn(2, 4096, 128)],
            lambda x, gather=False: compute_alignment_loss(x, num_cycles=None, gather=gather),
        ),
    ):
        alone = training_step(loss, inputs)
        shared = training_step(lambda *x, loss=loss: loss(*x, gather=True), [x.chunk(2)[rank] for x in inputs])
        turns = []
        for _ in range(10):
            one = seconds(alone) if rank == 0 else 0.0
            dist.barrier()
            turns.append((one, seconds(shared)))
        one, two = (statistics.median(times[1:]) for times in zip(*turns, strict=True))
        if rank == 0:
            print_row([name, milliseconds(one), milliseconds(two), f"{one / two:.2f}×"])
    dist.destroy_process_group()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(run, (Path(folder, "store").as_uri(),), nprocs=2)
