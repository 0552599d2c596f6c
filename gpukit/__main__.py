"""The command line: `gpukit info`, `gpukit check` and `gpukit bench`."""

import argparse
import dataclasses
import json
import math
import platform
import sys
from collections.abc import Sequence
from importlib import metadata
from typing import Any

import numpy as np

import gpukit as gk
from gpukit import verify
from gpukit._core import dtypes, memory
from gpukit._core.tables import table
from gpukit._ops import operands
from gpukit._ops.devices import wants_gpu
from gpukit.verify import _timing
from gpukit.verify._families import FAMILIES

#: What a command gives: its text, the same for `--json`, and its exit status.
Outcome = tuple[str, dict[str, Any], int]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    try:
        text, data, status = options.command(options)
    except (ValueError, RuntimeError) as error:
        parser.exit(2, f"gpukit: {error}\n")
    except KeyboardInterrupt:
        return 130
    print(json.dumps(data, indent=2, allow_nan=False) if options.json else text)
    return status


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="gpukit", description=gk.__doc__)
    parser.add_argument("--version", action="version", version=f"gpukit {gk.__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, command in (("info", _info), ("check", _check), ("bench", _bench)):
        sub = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        sub.set_defaults(command=command)
        sub.add_argument("--json", action="store_true", help="print JSON instead of text")
        if name != "info":
            sub.add_argument("family", nargs="?", choices=list(FAMILIES), help="default: all")
            sub.add_argument("--device", choices=["auto", "cuda", "cpu"], default="auto")
        if name == "check":
            sub.add_argument("--strategy", help="default: every one that is available")
        if name == "bench":
            sub.add_argument("--dtype", choices=[d.name for d in dtypes.REALS], default="float32")
    return parser


def _info(options: argparse.Namespace) -> Outcome:
    """Print versions, and the GPU or why none is usable."""
    probe = operands.backend("probe", True)
    obstacle = probe.obstacle()
    versions = {"gpukit": gk.__version__, "python": platform.python_version()}
    versions |= {name: metadata.version(name) for name in ("numpy", "scipy", "ml_dtypes")}
    gpu = None if obstacle else probe.describe()
    cache = str(operands.backend("compiler", True).cache_directory())
    lines = {**versions, "kernel cache": cache}
    if gpu is None:
        lines |= {"gpu": f"none is usable: {obstacle.reason}", "fix": obstacle.fix}
    else:
        lines |= {
            "cupy": gpu["cupy"],
            "nvrtc": gpu["nvrtc"],
            "driver": f"CUDA {gpu['driver_cuda']}",
        }
        lines["gpu"] = (
            f"{gpu['name']}, compute capability {gpu['compute_capability']}, "
            f"{memory.format_bytes(gpu['memory_bytes'])}"
        )
    data = {"versions": versions, "kernel_cache": cache, "gpu": gpu}
    data |= obstacle._asdict() if obstacle else {}
    return "\n".join(f"{key:<14}{value}" for key, value in lines.items()), data, 0


def _check(options: argparse.Namespace) -> Outcome:
    """Check this machine's results against the float64 reference."""
    report = verify.check(options.family, strategy=options.strategy, device=options.device)
    rows = [
        {**dataclasses.asdict(row), "error": row.error if math.isfinite(row.error) else None}
        for row in report.rows
    ]
    return repr(report), {"ok": report.ok, "gpu": report.gpu, "rows": rows}, int(not report.ok)


def _bench(options: argparse.Namespace) -> Outcome:
    """Time the operators, as a share of this machine's measured limits."""
    machine = _timing.Machine(wants_gpu(options.device))
    timings = _timing.bench(machine, options.family, options.dtype)
    gpu = operands.backend("probe", True).describe()["name"] if machine.on_gpu else None
    rate = machine.rate(np.dtype(options.dtype))
    shares = [t.seconds and t.floor_seconds / t.seconds for t in timings]
    cells = [
        (t.family, t.problem, t.step, f"{1e3 * t.seconds:.3f}", f"{share:.1%}")
        if t.seconds
        else (t.family, t.problem, t.step, "no memory", "")
        for t, share in zip(timings, shares, strict=True)
    ]
    text = (
        f"{options.dtype} on {gpu or 'the CPU, with smaller problems than a GPU gets'}. Measured "
        f"limits: a copy moves {machine.bandwidth / 1e9:.0f} GB/s, a matrix product does "
        f"{rate / 1e12:.3g} TFLOPS.\n"
    ) + table(("family", "problem", "pass", "ms", "of limit"), cells, labels=3)
    rows = [{**t._asdict(), "share_of_limit": s} for t, s in zip(timings, shares, strict=True)]
    limits = {"bytes_per_second": machine.bandwidth, "operations_per_second": rate}
    return text, {"gpu": gpu, "limits": limits, "rows": rows}, 0


if __name__ == "__main__":
    sys.exit(main())
