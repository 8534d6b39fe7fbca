// ResNet-18 (He et al., 2015) in plain torch::nn, with the parameter names of timm and torchvision.
// Nothing here knows of thaw.
#pragma once

#include <cstdint>

#include <torch/nn.h>

namespace resnet {

namespace nn = torch::nn;

inline nn::Conv2d convolution(int64_t in, int64_t out, int64_t size, int64_t stride) {
  return nn::Conv2d(nn::Conv2dOptions(in, out, size).stride(stride).padding(size / 2).bias(false));
}

struct BlockImpl : nn::Module {
  BlockImpl(int64_t in, int64_t out, int64_t stride)
      : conv1(register_module("conv1", convolution(in, out, 3, stride))),
        bn1(register_module("bn1", nn::BatchNorm2d(out))),
        conv2(register_module("conv2", convolution(out, out, 3, 1))),
        bn2(register_module("bn2", nn::BatchNorm2d(out))) {
    if (stride != 1) {
      downsample = register_module(
          "downsample", nn::Sequential(convolution(in, out, 1, stride), nn::BatchNorm2d(out)));
    }
  }

  torch::Tensor forward(const torch::Tensor& x) {
    torch::Tensor y = bn2(conv2(bn1(conv1(x)).relu_()));
    y += downsample ? downsample->forward(x) : x;
    return y.relu_();
  }

  nn::Conv2d conv1;
  nn::BatchNorm2d bn1;
  nn::Conv2d conv2;
  nn::BatchNorm2d bn2;
  nn::Sequential downsample{nullptr};
};
TORCH_MODULE(Block);

inline nn::Sequential stage(int64_t in, int64_t out, int64_t stride) {
  return nn::Sequential(Block(in, out, stride), Block(out, out, 1));
}

struct ResNet18 : nn::Module {
  explicit ResNet18(int64_t classes = 1000) : fc(register_module("fc", nn::Linear(512, classes))) {}

  /// [batch, 3, height, width], normalised, to [batch, classes].
  torch::Tensor forward(const torch::Tensor& images) {
    torch::Tensor x = torch::max_pool2d(bn1(conv1(images)).relu_(), 3, 2, 1);
    x = layer4->forward(layer3->forward(layer2->forward(layer1->forward(x))));
    return fc(x.mean({2, 3}));
  }

  nn::Conv2d conv1 = register_module("conv1", convolution(3, 64, 7, 2));
  nn::BatchNorm2d bn1 = register_module("bn1", nn::BatchNorm2d(64));
  nn::Sequential layer1 = register_module("layer1", stage(64, 64, 1));
  nn::Sequential layer2 = register_module("layer2", stage(64, 128, 2));
  nn::Sequential layer3 = register_module("layer3", stage(128, 256, 2));
  nn::Sequential layer4 = register_module("layer4", stage(256, 512, 2));
  nn::Linear fc;
};

/// RGB from 0 to 1, or grey, scaled by ImageNet's statistics as the pretrained weights expect.
inline torch::Tensor normalise(const torch::Tensor& images) {
  const auto channels = [&](at::ArrayRef<float> values) {
    return torch::tensor(values, images.options()).view({3, 1, 1});
  };
  return (images - channels({0.485F, 0.456F, 0.406F})) / channels({0.229F, 0.224F, 0.225F});
}

}  // namespace resnet
