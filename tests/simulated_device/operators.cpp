// Every operator, by the CPU's kernel on the same memory.
#include <ATen/ATen.h>
#include <ATen/SDPBackend.h>
#include <ATen/autocast_mode.h>
#include <c10/core/CPUAllocator.h>
#include <torch/library.h>

#include "generator.h"
#include "simulated_device.h"

namespace thaw::testing::simulated {
namespace {

constexpr auto kind = c10::DeviceType::PrivateUse1;

at::Tensor over(const c10::Storage& storage, c10::DispatchKey key, const at::Tensor& like) {
  const c10::InferenceMode alike(like.is_inference());
  auto tensor = at::detail::make_tensor<c10::TensorImpl>(c10::Storage(storage),
                                                         c10::DispatchKeySet(key), like.dtype());
  tensor.unsafeGetTensorImpl()->set_sizes_and_strides(like.sizes(), like.strides(),
                                                      like.storage_offset());
  tensor._set_conj(like.is_conj());
  tensor._set_neg(like.is_neg());
  return tensor;
}

/// The operands of one call, as the CPU's kernel is to see them.
class Call {
 public:
  at::Tensor to_host(const at::Tensor& tensor) {
    if (!tensor.defined() || tensor.is_cpu()) return tensor;
    meet(tensor.device());
    at::Tensor twin = over(to_host(tensor.storage()), c10::DispatchKey::CPU, tensor);
    return tensors_.emplace_back(tensor, std::move(twin)).second;
  }

  c10::IValue to_host(const c10::IValue& value, const c10::Argument& argument) {
    if (value.isDevice()) {
      meet(value.toDevice());
      return c10::Device(c10::kCPU);
    }
    if (value.isStorage()) return to_host(value.toStorage());
    const bool is_written = argument.alias_info() != nullptr && argument.alias_info()->isWrite();
    return with_tensors(value, [&](const at::Tensor& tensor) {
      if (tensor.defined() && tensor.is_cpu() && argument.name() == "indices") {
        note_wait("indices on the host");
      } else if (tensor.defined() && tensor.is_cpu()) {
        TORCH_CHECK(tensor.dim() == 0 && !is_written, "Expected all tensors to be on the same ",
                    "device, but ", argument.name(), " is on the CPU");
      } else if (tensor.defined() && argument.name() == "indices" && tensor.dtype() == at::kBool) {
        note_wait("a mask as an index");
      }
      return to_host(tensor);
    });
  }

  at::Generator generator_for(const c10::IValue& given) const {
    const at::Generator own = given.isGenerator() && given.toGenerator().defined()
                                  ? given.toGenerator()
                                  : at::globalContext().defaultGenerator(device());
    TORCH_CHECK(own.device().type() == kind, "Expected a generator of the device");
    return own.get<Generator>()->inner;
  }

  /// Gives the operands the shapes and the memory that the kernel has left their twins with.
  void follow_changes() {
    for (const auto& [tensor, twin] : tensors_) {
      const c10::Storage storage = to_device(twin.storage());
      auto* const impl = tensor.unsafeGetTensorImpl();
      if (!storage.is_alias_of(tensor.storage())) impl->set_storage_keep_dtype(storage);
      if (twin.sizes() != tensor.sizes() || twin.strides() != tensor.strides() ||
          twin.storage_offset() != tensor.storage_offset()) {
        impl->set_sizes_and_strides(twin.sizes(), twin.strides(), twin.storage_offset());
      }
    }
  }

  c10::IValue to_device(const c10::IValue& result) {
    return with_tensors(result, [&](const at::Tensor& made) {
      for (const auto& [tensor, twin] : tensors_) {
        if (made.is_same(twin)) return tensor;
      }
      return made.defined() ? over(to_device(made.storage()), c10::DispatchKey::PrivateUse1, made)
                            : made;
    });
  }

 private:
  template <class Change>
  static c10::IValue with_tensors(const c10::IValue& value, const Change& change) {
    if (value.isTensor()) return change(value.toTensor());
    if (!value.isList()) return value;
    c10::List<c10::IValue> list = value.toList().copy();
    for (size_t i = 0; i < list.size(); ++i) list.set(i, with_tensors(list.get(i), change));
    return list;
  }

