"""Write the weights files that tests/formats reads, with PyTorch and safetensors.

Each NAME.safetensors beside a torch.save file holds the values that reading it must give.
"""

import argparse
import collections
import io
import pickle
import shutil
import warnings
import zipfile
from pathlib import Path
from unittest import mock

import numpy as np
import torch
from huggingface_hub import save_torch_state_dict
from safetensors.torch import save_file
from torch import nn
from torch.nn.utils import parametrizations, prune

OUT = Path(__file__).parent.parent / "fixtures" / "weights_files"
CLASSIC_DTYPES = "bool uint8 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64"
NEWER_DTYPES = "uint16 uint32 uint64 float8_e4m3fn float8_e5m2"


class Tagged(torch.Tensor):
    pass


class Shell:
    """Unpickling this would create a file."""

    def __reduce__(self):
        return exec, ("open('thaw_ran_a_pickle', 'w')",)


def save(value, name, **options):
    torch.save(value, OUT / name, **options)


def save_legacy(value, name, **options):
    save(value, name, _use_new_zipfile_serialization=False, **options)


def hide_source():
    """The legacy form keeps the source and the path of each module's class."""
    source = (["class Module: ..."], 0, "module.py")
    return mock.patch("torch.serialization.get_source_lines_and_file", return_value=source)


def save_expected(tensors, name):
    plain = {
        key: tensor.detach().as_subclass(torch.Tensor).resolve_conj().resolve_neg()
        for key, tensor in tensors.items()
    }
    copies = {key: t.clone(memory_format=torch.contiguous_format) for key, t in plain.items()}
    save_file(copies, OUT / f"{name}.safetensors", metadata={"format": "pt"})


def of_dtypes(names):
    return {name: torch.arange(6).view(2, 3).to(getattr(torch, name)) for name in names.split()}


def write_kinds_of_tensor():
    base = torch.randn(4, 6)
    noted = nn.Parameter(torch.randn(2))
    noted.note = "state"
    complex_values = torch.randn(3, dtype=torch.complex64)
    tensors = collections.OrderedDict(
        base=base,
        tied=base,
        transposed=base.t(),
        window=base[1:3, 2::2],
        expanded=torch.arange(3).expand(2, 3),
        channels_last=torch.randn(1, 2, 3, 2).contiguous(memory_format=torch.channels_last),
        scalar=torch.tensor(2.5),
        empty=torch.zeros(0, 3),
        parameter=nn.Parameter(torch.randn(3)),
        parameter_with_state=noted,
        subclass=torch.randn(2).as_subclass(Tagged),
        conjugate=complex_values.conj(),
        negated=torch.randn(2)._neg_view(),
        **of_dtypes(CLASSIC_DTYPES),
    )
    save_expected(tensors, "kinds")
    for protocol in range(2, 6):
        save(tensors, f"kinds_zip_{protocol}.pt", pickle_protocol=protocol)
        save_legacy(tensors, f"kinds_legacy_{protocol}.pt", pickle_protocol=protocol)
    save_expected(of_dtypes(NEWER_DTYPES), "newer")
    save(of_dtypes(NEWER_DTYPES), "newer.pt")


def repack(source, name, compression):
    with zipfile.ZipFile(OUT / source) as old, zipfile.ZipFile(OUT / name, "w") as new:
        for entry in old.namelist():
            new.writestr(zipfile.ZipInfo(entry), old.read(entry), compression)


