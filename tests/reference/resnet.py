"""Write tests/fixtures/resnet: what PyTorch's hooks see in ResNet-18, and pictures for the reader.

The model is transformers' ResNet with the weights of timm/resnet18.a1_in1k. The pictures are
drawn here, and decoded by Pillow for the expected pixels.
"""

import json
import re
from pathlib import Path

import numpy as np
import torch
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.torch import load_file, save_file
from transformers import ResNetConfig, ResNetForImageClassification

FOLDER = Path(__file__).parent.parent / "fixtures/resnet"
PROBED = [
    *["conv1", "bn1", "layer1", "layer1.0.bn2", "layer2.0", "layer2.0.downsample"],
    *["layer3", "layer3.1.conv2", "layer4", "fc"],
]
SAMPLES = 200


def transformers_name(name):
    name = re.sub(r"^layer(\d)", lambda m: f"resnet.encoder.stages.{int(m[1]) - 1}", name)
    for pattern, replacement in [
        (r"(stages\.\d)\.(\d)", r"\1.layers.\2"),
        (r"^conv1", "resnet.embedder.embedder.convolution"),
        (r"^bn1", "resnet.embedder.embedder.normalization"),
        (r"conv(\d)", lambda m: f"layer.{int(m[1]) - 1}.convolution"),
        (r"bn(\d)", lambda m: f"layer.{int(m[1]) - 1}.normalization"),
        (r"downsample\.0", "shortcut.convolution"),
        (r"downsample\.1", "shortcut.normalization"),
        (r"downsample", "shortcut"),
        (r"^fc", "classifier.1"),
    ]:
        name = re.sub(pattern, replacement, name)
    return name


def write_activations():
    config = ResNetConfig(
        layer_type="basic", depths=[2] * 4, hidden_sizes=[64, 128, 256, 512], num_labels=1000
    )
    model = ResNetForImageClassification(config).eval()
    weights = load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors"))
    model.load_state_dict({transformers_name(name): value for name, value in weights.items()})

    expected, outputs = {}, {}
    for name in PROBED:

        def keep(_module, _inputs, output, name=name):
            outputs[name] = output
            values = output.detach().flatten()
            expected[name] = values[torch.arange(SAMPLES) * 7919 % len(values)]

        model.get_submodule(transformers_name(name)).register_forward_hook(keep)

    ramp = torch.arange(3 * 96 * 128, dtype=torch.float64)
    logits = model((ramp.square() / 9973).sin().float().view(1, 3, 96, 128)).logits
    expected["label"] = logits.argmax()
    for name in ["layer3", "layer4"]:
        (gradient,) = torch.autograd.grad(logits.max(), outputs[name], retain_graph=True)
        heat = (gradient.mean((2, 3), keepdim=True) * outputs[name]).sum(1).relu()[0].detach()
        expected[f"grad_cam.{name}"] = heat / heat.max()
    save_file(expected, FOLDER / "activations.safetensors")


def write_pictures():
    rows, columns = np.mgrid[:3, :5]
    colours = np.stack([rows * 100, columns * 60, 250 - rows * columns * 25], -1).astype(np.uint8)
    picture = Image.fromarray(colours)
    picture.save(FOLDER / "rgb.png")
    picture.quantize(8).save(FOLDER / "palette.png")
    Image.fromarray((columns * 60 * 257).astype(np.uint16)).save(FOLDER / "grey16.png")
    clear = picture.convert("RGBA")
    clear.putpixel((1, 1), (0, 0, 0, 0))
    clear.save(FOLDER / "alpha.png")
    picture.convert("L").save(FOLDER / "grey.jpg", progressive=True)
    picture.convert("CMYK").save(FOLDER / "cmyk.jpg", optimize=True)
    for orientation in [2, 3, 5, 6, 8]:
        exif = Image.Exif()
        exif.endian = "<" if orientation % 2 else ">"
        exif[0x0112] = orientation
        picture.save(FOLDER / f"turned{orientation}.jpg", exif=exif, optimize=True, subsampling=0)

    pixels = {}
    for path in sorted([*FOLDER.glob("*.png"), *FOLDER.glob("*.jpg")]):
        opened = ImageOps.exif_transpose(Image.open(path))
        if opened.mode == "I;16":
            opened = Image.fromarray((np.array(opened) >> 8).astype(np.uint8))
        white = Image.new("RGBA", opened.size, "white")
        rgb = np.array(Image.alpha_composite(white, opened.convert("RGBA")))[..., :3]
        pixels[path.name] = {"shape": rgb.shape, "values": rgb.flatten().tolist()}
    (FOLDER / "pixels.json").write_text(json.dumps(pixels) + "\n", encoding="utf-8")


if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    write_activations()
    write_pictures()
