"""Forward plus backward of both losses beside their peers, in float32.

python -m benchmarks.losses [--threads N] [--only TEXT] [--device cuda]
"""

import argparse
from collections.abc import Iterator

import torch

from benchmarks import cases
from benchmarks.timing import machine, print_header, print_row, race, training_step, verdicts
from coalign.ops.products import product

Targets = dict[str, float | None]


def cpu_work() -> Iterator[tuple[cases.Case, Targets]]:
    """Each sample shape is followed by an odd neighbour."""
    for sizes, targets in (
        ((32, 37), {"dalib": 20, "plain": 2}),
        ((128, 141), {"dalib": 100, "plain": 2}),
        ((512, 601), {"plain": 4, "compiled": 2}),
        ((2048, 1931), {"plain": 8, "compiled": 4}),
    ):
        for rows in sizes:
            yield cases.joint_mmd(rows, "cpu"), targets
    yield cases.joint_mmd(32, "cpu", linear=True), {"dalib": None}
    for rows in (32, 101, 512, 4096):
        for columns in (16, 256, 2048):
            yield cases.single_mmd(rows, columns, "cpu"), {"GeomLoss": 2}
    for cycles in (20, 200):
        for shape in ((4, 128, 40), (5, 100, 47), (8, 128, 256), (32, 128, 512), (27, 131, 601)):
            yield cases.sampled_tcc(*shape, cycles, "cpu"), {"DLC2Action": 10}
        yield cases.sampled_tcc(8, 128, 256, cycles, "cpu", trained=True), {"DLC2Action": 10}
    yield cases.sampled_tcc(64, 128, 2048, 20, "cpu"), {"DLC2Action": 30}
    yield cases.sampled_tcc(64, 128, 2048, 200, "cpu"), {"DLC2Action": 30}
    for shapes, target in (
        (((4, 40, 128), (5, 47, 100)), 1.5),
        (((8, 256, 128), (7, 301, 120), (8, 256, 32), (9, 211, 37)), 2),
        (((2, 4096, 128), (2, 3701, 131)), 3),
    ):
        for shape in shapes:
            yield cases.dense_tcc(*shape, "cpu"), {"plain": target}
        yield cases.dense_tcc(*shapes[0], "cpu", trained=True), {"plain": target}


def cuda_work() -> Iterator[tuple[cases.Case, Targets]]:
    yield cases.joint_mmd(32, "cuda"), {"dalib": 10, "plain": None}
    yield cases.joint_mmd(512, "cuda"), {"plain": None}
    for rows in (4096, 16384):
        yield cases.joint_mmd(rows, "cuda"), {"compiled": 3, "plain": None}
    for shape in ((4, 128, 40), (32, 128, 512), (64, 128, 2048)):
        yield cases.sampled_tcc(*shape, 20, "cuda"), {"DLC2Action": 20}
    yield cases.dense_tcc(4, 40, 128, "cuda"), {"plain": None}
    yield cases.dense_tcc(8, 1024, 128, "cuda"), {"plain": 3}


def best_product_rate(device: str) -> float:
    """FLOP/s of a large float32 product, through the faster of torch's libraries."""
    size = 1536 if device == "cpu" else 8192
    matrix = torch.randn(size, size, device=device)
    return 2 * size**3 / min(race({"blas": lambda: matrix @ matrix, "ours": lambda: product(matrix, matrix)}).values())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    on_cpu, peak = arguments.device == "cpu", best_product_rate(arguments.device)
    print(f"{machine(arguments.device)}; best float32 product {peak / 1e9:.0f} GFLOP/s\n")
    print_header("Work", "ms", "Speed-up over", "Share of best product rate")
    for case, targets in cpu_work() if on_cpu else cuda_work():
        if arguments.only not in case.name:
            continue
        ours = {backend: case.ours(backend) for backend in (["auto"] if on_cpu else ["torch", "triton"])}
        losses = ours | {name: loss for name, loss in case.peers.items() if name in targets}
        if case.exact:
            values = [loss(*case.inputs).item() for name, loss in losses.items() if name != "compiled"]
            assert max(values) - min(values) < 1e-5 + 1e-2 * abs(values[0]), (case.name, values)
        times = race({name: training_step(loss, case.inputs) for name, loss in losses.items()})
        for backend in ours:
            share = f"{case.flops / times[backend] / peak:.0%}" if case.flops and case.flops > 5e8 else ""
            name = case.name if on_cpu else f"{case.name} ({backend})"
            print_row([name, f"{times[backend] * 1e3:.3g}", verdicts(times, backend, targets), share])


if __name__ == "__main__":
    main()
