"""Time gpukit and its peers on this GPU, and write the tables of docs/performance.md."""

import argparse
import importlib
import json
import os
from pathlib import Path

from benchmarks import publish

NAMES = (
    "inverse_multiquadric",
    "rbf",
    "rbf_sum",
    "interpolation",
    "interpolation_cpu",
    "lars",
    "matmul",
    "matmul_odd",
    "conv2d_images",
    "conv2d",
    "conv2d_fft",
    "conv2d_cpu",
    "local_share",
    "varying_convolve",
)


def main() -> None:
    """Run the chosen benchmarks, or publish the rows that an earlier run saved."""
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", help=f"of {', '.join(NAMES)}; default: all")
    parser.add_argument("--save", type=Path, help="also append each row to this file as it comes")
    parser.add_argument("--load", type=Path, help="publish the rows in this file, and time nothing")
    options = parser.parse_args()
    if unknown := set(options.names) - set(NAMES):
        parser.error(f"there is no benchmark named {', '.join(sorted(unknown))}")
    if options.load:
        publish.write([json.loads(line) for line in options.load.read_text().splitlines()])
        return
    rows = []
    for name in options.names or NAMES:
        for measured in importlib.import_module(f"benchmarks.{name}").rows():
            card = (
                measured.pop("card", None) or importlib.import_module("benchmarks.measure").card()
            )
            rows.append({"table": name, "card": card, **measured})
            print(
                *(f"{v:.4g}" if isinstance(v, float) else v for v in measured.values()), flush=True
            )
            if options.save:
                with options.save.open("a") as file:
                    print(json.dumps(rows[-1]), file=file)
    if "BENCHMARK_STRATEGY" not in os.environ:  # the page shows what "auto" does
        publish.write(rows)


main()
