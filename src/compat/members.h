// What libtorch's modules and schedulers keep private.
#pragma once

#include <map>
#include <string>
#include <typeinfo>
#include <utility>
#include <variant>
#include <vector>

#include <torch/nn/module.h>
#include <torch/optim/schedulers/lr_scheduler.h>
#include <torch/optim/schedulers/reduce_on_plateau_scheduler.h>

#include <thaw/core/api.h>

namespace thaw::detail {

/// Module::name() is not virtual, and unless a name was given it spells the most derived class.
THAW_API void name_after(torch::nn::Module& module, const std::type_info& type);
THAW_API void set_name(torch::nn::Module& module, std::string name);

/// register_parameter, but it leaves requires_grad alone, and its opposite.
void add_parameter(torch::nn::Module& module, const std::string& name, const at::Tensor& tensor);
void remove_parameter(torch::nn::Module& module, const std::string& name);

/// What a convolution's `padding_mode` adds before and after each spatial dimension.
template <class Convolution>
std::vector<std::pair<int64_t, int64_t>> padding_of(const Convolution& layer) {
  struct Protected : Convolution {
    using Convolution::_reversed_padding_repeated_twice;
  };
  const auto& reversed = layer.*&Protected::_reversed_padding_repeated_twice;
  std::vector<std::pair<int64_t, int64_t>> padding;
  for (size_t end = reversed.size(); end >= 2; end -= 2) {
    padding.emplace_back(reversed[end - 2], reversed[end - 1]);
  }
  return padding;
}

/// All that changes as a scheduler is stepped, by name.
using SchedulerFields = std::map<std::string, std::variant<unsigned*, int*, float*>>;
THAW_API SchedulerFields fields_of(torch::optim::LRScheduler& scheduler);
THAW_API SchedulerFields fields_of(torch::optim::ReduceLROnPlateauScheduler& scheduler);

}  // namespace thaw::detail