  c10::Device device() const {
    return device_.value_or(c10::impl::getDeviceGuardImpl(kind)->getDevice());
  }

  void meet(c10::Device other) {
    if (!other.has_index()) return;
    TORCH_CHECK(device_.value_or(other) == other, "Expected all tensors to be on the same device");
    device_ = other;
  }

  c10::Storage to_host(const c10::Storage& storage) {
    for (const auto& [own, twin] : storages_) {
      if (own.is_alias_of(storage)) return twin;
    }
    const c10::Storage twin(c10::Storage::use_byte_size_t(), storage.nbytes(),
                            c10::DataPtr(storage.mutable_data(), c10::kCPU), c10::GetCPUAllocator(),
                            /*resizable=*/true);
    return storages_.emplace_back(storage, twin).second;
  }

  c10::Storage to_device(const c10::Storage& host) {
    const auto its_memory = [&] {
      const auto release = [](void* owner) { delete static_cast<c10::Storage*>(owner); };
      return c10::DataPtr(host.mutable_data(), new c10::Storage(host), release, device());
    };
    for (const auto& [own, twin] : storages_) {
      if (!twin.is_alias_of(host)) continue;
      if (own.data() != twin.data()) {
        own.set_data_ptr_noswap(its_memory());
        own.set_nbytes(twin.nbytes());
      }
      return own;
    }
    const c10::Storage made(c10::Storage::use_byte_size_t(), host.nbytes(), its_memory(),
                            c10::GetCPUAllocator(), /*resizable=*/true);
    return storages_.emplace_back(made, host).first;
  }