def write_model_files():
    model = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.ReLU(), nn.Linear(4, 2))
    optimizer = torch.optim.AdamW(model.parameters())
    x = torch.randn(5, 3)
    model(x).square().sum().backward()
    optimizer.step()
    weights = model.eval().state_dict()
    save_expected(weights, "model")
    save_expected({"x": x, "y": model(x)}, "forward")

    save(weights, "model.pt")
    with mock.patch("torch.serialization.location_tag", return_value="cuda:0"):
        save(nn.DataParallel(model).state_dict(), "data_parallel_cuda.pt")
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        repack("model.pt", "zip64.pt", zipfile.ZIP_STORED)
    repack("model.pt", "deflated.pt", zipfile.ZIP_DEFLATED)

    checkpoint = {
        "epoch": 3,
        "loss": 0.25,
        "seed": -(2**40),
        "done": False,
        "run": {"name": "sch\u00f6n"},
        "history": [0.5, 0.25],
        "arguments": argparse.Namespace(lr=0.1),
        "extras": [np.arange(3), np.float64(1), {1, 2}, b"raw", 2**80, None, torch.Size([2])],
        "sparse": torch.eye(2).to_sparse(),
        "state_dict": weights,
        "optimizer": optimizer.state_dict(),
    }
    save(checkpoint, "checkpoint.pt")
    save_legacy(checkpoint, "checkpoint_legacy.pt", pickle_protocol=5)
    save_expected(optimizer.state_dict()["state"][0], "moments")

    for name, safe in [("shards", True), ("torch_shards", False)]:
        (OUT / name).mkdir()
        save_torch_state_dict(
            dict(weights), OUT / name, max_shard_size=100, safe_serialization=safe
        )

    small = nn.Linear(1, 1)
    save(small, "whole_model.pt")
    with hide_source():
        save_legacy({"model": small, "epoch": 1}, "whole_model_legacy.pt")
    with warnings.catch_warnings(action="ignore"):
        torch.jit.trace(small, torch.ones(1)).save(OUT / "script.pt")


def write_other_objects():
    rows = torch.arange(6.0).view(2, 3)
    save(rows, "bare.pt")
    save_legacy(rows, "bare_legacy.pt")
    save([rows, (rows + 1, {7: rows + 2})], "lists.pt")
    inner = nn.ParameterDict({"*": nn.Parameter(rows)})
    save({"string_to_param": inner, "name": "cat"}, "parameter_dict.pt")
    with hide_source():
        save_legacy({"string_to_param": inner, "name": "cat"}, "parameter_dict_legacy.pt")
    save(Shell(), "code.pt")
    save({"rows": rows, "extra": Shell()}, "code_beside_tensor.pt")
    (OUT / "plain.pkl").write_bytes(pickle.dumps({"rows": [1.0, 2.0], "name": "no tensors"}))
    buffer = io.BytesIO()
    np.savez(buffer, rows=rows.numpy())
    (OUT / "arrays.npz").write_bytes(buffer.getvalue())


def write_private_values():
    values = {
        "home": "/home/alice/runs",
        "api_key": "hunter2",
        "loss": np.float64(0.25),
        "rate": np.float32(-1.5),
        "half": np.float16(2),
        "step": np.int64(-200),
        "count": np.uint8(200),
        "done": np.bool_(True),
    }
    checkpoint = {"state_dict": {"w": torch.ones(2)}, "epoch": 3, "hyper_parameters": values}
    for protocol in (2, 4):
        save(checkpoint, f"private_{protocol}.pt", pickle_protocol=protocol)


def write_special_tensors():
    dense = torch.tensor([[0.0, 2.0], [3.0, 0.0]])
    with warnings.catch_warnings(action="ignore"):
        tensors = {
            "weight": dense,
            "coo": dense.to_sparse(),
            "csr": dense.to_sparse_csr(),
            "csc": dense.to_sparse_csc(),
            "meta": torch.empty(2, device="meta"),
        }
    save(tensors, "special.pt")
    torch.serialization.set_crc32_options(False)
    save({"weight": dense}, "no_crc.pt")
    torch.serialization.set_crc32_options(True)


def write_reparametrized():
    layers = [nn.Linear(3, 2) for _ in range(5)]
    with warnings.catch_warnings(action="ignore"):
        nn.utils.weight_norm(layers[0])
    parametrizations.weight_norm(layers[1], dim=1)
    parametrizations.weight_norm(layers[2], dim=None)
    prune.l1_unstructured(layers[3], "weight", 0.5)
    model = nn.Sequential(*layers[:4], torch.compile(layers[4]))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.normal_()
    x = torch.randn(4, 3)
    save_expected({"x": x} | {str(i): layer(x) for i, layer in enumerate(layers)}, "reparametrized")
    save(model.state_dict(), "reparametrized.pt")


if __name__ == "__main__":
    shutil.rmtree(OUT, ignore_errors=True)
    OUT.mkdir(parents=True)
    torch.manual_seed(0)
    write_kinds_of_tensor()
    write_model_files()
    write_other_objects()
    write_private_values()
    write_special_tensors()
    write_reparametrized()
