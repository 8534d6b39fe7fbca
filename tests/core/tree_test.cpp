#include <thaw/core/device.h>
#include <thaw/core/tree.h>

#include "support/testing.h"

namespace {

using Names = std::vector<std::string>;

struct Net : torch::nn::Module {
  torch::nn::Sequential body = register_module(
      "body",
      torch::nn::Sequential(torch::nn::Linear(2, 3), torch::nn::ReLU(), torch::nn::BatchNorm1d(3)));
  torch::nn::Linear head =
      register_module("head", torch::nn::Linear(torch::nn::LinearOptions(3, 1).bias(false)));
};

}  // namespace

TEST_CASE("a model on the stack is walked in libtorch's order") {
  const Net net;
  CHECK(thaw::named_parameters(net).names() == net.named_parameters().keys());
  CHECK(thaw::named_buffers(net).names() == net.named_buffers().keys());
  CHECK(thaw::named_modules(net).size() == 6);
  CHECK(thaw::select_parameters(net, "*, !body.2, !**.bias").names() ==
        Names{"body.0.weight", "head.weight"});
  CHECK_FAILS(thaw::select_parameters(net, "body.1"), R"("body.1" has no parameters)");
}

TEST_CASE("paths lead to modules and tensors, or say where they end") {
  const Net net;
  CHECK(thaw::get_submodule(net, "") == net);
  CHECK(thaw::get_submodule(net, "body.2").type_name() == "BatchNorm1d");
  CHECK(thaw::get_parameter(net, "head.weight").is_same(net.head->weight));
  CHECK(thaw::get_buffer(net, "body.2.running_var").numel() == 3);
  CHECK_FAILS(thaw::get_submodule(net, "body.7.x"), R"("body" has no submodule "7")");
  CHECK_FAILS(thaw::get_parameter(net, "head.bias"), R"("head" has no parameter "bias")");
  CHECK_FAILS(thaw::named_modules(torch::nn::Linear(nullptr)), "empty holder");
}

TEST_CASE("a TorchScript module is walked alike") {
  torch::jit::Module child("Child");
  child.register_parameter("weight", torch::ones({2}, torch::kFloat64), false);
  torch::jit::Module root("Root");
  root.register_module("child", child);
  root.register_buffer("count", torch::zeros({1}));
  CHECK(thaw::named_parameters(root).names() == Names{"child.weight"});
  CHECK(thaw::named_buffers(root).names() == Names{"count"});
  CHECK(thaw::get_submodule(root, "child") == child);
  CHECK(thaw::dtype_of(root) == torch::kFloat64);
}

TEST_CASE("an empty model has libtorch's default dtype and device") {
  CHECK(thaw::dtype_of(torch::nn::ReLU()) == torch::kFloat32);
  CHECK(thaw::device_of(torch::nn::ReLU()) == torch::Device("cpu"));
}

TEST_CASE("a state dict keeps its order through edits") {
  thaw::StateDict dict{{"b", torch::ones({1})}, {"a", torch::ones({2})}, {"c", torch::ones({3})}};
  dict.rename("a", "z");
  CHECK(dict.erase("b"));
  CHECK(dict.names() == Names{"z", "c"});
  CHECK(dict.at("c").numel() == 3);
  CHECK_FAILS(dict.insert("z", torch::ones({1})), "already named");
  CHECK_FAILS(dict.at("cc"), R"(Did you mean "c"?)");
}

TEST_CASE("device scopes nest, and a missing device changes nothing") {
  CHECK(thaw::parse_device("gpu:1") == torch::Device("cuda:1"));
  {
    const thaw::DeviceScope outer("meta");
    {
      const thaw::DeviceScope inner(torch::kCPU);
      CHECK(thaw::current_device().is_cpu());
    }
    CHECK_FAILS(thaw::DeviceScope("gpu:99"), "cuda:99 is not available");
    CHECK_FAILS(thaw::DeviceScope("tpu?"), "is not a device");
    CHECK(thaw::current_device().is_meta());
  }
  CHECK(thaw::current_device().is_cpu());
}

TEST_CASE("a device scope selects a GPU", "[cuda]") {
  const auto gpu = thaw::testing::cuda_device();
  const thaw::DeviceScope scope(gpu.is_cuda() ? "gpu" : "simulated");
  CHECK(thaw::current_device() == gpu);
}
