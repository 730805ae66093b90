"""Forward plus backward of both losses beside their peers, in float32.

python -m benchmarks.losses [--threads N] [--only TEXT]
"""

import argparse
from collections.abc import Iterator

import torch

from benchmarks import cases
from benchmarks.timing import machine, milliseconds, print_header, print_row, race, verdicts
from coalign.ops.products import product

Targets = dict[str, float | None]


def work() -> Iterator[tuple[cases.Case, Targets]]:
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


def best_product_rate() -> float:
    """FLOP/s of a large float32 product, through the faster of torch's libraries."""
    size = 1536
    matrix = torch.randn(size, size)
    steps = {"blas": lambda: matrix @ matrix, "ours": lambda: product(matrix, matrix)}
    return 2 * size**3 / min(min(race(steps, 1).values()) for _ in range(7))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    peak = best_product_rate()
    print(f"{machine()}; best float32 product {peak / 1e9:.0f} GFLOP/s\n")
    print_header("Work", "ms", "Speed-up over", "Share of best product rate")
    for case, targets in work():
        if arguments.only not in case.name:
            continue
        times = cases.time_case(case, ["auto"], targets)
        share = f"{case.flops / times['auto'] / peak:.0%}" if case.flops and case.flops > 5e8 else ""
        print_row([case.name, milliseconds(times["auto"]), verdicts(times, "auto", targets), share])


if __name__ == "__main__":
    main()
