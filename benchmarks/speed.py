"""Times SPEFE against Self-MM and against a plain padded SPEFE, and prints the table of docs/performance.md.

    pip install --no-deps MMSA==2.2.1
    python benchmarks/speed.py --mosi mosi --mosei mosei [--device cuda] [--only mosi/16]

The contenders of a case each live in their own process, which gives each its own peak memory, and take
turns in rounds, so that a slow spell of the machine hits all alike. A finished case is saved and skipped.
"""

import argparse
import json
import logging
import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import contenders
import torch
import transformers
from workloads import build_workload

from spefe_hf.layers_spefe import SpefeTokenHead
from spefe_hf.output import write_json

CONTENDERS = {
    "SPEFE": contenders.ours,
    "spefe predict": contenders.command,
    "Self-MM": contenders.self_mm,
    "Self-MM as shipped": partial(contenders.self_mm, shipped=True),
    "Padded to 40+80+80": contenders.padded,
    "Padded to longest": partial(contenders.padded, to_longest=True),
}
PEERS = {"base": ["Self-MM", "Self-MM as shipped"], "paper": ["Padded to 40+80+80", "Padded to longest"]}
WORKLOADS = [("mosi", 16), ("mosi", 1), ("mosi", 128), ("mosei", 16), ("unaligned", 16)]
# On a CPU the allocator and oneDNN's kernel cache take some thirty training steps to settle.
WARM_UP_SECONDS = {"train": 12, "predict": 1}


def cases(device: str) -> dict[str, list[str]]:
    """Each case's name, as data/batch/preset/task, and its contenders."""
    found = {}
    for data, batch_size in WORKLOADS:
        for preset, peers in PEERS.items():
            for task in ("train", "predict"):
                if preset == "paper" and (
                    data == "unaligned" or (task, batch_size, device) == ("train", 128, "cpu")
                ):
                    continue  # the paper takes 40 steps at most; and 25,600 padded rows may outgrow 24 GB
                whole = ["spefe predict"] if (data, preset, task) == ("mosi", "base", "predict") else []
                found[f"{data}/{batch_size}/{preset}/{task}"] = ["SPEFE", *whole, *peers]
    return found


class Clock:
    """Lives in a contender's process. It reports after each round, and waits there for its next turn."""

    def __init__(self, connection: Any, device: str) -> None:
        self.connection, self.device = connection, device
        self.seconds = 0.0  # so that the first batch, which follows loading, is a round of its own
        self._reset()
        torch.nn.modules.module.register_module_forward_hook(self._count)

    def _reset(self) -> None:
        self.clips, self.flops, self.loading, self.began = 0, 0, 0.0, time.perf_counter()

    def _count(self, module: torch.nn.Module, inputs: Any, output: Any) -> None:
        """The products of the linear layers and the vocabulary logits, with those of their gradients."""
        if isinstance(module, torch.nn.Linear | SpefeTokenHead):
            weight = inputs[1] if isinstance(module, SpefeTokenHead) else module.weight
            passes = 1 + torch.is_grad_enabled() * (inputs[0].requires_grad + weight.requires_grad)
            self.flops += 2 * output.numel() * inputs[0].shape[-1] * passes

    def tick(self, clips: int) -> None:
        self.clips += clips
        if time.perf_counter() - self.began < self.seconds:
            return
        memory = max(
            resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN)
        )
        memory *= 1024
        if self.device == "cuda":
            torch.cuda.synchronize()
            memory = torch.cuda.max_memory_allocated()
        seconds = time.perf_counter() - self.began
        counts = {"clips": self.clips, "flops": self.flops, "loading": self.loading, "memory": memory}
        self.connection.send(counts | {"seconds": seconds})
        self.seconds = self.connection.recv()
        self._reset()


def work(name: str, job: contenders.Job, connection: Any) -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    logging.disable(logging.WARNING)
    torch.manual_seed(0)
    CONTENDERS[name](job, Clock(connection, job.device))


def matrix_rate(dtype: torch.dtype, device: str) -> float:
    """The best FLOP/s on a large product of BERT-base's shape."""
    rows = 2048 if device == "cpu" else 65536
    left, right = torch.randn(rows, 768).to(device, dtype), torch.randn(768, 3072).to(device, dtype)
    times = []
    for _ in range(12):
        began = time.perf_counter()
        (left @ right)[0, 0].item()
        times.append(time.perf_counter() - began)
    return 2 * rows * 768 * 3072 / min(times)


