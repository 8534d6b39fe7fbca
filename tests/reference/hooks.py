"""Scripted and traced modules, with what PyTorch's own hooks see in the eager model."""

import io
import zipfile
from pathlib import Path

import torch
from safetensors.torch import save_file
from torch import nn

OUT = Path(__file__).parent.parent / "fixtures" / "hooks"


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc = nn.Linear(4, 4)
        self.act = nn.ReLU(inplace=True)
        self.norm = nn.LayerNorm(4)

    def forward(self, x):
        return self.norm(x + self.act(self.fc(x)))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.blocks = nn.ModuleList([Block(), Block()])
        self.shared = nn.Linear(4, 4)

    def forward(self, x):
        for block in self.blocks:
            x = block(x)
        return self.shared(self.shared(x).tanh())


def main():
    torch.manual_seed(0)
    OUT.mkdir(parents=True, exist_ok=True)
    net, x = Net(), torch.randn(2, 3, 4)
    save_without_sources(torch.jit.script(net), OUT / "scripted.pt")
    save_without_sources(torch.jit.trace(net, x), OUT / "traced.pt")

    expected, live = {"x": x}, {}

    def record(name):
        def hook(_module, inputs, output):
            key = f"{name}/{sum(known.startswith(name + '/') for known in live)}"
            expected[f"{key}/input"] = inputs[0].detach().clone()
            expected[f"{key}/output"] = output.detach().clone()
            live[key] = output
            return output.clone()

        return hook

    for name in ["blocks.0.fc", "blocks.1", "blocks.1.norm", "shared"]:
        net.get_submodule(name).register_forward_hook(record(name))
    y = net(x)
    expected["y"] = y.detach()
    gradients = torch.autograd.grad(y.square().sum(), list(live.values()))
    expected |= {f"{key}/gradient": g.clone() for key, g in zip(live, gradients, strict=True)}
    save_file(expected, OUT / "expected.safetensors")


def save_without_sources(module, path):
    """The debug records of an archive hold the paths of the machine that made it."""
    archive = io.BytesIO()
    torch.jit.save(module, archive)
    with zipfile.ZipFile(archive) as source, zipfile.ZipFile(path, "w") as target:
        for name in source.namelist():
            if not name.endswith(".debug_pkl"):
                target.writestr(zipfile.ZipInfo(name), source.read(name))


if __name__ == "__main__":
    main()
