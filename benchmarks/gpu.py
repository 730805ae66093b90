"""Both back ends on a GPU beside their peers, in one table: time, launches and memory.

python -m benchmarks.gpu
"""

from collections.abc import Iterator

import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks import cases, memory
from benchmarks.timing import Step, machine, milliseconds, print_header, print_row, training_step, verdicts

BACKENDS = ("torch", "triton")


def work(device: str) -> Iterator[tuple[cases.Case, dict[str, float | None]]]:
    yield cases.joint_mmd(32, device), {"dalib": 10, "plain": None}
    yield cases.joint_mmd(512, device), {"plain": None}
    for rows in (4096, 8192):
        yield cases.joint_mmd(rows, device), {"compiled": 3, "plain": None}
    for shape in ((4, 128, 40), (32, 128, 512), (64, 128, 2048)):
        yield cases.sampled_tcc(*shape, 20, device), {"DLC2Action": 20}
    yield cases.dense_tcc(4, 40, 128, device), {"plain": None}
    yield cases.dense_tcc(8, 1024, 128, device), {"plain": 3}


def launches(step: Step) -> int:
    with profile(activities=[ProfilerActivity.CUDA]) as trace:
        step()
        torch.cuda.synchronize()
    return sum(event.device_type == torch.autograd.DeviceType.CUDA for event in trace.events())


def main() -> None:
    if not torch.cuda.is_available():
        raise SystemExit("This benchmark needs a CUDA GPU, and torch sees none.")
    torch.manual_seed(0)
    print(machine("cuda"), end="\n\n")
    print_header("Work", "Back end", "ms", "Launches", "Result")
    for case, targets in work("cuda"):
        times = cases.time_case(case, BACKENDS, targets)
        for backend in BACKENDS:
            count = launches(training_step(case.ours(backend), case.inputs))
            print_row([case.name, backend, milliseconds(times[backend]), count, verdicts(times, backend, targets)])
    for name, rows in (("JMMD", 500_000), ("TCC, dense", 100_000)):
        for backend in BACKENDS:
            megabytes, elapsed = memory.measure(name, rows, 128, "cuda", backend)
            result = f"{megabytes:.0f} MB above the inputs (target 2000{'' if megabytes <= 2000 else ', MISSED'})"
            print_row([f"{name}, 2 × {rows:,} × 128", backend, milliseconds(elapsed), "", result])


if __name__ == "__main__":
    main()
