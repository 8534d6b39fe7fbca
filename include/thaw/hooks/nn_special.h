// The members of thaw::nn that take more than one line. Include thaw/hooks/nn.h to get them.
#pragma once

#include <torch/nn/modules/adaptive.h>
#include <torch/nn/modules/container/sequential.h>
#include <torch/nn/modules/embedding.h>
#include <torch/nn/modules/transformercoder.h>
#include <torch/nn/modules/transformerlayer.h>

#include <thaw/hooks/hookable.h>

namespace thaw {

template <>
struct HookFields<torch::nn::ASMoutput> {
  static auto of(torch::nn::ASMoutput& result) { return std::tie(result.output); }
};

namespace detail {

class THAW_API HookPointImpl : public torch::nn::Cloneable<HookPointImpl> {
 public:
  at::Tensor forward(at::Tensor tensor) { return tensor; }
  void reset() override {}
  void pretty_print(std::ostream& stream) const override { stream << "thaw::nn::HookPoint"; }
  /// So that adding one does not change what torch::save writes and torch::load expects.
  bool is_serializable() const override { return false; }
};

template <class Self, class Stock>
class EmbeddingHolder : public torch::nn::ModuleHolder<Hookable<typename Stock::ContainedType>> {
 public:
  using Impl = Hookable<typename Stock::ContainedType>;
  using torch::nn::ModuleHolder<Impl>::ModuleHolder;

  using Options = std::conditional_t<std::is_same_v<Stock, torch::nn::Embedding>,
                                     torch::nn::EmbeddingFromPretrainedOptions,
                                     torch::nn::EmbeddingBagFromPretrainedOptions>;
  static Self from_pretrained(const at::Tensor& embeddings, const Options& options = {}) {
    return std::make_shared<Impl>(std::move(*Stock::from_pretrained(embeddings, options)));
  }
};

/// A stack of transformer layers is given its prototype as a stock holder.
template <class Stock>
class LayerHolder : public torch::nn::ModuleHolder<Hookable<typename Stock::ContainedType>> {
 public:
  using Impl = Hookable<typename Stock::ContainedType>;
  using torch::nn::ModuleHolder<Impl>::ModuleHolder;

  operator Stock() const { return std::shared_ptr<typename Stock::ContainedType>(this->ptr()); }
};

// libtorch's stacks call their layers through the stock class. These make the layers hookable and
// call them so.

class THAW_API EncoderStack : public torch::nn::TransformerEncoderImpl {
 public:
  EncoderStack(torch::nn::TransformerEncoderLayer layer, int64_t count)
      : EncoderStack(torch::nn::TransformerEncoderOptions(std::move(layer), count)) {}
  explicit EncoderStack(torch::nn::TransformerEncoderOptions options)
      : EncoderStack(TransformerEncoderImpl(std::move(options))) {}
  explicit EncoderStack(TransformerEncoderImpl&& stock);

  at::Tensor forward(const at::Tensor& src, const at::Tensor& src_mask = {},
                     const at::Tensor& src_key_padding_mask = {});
  std::shared_ptr<Module> clone(const std::optional<at::Device>& device = {}) const override;
};

class THAW_API DecoderStack : public torch::nn::TransformerDecoderImpl {
 public:
  DecoderStack(torch::nn::TransformerDecoderLayer layer, int64_t count)
      : DecoderStack(torch::nn::TransformerDecoderOptions(std::move(layer), count)) {}
  explicit DecoderStack(torch::nn::TransformerDecoderOptions options)
      : DecoderStack(TransformerDecoderImpl(std::move(options))) {}
  explicit DecoderStack(TransformerDecoderImpl&& stock);

  at::Tensor forward(const at::Tensor& tgt, const at::Tensor& memory,
                     const at::Tensor& tgt_mask = {}, const at::Tensor& memory_mask = {},
                     const at::Tensor& tgt_key_padding_mask = {},
                     const at::Tensor& memory_key_padding_mask = {});
  std::shared_ptr<Module> clone(const std::optional<at::Device>& device = {}) const override;
};

}  // namespace detail

namespace nn {

/// Marks a tensor in the middle of a forward, so that hooks and probes can name it:
///
///     nn::HookPoint scores = register_module("scores", nn::HookPoint());
///     ...
///     auto weights = scores(q.matmul(k.mT())).softmax(-1);
using HookPointImpl = Hookable<detail::HookPointImpl>;
THAW_HOLDER(HookPoint, HookPointImpl);

class SequentialImpl : public detail::WithHooks<SequentialImpl, torch::nn::SequentialImpl> {
 public:
  using WithHooks::WithHooks;

  template <class Result = at::Tensor, class... Inputs>
  Result forward(Inputs&&... inputs) {
    const auto bare = [this](std::decay_t<Inputs>&&... given) {
      return torch::nn::SequentialImpl::forward<Result>(std::move(given)...);
    };
    return thaw_call<Result, std::decay_t<Inputs>...>(
        bare, std::decay_t<Inputs>(std::forward<Inputs>(inputs))...);
  }
};

class Sequential : public torch::nn::ModuleHolder<SequentialImpl> {
 public:
  using Impl = SequentialImpl;
  using ModuleHolder::ModuleHolder;
  Sequential() = default;
  Sequential(std::initializer_list<torch::nn::NamedAnyModule> modules)
      : ModuleHolder(std::make_shared<Impl>(torch::nn::SequentialImpl(modules))) {}
};

using EmbeddingImpl = Hookable<torch::nn::EmbeddingImpl>;
class Embedding : public detail::EmbeddingHolder<Embedding, torch::nn::Embedding> {
  using EmbeddingHolder::EmbeddingHolder;
};

using EmbeddingBagImpl = Hookable<torch::nn::EmbeddingBagImpl>;
class EmbeddingBag : public detail::EmbeddingHolder<EmbeddingBag, torch::nn::EmbeddingBag> {
  using EmbeddingHolder::EmbeddingHolder;
};

using TransformerEncoderLayer = detail::LayerHolder<torch::nn::TransformerEncoderLayer>;
using TransformerEncoderLayerImpl = Hookable<torch::nn::TransformerEncoderLayerImpl>;
using TransformerDecoderLayer = detail::LayerHolder<torch::nn::TransformerDecoderLayer>;
using TransformerDecoderLayerImpl = Hookable<torch::nn::TransformerDecoderLayerImpl>;

using TransformerEncoderImpl = Hookable<detail::EncoderStack>;
THAW_HOLDER(TransformerEncoder, TransformerEncoderImpl);
using TransformerDecoderImpl = Hookable<detail::DecoderStack>;
THAW_HOLDER(TransformerDecoder, TransformerDecoderImpl);

}  // namespace nn
}  // namespace thaw