def run_case(job: contenders.Job, names: list[str], rounds: int, seconds: float) -> dict[str, Any]:
    context, workers = multiprocessing.get_context("forkserver"), {}
    context.set_forkserver_preload(["__main__"])
    seen: dict[str, list[dict]] = {name: [] for name in names}
    try:
        for name in names:
            ours, theirs = context.Pipe()
            workers[name] = (context.Process(target=work, args=(name, job, theirs)), ours)
            workers[name][0].start()
            theirs.close()
            if ours.recv() and name != "spefe predict":
                ours.send(WARM_UP_SECONDS[job.task])
                ours.recv()
        for _ in range(rounds):
            for name, (_, connection) in workers.items():
                time.sleep(0.2)  # lets the last contender's threads stop spinning
                connection.send(seconds)
                seen[name].append(connection.recv())
    finally:
        for process, _ in workers.values():
            process.kill()
            process.join()

    results = {}
    for name, turns in seen.items():
        total = {key: sum(turn[key] for turn in turns) for key in turns[0]}
        dtype = torch.bfloat16 if job.bf16 and "shipped" not in name else torch.float32
        rate = matrix_rate(dtype, job.device)
        results[name] = {
            "clips_per_second": [round(turn["clips"] / turn["seconds"], 3) for turn in turns],
            "floor": round(total["clips"] * rate / total["flops"], 1) if total["flops"] else None,
            "gflops": round(rate / 1e9),
            "loading_share": round(total["loading"] / total["seconds"], 4),
            "peak_gb": round(turns[-1]["memory"] / 1e9, 1),
        }
    return results


def tables(results: dict[str, Any]) -> str:
    """A cell is the median clips a second, then the floor and the peak memory."""

    def cell(entry: dict[str, Any], ours: float | None) -> str:
        rate = statistics.median(entry["clips_per_second"])
        ratio = f", **{ours / rate:.1f}x**" if ours else ""
        return f"{rate:.3g} ({entry['floor']:.0f}; {entry['peak_gb']} GB){ratio}"

    lines = []
    for preset, peers in PEERS.items():
        lines += [f"| Data | Batch | Task | SPEFE `{preset}` | {' | '.join(peers)} |", "|---" * 6 + "|"]
        for case, entries in results.items():
            data, batch_size, used, task = case.split("/")
            if used == preset:
                ours = statistics.median(entries["SPEFE"]["clips_per_second"])
                cells = [cell(entries["SPEFE"], None), *(cell(entries[name], ours) for name in peers)]
                lines.append(f"| {' | '.join([data, batch_size, task, *cells])} |")
        lines.append("")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mosi", default="mosi", help="any source of CMU-MOSI with features")
    parser.add_argument("--mosei", default="mosei", help="any source of CMU-MOSEI; only its text is used")
    parser.add_argument("--backbone", default="google-bert/bert-base-uncased")
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--only", default="", help="run the cases whose name contains this")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--seconds", type=float, default=2.5, help="the least length of a round")
    parser.add_argument("--output", type=Path, help="default: runs/speed-DEVICE.json")
    args = parser.parse_args()

    output = args.output or Path(f"runs/speed-{args.device}.json")
    output.parent.mkdir(parents=True, exist_ok=True)
    saved = json.loads(output.read_bytes()) if output.exists() else {"cases": {}}
    every_case = cases(args.device)
    with tempfile.TemporaryDirectory() as scratch:
        for case, names in every_case.items():
            if args.only not in case or case in saved["cases"]:
                continue
            print(case, file=sys.stderr)
            data, batch_size, preset, task = case.split("/")
            if not Path(scratch, data).exists():
                build_workload(data, args.mosi, args.mosei, Path(scratch, data))
            job = contenders.Job(
                preset, task, int(batch_size), f"{scratch}/{data}", args.backbone, args.device
            )
            saved["cases"][case] = run_case(job, names, args.rounds, args.seconds)
            saved["versions"] = {name: version(name) for name in ("torch", "transformers")}
            saved["threads"] = torch.get_num_threads()
            write_json(saved, output)
    print(tables({case: saved["cases"][case] for case in every_case if case in saved["cases"]}))


if __name__ == "__main__":
    main()
