"""Time and private memory of loading xlm-roberta-base into a model: thaw beside Python.

Each side is a process of its own, with a model that has the file's names and shapes.
"""

import json
import os
import re
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load_file
from support.driver import Worker, alternate, milliseconds, print_table, ratio

ROUNDS = 21


def serve_as_peer() -> None:
    """Answer the commands of weights.cpp, with safetensors and PyTorch."""
    model = torch.nn.Module()

    def build(path: str) -> None:
        for name, tensor in load_file(path).items():
            *parents, leaf = name.split(".")
            module = model
            for parent in parents:
                if not hasattr(module, parent):
                    module.add_module(parent, torch.nn.Module())
                module = module.get_submodule(parent)
            module.register_parameter(leaf, torch.nn.Parameter(torch.zeros_like(tensor)))

    def load(path: str) -> None:
        model.load_state_dict(load_file(path))

    def sums() -> dict[str, int]:
        tensors = model.state_dict().items()
        return {name: int(t.view(torch.int32).sum(dtype=torch.int32)) for name, t in tensors}

    commands: dict[str, Callable[..., object]] = {
        "build": build,
        "load": load,
        "sums": sums,
        "pid": os.getpid,
    }
    for line in sys.stdin:
        request = json.loads(line)
        start = time.perf_counter()
        result = commands[request["command"]](**request["arguments"])
        print(json.dumps({"seconds": time.perf_counter() - start, "result": result}), flush=True)


def private_bytes(pid: int) -> int:
    """Resident memory that no file backs."""
    found = re.search(r"RssAnon:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text("utf-8"))
    assert found
    return int(found[1]) * 1024


def peak_private_bytes(worker: Worker, path: str) -> int:
    """How far private memory rises, from before the model is built to the end of its load."""
    pid = worker.call("pid")
    before = private_bytes(pid)
    worker.call("build", path=path)
    peak = private_bytes(pid)
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(worker.call, "load", path=path)
        while not loading.done():
            peak = max(peak, private_bytes(pid))
            time.sleep(0.0005)
        loading.result()
    return peak - before


def main(program: str) -> None:
    path = hf_hub_download("FacebookAI/xlm-roberta-base", "model.safetensors")
    sizes = [tensor.nbytes for tensor in load_file(path).values()]
    with Worker(program) as ours, Worker(sys.executable, __file__, "--peer") as peer:
        workers = {"thaw": ours, "Python": peer}
        peaks = {name: peak_private_bytes(worker, path) for name, worker in workers.items()}
        if ours.call("sums") != peer.call("sums"):
            sys.exit("the two models differ")
        loads = {name: partial(w.seconds, "load", path=path) for name, w in workers.items()}
        times = alternate(loads, ROUNDS)

    print(
        f"The model has {sum(sizes) / 1e6:,.0f} MB; its largest tensor {max(sizes) / 1e6:,.0f} MB"
    )
    rows = [
        [name, milliseconds(taken), ratio(times["Python"] / taken), f"{peaks[name] / 1e6:,.0f} MB"]
        for name, taken in times.items()
    ]
    print_table([["Loader", "Time", "Speed", "Peak private memory"], *rows])


if __name__ == "__main__":
    if sys.argv[1] == "--peer":
        serve_as_peer()
    else:
        main(sys.argv[1])
