// The route of modules whose forward is wrapped, and the twins that need more than the wrapper.
#include <thaw/hooks/nn.h>

#include "compat/members.h"
#include "core/messages.h"
#include "hooks/hook_list.h"

namespace thaw::detail {
namespace {

template <class Layer, class Stack>
void make_layers_hookable(Stack& stack) {
  name_after(stack, typeid(Stack));
  torch::nn::ModuleList layers;
  layers->train(stack.layers->is_training());
  for (const auto& layer : *stack.layers) {
    layers->push_back(std::make_shared<Hookable<Layer>>(Layer(dynamic_cast<Layer&>(*layer))));
  }
  stack.layers = stack.replace_module("layers", layers);
}

template <class Layer, class Stack, class... Others>
at::Tensor run_layers(Stack& stack, at::Tensor hidden, const Others&... others) {
  for (const auto& layer : *stack.layers) {
    auto* hookable = layer->template as<Hookable<Layer>>();
    hidden = hookable != nullptr ? hookable->forward(hidden, others...)
                                 : dynamic_cast<Layer&>(*layer).forward(hidden, others...);
  }
  return stack.norm.is_empty() ? hidden : stack.norm.forward(hidden);
}

}  // namespace

void Invocation::check_count(const char* role, size_t given, size_t places) const {
  if (given == places) return;
  fail("hook", describe_module(name), " ", role, " ", places, places == 1 ? " tensor" : " tensors",
       ", but its hooks gave ", given, ".");
}

void Invocation::refuse_skip() const {
  fail("around", "the hook skipped ", describe_module(name),
       ", whose result cannot be built from tensors alone. Call next, or make the module hookable "
       "and its result default-constructible.");
}

HookSite::HookSite(torch::nn::Module& module, const std::type_info& type)
    : list_(std::make_shared<HookList>()), active_(&list_->active()) {
  name_after(module, type);
}

HookSite::HookSite(const HookSite& /*other*/)
    : list_(std::make_shared<HookList>()), active_(&list_->active()) {}

Interest HookSite::interest() const { return list_->interest(); }

void HookSite::run(const std::shared_ptr<Invocation>& invocation) const { list_->run(invocation); }

EncoderStack::EncoderStack(TransformerEncoderImpl&& stock)
    : TransformerEncoderImpl(std::move(stock)) {
  make_layers_hookable<torch::nn::TransformerEncoderLayerImpl, TransformerEncoderImpl>(*this);
}

at::Tensor EncoderStack::forward(const at::Tensor& src, const at::Tensor& src_mask,
                                 const at::Tensor& src_key_padding_mask) {
  return run_layers<torch::nn::TransformerEncoderLayerImpl>(*this, src, src_mask,
                                                            src_key_padding_mask);
}

std::shared_ptr<torch::nn::Module> EncoderStack::clone(
    const std::optional<at::Device>& device) const {
  const auto stock = TransformerEncoderImpl::clone(device);
  return std::make_shared<EncoderStack>(std::move(*stock->as<TransformerEncoderImpl>()));
}

DecoderStack::DecoderStack(TransformerDecoderImpl&& stock)
    : TransformerDecoderImpl(std::move(stock)) {
  make_layers_hookable<torch::nn::TransformerDecoderLayerImpl, TransformerDecoderImpl>(*this);
}

at::Tensor DecoderStack::forward(const at::Tensor& tgt, const at::Tensor& memory,
                                 const at::Tensor& tgt_mask, const at::Tensor& memory_mask,
                                 const at::Tensor& tgt_key_padding_mask,
                                 const at::Tensor& memory_key_padding_mask) {
  return run_layers<torch::nn::TransformerDecoderLayerImpl>(
      *this, tgt, memory, tgt_mask, memory_mask, tgt_key_padding_mask, memory_key_padding_mask);
}

std::shared_ptr<torch::nn::Module> DecoderStack::clone(
    const std::optional<at::Device>& device) const {
  const auto stock = TransformerDecoderImpl::clone(device);
  return std::make_shared<DecoderStack>(std::move(*stock->as<TransformerDecoderImpl>()));
}

}  // namespace thaw::detail
