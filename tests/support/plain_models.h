// Models in plain libtorch, in the ways that people write them. None knows of thaw.
#pragma once

#include <cmath>
#include <tuple>

#include <torch/nn.h>

namespace plain {

namespace nn = torch::nn;
using torch::Tensor;

/// Attention by hand. It returns a tuple, and has default arguments.
struct AttentionImpl : nn::Module {
  AttentionImpl(int64_t width, int64_t heads, double dropout)
      : heads(heads), qkv(width, 3 * width), project(width, width), drop(dropout) {
    register_module("qkv", qkv);
    register_module("project", project);
    register_module("drop", drop);
  }

  std::tuple<Tensor, Tensor> forward(const Tensor& x, const Tensor& allowed = {}, double gain = 1) {
    const int64_t batch = x.size(0), length = x.size(1);
    const auto parts = qkv(x).view({batch, length, 3, heads, -1}).permute({2, 0, 3, 1, 4});
    const auto split = parts.unbind();
    auto scores = split[0].matmul(split[1].transpose(-2, -1)) * (gain / std::sqrt(parts.size(-1)));
    if (allowed.defined()) scores = scores.masked_fill(allowed == 0, -INFINITY);
    const auto weights = drop(scores.softmax(-1));
    const auto mixed = weights.matmul(split[2]).transpose(1, 2).contiguous().view(x.sizes());
    return {drop(project(mixed)), weights};
  }

  int64_t heads;
  nn::Linear qkv, project;
  nn::Dropout drop;
};
TORCH_MODULE(Attention);

struct BlockImpl : nn::Module {
  BlockImpl(int64_t width, int64_t heads, double dropout)
      : norm1(register_module("norm1", nn::LayerNorm(nn::LayerNormOptions({width})))),
        norm2(register_module("norm2", nn::LayerNorm(nn::LayerNormOptions({width})))),
        attention(register_module("attention", Attention(width, heads, dropout))),
        mlp(register_module("mlp",
                            nn::Sequential(nn::Linear(width, 4 * width), nn::GELU(),
                                           nn::Linear(4 * width, width), nn::Dropout(dropout)))) {}

  Tensor forward(Tensor x, const Tensor& allowed = {}) {
    x = x + std::get<0>(allowed.defined() ? attention(norm1(x), allowed) : attention(norm1(x)));
    return x + mlp->forward(norm2(x));
  }

  nn::LayerNorm norm1, norm2;
  Attention attention;
  nn::Sequential mlp;
};
TORCH_MODULE(Block);

/// Its head is tied to its table, and its blocks are called out of a ModuleList.
struct GptImpl : nn::Module {
  GptImpl(int64_t words, int64_t width, int64_t heads, int64_t layers, double dropout) {
    table = register_module("table", nn::Embedding(words, width));
    positions = register_parameter("positions", torch::randn({512, width}) * 0.02);
    for (int64_t i = 0; i < layers; ++i) blocks->push_back(Block(width, heads, dropout));
    register_module("blocks", blocks);
    norm = register_module("norm", nn::LayerNorm(nn::LayerNormOptions({width})));
    head = register_module("head", nn::Linear(nn::LinearOptions(width, words).bias(false)));
    nn::init::normal_(table->weight, 0, 0.02);
    head->weight = table->weight;
  }

  Tensor forward(const Tensor& ids) {
    const int64_t length = ids.size(1);
    const auto allowed = torch::ones({length, length}).tril();
    auto x = table(ids) + positions.narrow(0, 0, length);
    for (const auto& block : *blocks) x = block->as<Block>()->forward(x, allowed);
    return head(norm(x));
  }

  nn::Embedding table{nullptr};
  Tensor positions;
  nn::ModuleList blocks;
  nn::LayerNorm norm{nullptr};
  nn::Linear head{nullptr};
};
TORCH_MODULE(Gpt);

/// For [batch, 3, 8, 8]. Its blocks are in a vector.
struct VitImpl : nn::Module {
  explicit VitImpl(int64_t width = 16, double dropout = 0) {
    patches = register_module("patches", nn::Conv2d(nn::Conv2dOptions(3, width, 2).stride(2)));
    for (int i = 0; i < 2; ++i) {
      blocks.emplace_back(register_module("block" + std::to_string(i), Block(width, 2, dropout)));
    }
    head = register_module("head", nn::Linear(width, 4));
  }

  Tensor forward(const Tensor& images) {
    auto x = patches(images).flatten(2).transpose(1, 2);
    for (auto& block : blocks) x = block(x);
    return head(x.mean(1));
  }

  nn::Conv2d patches{nullptr};
  std::vector<Block> blocks;
  nn::Linear head{nullptr};
};
TORCH_MODULE(Vit);

/// It can be cloned, and calls one convolution twice.
struct DoubleConvImpl : nn::Cloneable<DoubleConvImpl> {
  DoubleConvImpl(int64_t in, int64_t out) : in(in), out(out) { DoubleConvImpl::reset(); }

