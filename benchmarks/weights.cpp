// Loading a weights file into a model. weights.py drives it.
#include <unistd.h>

#include <thaw/formats/read.h>
#include <thaw/weights/load.h>

#include "support/worker.h"

namespace {

using thaw::bench::Json;

/// Gives `parent` a parameter at a dotted path, and the modules on the way to it.
void add_parameter(torch::nn::Module& parent, const std::string& path, const at::Tensor& value) {
  const size_t dot = path.find('.');
  if (dot == std::string::npos) {
    parent.register_parameter(path, value, value.is_floating_point());
    return;
  }
  const std::string child = path.substr(0, dot);
  if (!parent.named_children().contains(child)) {
    parent.register_module(child, std::make_shared<torch::nn::Module>());
  }
  add_parameter(*parent.named_children()[child], path.substr(dot + 1), value);
}

}  // namespace

int main() {
  torch::nn::Module model;
  const auto path_in = [](const Json& arguments) {
    return arguments.at("path").get<std::string>();
  };
  const auto build = [&](const Json& arguments) -> Json {
    for (const auto& [name, tensor] : thaw::read_state_dict(path_in(arguments), {.map = true})) {
      add_parameter(model, name, tensor.new_zeros(tensor.sizes()));
    }
    return {};
  };
  const auto load = [&](const Json& arguments) -> Json {
    thaw::load_weights(model, path_in(arguments));
    return {};
  };
  const auto sums = [&](const Json&) -> Json {
    Json result;
    for (const auto& [name, tensor] : thaw::state_dict(model)) {
      result[name] = tensor.view({-1}).view(at::kInt).sum(at::kInt).item<int32_t>();
    }
    return result;
  };
  thaw::bench::serve(
      {{"build", build}, {"load", load}, {"sums", sums}, {"pid", [](const Json&) -> Json {
                                                            return getpid();
                                                          }}});
}
