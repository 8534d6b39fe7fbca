"""Give bench_fast_scope its shuffled batches of Banking77, and run it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import save_file
from training_step import MODEL, Data, spread


def main() -> None:
    program, *arguments = sys.argv[1:]
    if "THAW_DATA_DIR" not in os.environ:
        print("fast_scope: skipped, since THAW_DATA_DIR is not set")
        return
    torch.manual_seed(0)
    folder = str(Path(hf_hub_download(MODEL, "config.json")).parent)
    data = Data(Path(os.environ["THAW_DATA_DIR"]) / "banking77" / "train.csv", folder)
    batches = spread(data.shuffled()[:-1], 6)
    with tempfile.TemporaryDirectory() as scratch:
        file = str(Path(scratch) / "batches.safetensors")
        save_file({str(index): batch["input_ids"] for index, batch in enumerate(batches)}, file)
        subprocess.run([program, file, *arguments], check=True)


if __name__ == "__main__":
    main()