  void reset() override {
    const auto reflecting = nn::Conv2dOptions(in, out, 3).padding(1).padding_mode(torch::kReflect);
    first = register_module("first", nn::Conv2d(reflecting));
    norm = register_module("norm", nn::BatchNorm2d(out));
    again = register_module("again", nn::Conv2d(nn::Conv2dOptions(out, out, 3).padding(1)));
  }

  Tensor forward(const Tensor& x) { return again(again(norm(first(x)).relu_()).tanh()); }

  int64_t in, out;
  nn::Conv2d first{nullptr}, again{nullptr};
  nn::BatchNorm2d norm{nullptr};
};
TORCH_MODULE(DoubleConv);

struct UpImpl : nn::Module {
  Tensor forward(const Tensor& x, const Tensor& skip) {
    return conv(torch::cat({grow(x), skip}, 1));
  }

  nn::ConvTranspose2d grow =
      register_module("grow", nn::ConvTranspose2d(nn::ConvTranspose2dOptions(8, 4, 2).stride(2)));
  DoubleConv conv = register_module("conv", DoubleConv(8, 2));
};
TORCH_MODULE(Up);

struct UNetImpl : nn::Module {
  Tensor forward(const Tensor& images) {
    const auto skip = down(images);
    return up(bottom(torch::max_pool2d(skip, 2)), skip);
  }

  DoubleConv down = register_module("down", DoubleConv(3, 4));
  DoubleConv bottom = register_module("bottom", DoubleConv(4, 8));
  Up up = register_module("up", Up());
};
TORCH_MODULE(UNet);

/// A DCGAN's generator, for [batch, 5, 1, 1]. It picks its initialisation by typeid.
struct GeneratorImpl : nn::Module {
  GeneratorImpl() {
    const auto grow = [](int64_t in, int64_t out) {
      return nn::ConvTranspose2d(nn::ConvTranspose2dOptions(in, out, 4).stride(2).bias(false));
    };
    first = register_module("first", grow(5, 4));
    rest = register_module(
        "rest", nn::Sequential(nn::BatchNorm2d(4), nn::ReLU(true), grow(4, 1), nn::Tanh()));
    for (const auto& module : modules(/*include_self=*/false)) {
      const nn::Module& layer = *module;
      if (typeid(layer) != typeid(nn::ConvTranspose2dImpl)) continue;
      nn::init::normal_(module->as<nn::ConvTranspose2d>()->weight, 0, 0.02);
      ++initialised;
    }
  }

  Tensor forward(const Tensor& noise) { return rest->forward(first(noise)); }

  nn::ConvTranspose2d first{nullptr};
  nn::Sequential rest{nullptr};
  int initialised = 0;
};
TORCH_MODULE(Generator);

struct TaggerImpl : nn::Module {
  Tensor forward(const Tensor& words, const Tensor& lengths) {
    const auto packed = nn::utils::rnn::pack_padded_sequence(table(words), lengths, true, false);
    const auto states = std::get<0>(lstm->forward_with_packed_input(packed));
    return tags(std::get<0>(nn::utils::rnn::pad_packed_sequence(states, true)));
  }

  nn::Embedding table = register_module("table", nn::Embedding(20, 6));
  nn::LSTM lstm = register_module("lstm", nn::LSTM(nn::LSTMOptions(6, 5).bidirectional(true)));
  nn::Linear tags = register_module("tags", nn::Linear(10, 3));
};
TORCH_MODULE(Tagger);

/// Classifies padded ids, whose padding is 0, by libtorch's own encoder.
struct StockClassifierImpl : nn::Module {
  StockClassifierImpl(int64_t words, int64_t width, int64_t heads, int64_t layers, double dropout,
                      int64_t classes) {
    const auto layer = nn::TransformerEncoderLayerOptions(width, heads)
                           .dim_feedforward(4 * width)
                           .dropout(dropout)
                           .activation(torch::kGELU);
    table = register_module("table", nn::Embedding(words, width));
    encoder = register_module("encoder",
                              nn::TransformerEncoder(nn::TransformerEncoderOptions(layer, layers)));
    head = register_module("head", nn::Linear(width, classes));
  }

  Tensor forward(const Tensor& ids) {
    const auto states = encoder->forward(table(ids.t()), {}, ids == 0);
    const auto real = (ids != 0).t().unsqueeze(2);
    return head((states * real).sum(0) / real.sum(0));
  }

  nn::Embedding table{nullptr};
  nn::TransformerEncoder encoder{nullptr};
  nn::Linear head{nullptr};
};
TORCH_MODULE(StockClassifier);

}  // namespace plain
