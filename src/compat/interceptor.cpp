#include "compat/interceptor.h"

#include <optional>
#include <thread>
#include <utility>

#include <ATen/core/dispatch/Dispatcher.h>
#include <torch/library.h>

#include "compat/interceptor_chain.h"
#include "compat/private_member.h"
#include "core/adapter.h"
#include "core/messages.h"

namespace thaw::detail {

THAW_PRIVATE_MEMBER(TensorKeys, &c10::TensorImpl::key_set_);

namespace {

/// Module::to gives each parameter the keys of its converted copy.
void keep_intercepted(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                      torch::jit::Stack* stack) {
  const size_t count = handle.schema().arguments().size();
  const bool was = is_adapted(torch::jit::peek(*stack, 0, count).toTensor());
  handle.redispatchBoxed(keys & keys_below, stack);
  if (was) set_intercepted(stack->back().toTensor(), true);
}

class BoxedKernel final : public c10::OperatorKernel {
 public:
  explicit BoxedKernel(Operator op) : op_(op) {}

  void operator()(const c10::OperatorHandle& handle, c10::DispatchKeySet keys,
                  torch::jit::Stack* stack) const {
    const size_t count = handle.schema().arguments().size();
    const ArgumentsRef given = torch::jit::last(*stack, count);
    const size_t place = find_stage(0, [&](const auto& stage) { return stage.wants(op_, given); });
    if (place == stage_count) {
      // A layer's insides are the same whether or not it is hooked. These two are no layers.
      std::optional<NoInterceptionScope> inside;
      if (op_ != Operator::attention && op_ != Operator::cross_entropy) inside.emplace();
      return handle.redispatchBoxed(keys & keys_below, stack);
    }
    const auto libtorch = [handle](Arguments arguments) {
      handle.callBoxed(arguments);
      Results results;
      for (auto& result : arguments) results.push_back(std::move(result).toTensor());
      return results;
    };
    for (auto& result : run_stage(place, op_, torch::jit::pop(*stack, count), libtorch)) {
      stack->emplace_back(std::move(result));
    }
  }

 private:
  Operator op_;
};

void register_kernels(std::string_view caller) {
  const auto sample = c10::Dispatcher::singleton().findSchemaOrThrow("aten::addmm", "");
  if (c10::Dispatcher::singleton().hasBackendFallbackForDispatchKey(interceptor_key) ||
      sample.hasKernelForDispatchKey(interceptor_key)) {
    fail(caller, "another library of this process uses libtorch's dispatch key ", interceptor_key,
         ", which thaw needs in order to reach stock layers.");
  }
  const auto library = [](const char* name) {
    return new torch::Library(torch::Library::IMPL, name, interceptor_key, __FILE__, __LINE__);
  };
  static auto* const others = library("_");
  static auto* const aten = library("aten");
  others->fallback(torch::CppFunction::makeFallthrough());
  register_products(*aten);
  aten->impl("_to_copy", torch::CppFunction::makeFromBoxedFunction<keep_intercepted>());

  const auto add = [](Operator op, std::initializer_list<const char*> names) {
    for (const char* name : names) {
      aten->impl(name, torch::CppFunction::makeFromBoxedFunctor(std::make_unique<BoxedKernel>(op)));
    }
  };
  add(Operator::bilinear, {"bilinear"});
  add(Operator::convolution,
      {"conv1d", "conv2d", "conv3d", "conv1d.padding", "conv2d.padding", "conv3d.padding"});
  add(Operator::transposed_convolution,
      {"conv_transpose1d", "conv_transpose2d.input", "conv_transpose3d.input"});
  add(Operator::embedding, {"embedding"});
  add(Operator::embedding_bag, {"embedding_bag", "embedding_bag.padding_idx"});
  add(Operator::batch_norm, {"batch_norm"});
  add(Operator::instance_norm, {"instance_norm"});
  add(Operator::layer_norm, {"layer_norm"});
  add(Operator::group_norm, {"group_norm"});
  add(Operator::prelu, {"prelu"});
  add(Operator::recurrent, {"lstm.input", "gru.input", "rnn_tanh.input", "rnn_relu.input"});
  add(Operator::packed_recurrent, {"lstm.data", "gru.data", "rnn_tanh.data", "rnn_relu.data"});
  add(Operator::recurrent_cell, {"lstm_cell", "gru_cell", "rnn_tanh_cell", "rnn_relu_cell"});
  add(Operator::dropout, {"dropout"});
  add(Operator::gelu, {"gelu"});
  add(Operator::softmax, {"softmax.int"});
  add(Operator::log_softmax, {"log_softmax.int"});
  add(Operator::cross_entropy, {"cross_entropy_loss"});
  add(Operator::attention, {"scaled_dot_product_attention"});
  add(Operator::max_pool, {"max_pool2d"});
}

/// The users on a thread share one of these. Where the last lets go on another thread, or inside a
/// guard that restores the keys, the key stays on until the next does, which changes no result.
std::shared_ptr<void> turn_on() {
  thread_local std::weak_ptr<void> shared;
  thread_local bool has_own_key = false;  // And not one that libtorch has passed on to a worker.
  has_own_key = has_own_key || !c10::impl::tls_is_dispatch_key_included(interceptor_key);
  c10::impl::tls_set_dispatch_key_included(interceptor_key, true);
  if (auto known = shared.lock()) return known;
  const std::shared_ptr<void> token(
      &shared, [was_on = !has_own_key, thread = std::this_thread::get_id()](void* /*nothing*/) {
        if (thread != std::this_thread::get_id()) return;
        c10::impl::tls_set_dispatch_key_included(interceptor_key, was_on);
      });
  shared = token;
  return token;
}

}  // namespace

Results run_stage(size_t place, Operator op, Arguments arguments, const RestOfChain& libtorch) {
  if (place == stage_count) {
    const NoInterceptionScope inside;
    return libtorch(std::move(arguments));
  }
  return installed_stages[place].load()->run(op, std::move(arguments), [=](Arguments given) {
    return run_chain(place + 1, op, std::move(given), libtorch);
  });
}

Results run_chain(size_t from, Operator op, Arguments arguments, const RestOfChain& libtorch) {
  const size_t place = find_stage(from, [&](const InterceptorStage& stage) {
    if (op != Operator::linear) return stage.wants(op, arguments);
    const at::Tensor& weight = arguments[1].toTensor();
    return stage.wants_product(arguments[0].toTensor(), weight, weight.size(0)) !=
           InterceptorStage::Product::unwanted;
  });
  return run_stage(place, op, std::move(arguments), libtorch);
}

std::shared_ptr<void> intercept(std::string_view caller, InterceptorStage::Place place,
                                const InterceptorStage& stage) {
  [[maybe_unused]] static const bool is_registered = (register_kernels(caller), true);
  installed_stages.at(static_cast<size_t>(place)) = &stage;
  return turn_on();
}

void set_intercepted(const at::Tensor& tensor, bool on) {
  c10::DispatchKeySet& keys = tensor.unsafeGetTensorImpl()->*member_pointer(TensorKeys{});
  if (keys.has(interceptor_key) == on) return;
  keys = on ? keys.add(interceptor_key) : keys.remove(interceptor_key);
}

Chain Chain::capture() {
  return {c10::impl::tls_is_dispatch_key_included(interceptor_key), thread_is_fast};
}

ChainScope::ChainScope(Chain chain)
    : on_(chain.is_on ? turn_on() : nullptr),
      was_fast_(std::exchange(thread_is_fast, chain.is_fast)) {}

ChainScope::~ChainScope() { thread_is_fast = was_fast_; }

}  // namespace thaw::detail