  std::optional<c10::Device> device_;
  std::vector<std::pair<at::Tensor, at::Tensor>> tensors_;
  std::vector<std::pair<c10::Storage, c10::Storage>> storages_;
};

void run_on_host(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  // An index waits only if it is a mask.
  if ((op.hasTag(at::Tag::dynamic_output_shape) && schema.name() != "aten::index") ||
      op.hasTag(at::Tag::data_dependent_output)) {
    note_wait(schema.name());
  }
  Call call;
  const size_t first = stack->size() - schema.arguments().size();
  for (size_t i = first; i < stack->size(); ++i) {
    (*stack)[i] = call.to_host((*stack)[i], schema.arguments()[i - first]);
  }
  if (const auto index = schema.argumentIndexWithName("generator")) {
    (*stack)[first + *index] = call.generator_for((*stack)[first + *index]);
  }
  op.redispatchBoxed(c10::DispatchKeySet(c10::DispatchKey::CPU), stack);
  call.follow_changes();
  for (size_t i = first; i < stack->size(); ++i) (*stack)[i] = call.to_device((*stack)[i]);
}

at::Tensor copy_from(const at::Tensor& source, const at::Tensor& target, bool non_blocking) {
  const auto is_plain = [](const at::Tensor& x) { return !is_pinned(x.storage().data()); };
  if (target.is_cpu()) {
    note_wait(is_plain(target) ? "a copy to the host" : "a copy to pinned memory");
  } else if (source.is_cpu() && source.numel() > 0 && (!non_blocking || is_plain(source))) {
    note_wait("a copy from the host");
  }
  Call().to_host(target).copy_(Call().to_host(source));
  return target;
}

/// The CPU's would draw from the CPU's generator.
std::tuple<at::Tensor, at::Tensor> dropout(const at::Tensor& x, double p, std::optional<bool>) {
  const at::Tensor kept = at::empty_like(x, at::kBool).bernoulli_(1 - p);
  return {x * kept / (1 - p), kept};
}

/// As on a recent GPU.
int64_t choose_attention(const at::Tensor& query, const at::Tensor&, const at::Tensor&,
                         const std::optional<at::Tensor>&, double, bool, std::optional<double>,
                         bool) {
  return static_cast<int64_t>(query.element_size() == 2   ? at::SDPBackend::flash_attention
                              : query.element_size() == 4 ? at::SDPBackend::efficient_attention
                                                          : at::SDPBackend::math);
}

/// Both of CUDA's kernels for packed rows, with the demands that they make, row by row.
void attend_to_packed_rows(const c10::OperatorHandle& op, torch::jit::Stack* stack) {
  const c10::FunctionSchema& schema = op.schema();
  const auto given = torch::jit::pop(*stack, schema.arguments().size());
  const bool is_flash = schema.name() == "aten::_flash_attention_forward";
  const auto argument = [&](const char* flash, const char* efficient) {
    return given[schema.argumentIndexWithName(is_flash ? flash : efficient).value()];
  };
  const at::Tensor starts = argument("cum_seq_q", "cu_seqlens_q").toTensor();
  TORCH_CHECK(starts.dtype() == at::kInt && starts.device() == given[0].toTensor().device());
  const at::Tensor ends = Call().to_host(starts);
  const c10::IValue causal = argument("is_causal", "custom_mask_type");

  std::vector<at::Tensor> rows;
  for (int64_t row = 1; row < ends.numel(); ++row) {
    const auto begin = ends[row - 1].item<int64_t>(), end = ends[row].item<int64_t>();
    TORCH_CHECK(begin < end && end - begin <= argument("max_q", "max_seqlen_q").toInt());
    const auto own = [&](size_t index) {
      const at::Tensor& x = given[index].toTensor();
      TORCH_CHECK(x.dim() == (is_flash ? 3 : 4) && x.stride(-1) == 1 && x.size(-1) % 8 == 0);
      TORCH_CHECK(x.dtype() == given[0].toTensor().dtype() && (!is_flash || x.element_size() == 2));
      return (is_flash ? x : x.squeeze(0)).slice(0, begin, end).transpose(0, 1);
    };
    const auto result = at::_scaled_dot_product_attention_math(
        own(0), own(1), own(2), {}, argument("dropout_p", "dropout_p").toDouble(),
        is_flash ? causal.toBool() : causal.toInt() == 1, {},
        argument("scale", "scale").toOptional<double>());
    rows.push_back(std::get<0>(result).transpose(0, 1));
  }
  stack->emplace_back(is_flash ? at::cat(rows) : at::cat(rows).unsqueeze(0));
  for (size_t i = 1; i < schema.returns().size(); ++i) {
    const bool is_tensor = schema.returns()[i].type()->kind() == c10::TypeKind::TensorType;
    stack->push_back(is_tensor ? c10::IValue(at::Tensor()) : c10::IValue(0));
  }
}

void register_packed_attention(torch::Library& library) {
  for (const char* name : {"_flash_attention_forward", "_efficient_attention_forward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&attend_to_packed_rows>());
  }
}

TORCH_LIBRARY_IMPL(_, PrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
}

TORCH_LIBRARY_IMPL(aten, PrivateUse1, library) {
  // Their forms for any device would stand before the fallback.
  for (const char* name : {"convolution", "convolution_backward", "mse_loss", "native_layer_norm",
                           "native_group_norm", "native_group_norm_backward"}) {
    library.impl(name, torch::CppFunction::makeFromBoxedFunction<&run_on_host>());
  }
  library.impl("_copy_from", copy_from);
  library.impl("native_dropout", dropout);
  library.impl("_fused_sdp_choice", choose_attention);
  library.impl("_has_compatible_shallow_copy_type",
               [](const at::Tensor&, const at::Tensor&) { return true; });
  register_packed_attention(library);
}

TORCH_LIBRARY_IMPL(aten, AutogradPrivateUse1, library) { register_packed_attention(library); }

TORCH_LIBRARY_IMPL(_, AutocastPrivateUse1, library) {
  library.fallback(torch::CppFunction::makeFallthrough());
}

// The macros know the library as `m`.
TORCH_LIBRARY_IMPL(aten, AutocastPrivateUse1, m) {
  KERNEL_PRIVATEUSEONE(linear, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(addmm, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(matmul, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(scaled_dot_product_attention, lower_precision_fp)
  KERNEL_PRIVATEUSEONE(layer_norm, fp32)
}

}  // namespace
}  // namespace thaw::testing::simulated
