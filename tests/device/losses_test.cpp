#include <c10/util/ScopeExit.h>

#include <thaw/thaw.h>

#include "device/watching.h"
#include "softmax/chunked_loss.h"

namespace thaw::testing {
namespace {

using torch::Tensor;
using Move = std::function<Tensor(const Tensor&)>;
using Loss = std::function<Tensor(const Tensors& operands, const Tensors& given)>;

/// `loss` has x, a weight, a bias and T, which all train, and `given` wherever the case puts them.
/// It must not wait on the device, and give what it gives on the CPU.
void check_as_on_the_cpu(const Tensors& given, const Loss& loss) {
  const auto [where, move] = GENERATE(table<std::string, Move>({
      {"on the host", [](const Tensor& x) { return x; }},
      {"sent", [](const Tensor& x) { return to_device(x, device); }},
      {"only on the device", [](const Tensor& x) { return x.to(device); }},
  }));
  const int64_t before = std::exchange(detail::chunk_bytes(), GENERATE(1 << 20, 600));
  const auto restore = c10::make_scope_exit([&] { detail::chunk_bytes() = before; });
  CAPTURE(where, detail::chunk_bytes());
  torch::manual_seed(0);
  Tensors here{torch::randn({2, 5, 4}), torch::randn({7, 4}), torch::randn({7}),
               torch::full({}, 0.7)};
  Tensors there, moved;
  for (Tensor& x : here) {
    there.push_back(x.to(device).requires_grad_());
    x.requires_grad_();
  }
  for (const Tensor& x : given) moved.push_back(move(x));

  const Tensor expected = loss(here, given);
  expected.sum().backward();
  Tensor actual;
  CHECK_NEVER_WAITS(actual = loss(there, moved), actual.sum().backward());
  CHECK_CLOSE(actual, expected, 1e-5);
  for (size_t i = 0; i < here.size(); ++i) CHECK_CLOSE(there[i].grad(), here[i].grad(), 1e-5);
}

Tensor some_labels() { return torch::tensor({{0, 6, -100, 2, 2}, {-100, -100, 5, 1, 0}}); }

}  // namespace

TEST_CASE("a cross-entropy never waits, wherever its labels and class weights are") {
  const bool fused = GENERATE(false, true);
  const int kind = GENERATE(0, 1, 2, 3, 4);
  CAPTURE(fused, kind);
  const Tensor labels = kind == 4 ? torch::full({2, 5}, -100) : some_labels();
  check_as_on_the_cpu({labels, torch::arange(7.0)}, [&](const Tensors& p, const Tensors& given) {
    CrossEntropyOptions options{.temperature = p[3]};
    if (kind == 1) options.class_weights = given[1], options.label_smoothing = 0.1;
    if (kind == 2) options.reduction = Reduction::none;
    if (kind == 3) options.denominator = 20;
    return fused ? linear_cross_entropy(p[0], p[1], p[2], given[0], options)
                 : cross_entropy(torch::linear(p[0], p[1], p[2]), given[0], options);
  });
}

TEST_CASE("distillation and a policy's loss never wait") {
  const int kind = GENERATE(0, 1, 2);
  CAPTURE(kind);
  check_as_on_the_cpu({some_labels() >= 0, some_labels().clamp_min(0)}, [&](const Tensors& p,
                                                                            const Tensors& given) {
    const DistillationOptions options{.temperature = p[3], .mask = given[0]};
    const Tensor teacher = p[1].detach().sin(), logits = torch::linear(p[0], p[1], p[2]);
    if (kind == 0) return linear_distillation_loss({p[0], p[1], p[2]}, {p[0], teacher}, options);
    if (kind == 1) return distillation_loss(logits, torch::linear(p[0], teacher), options);
    const Categorical policy(logits, {.temperature = p[3]});
    return policy.log_prob(given[1]) + policy.entropy();
  });
}

TEST_CASE("a NaN in an ignored row reaches no gradient on a device") {
  const Tensor labels = GENERATE(some_labels(), some_labels().to(device));
  const Tensor weight = torch::randn({7, 4}, torch::device(device).requires_grad(true));
  const Tensor x = torch::ones({2, 5, 4}).masked_fill(some_labels().unsqueeze(2) < 0, NAN);
  linear_cross_entropy(x.to(device), weight, {}, labels).backward();
  CHECK(weight.grad().isfinite().all().item<bool>());
}

TEST_CASE("what the host knows is refused by name, and the device asserts the rest") {
  const Tensor logits = torch::zeros({2, 3}, device), labels = torch::tensor({0, 3});
  CHECK_FAILS(cross_entropy(logits, to_device(labels, device)), "row 1 has label 3");
  CHECK_FAILS(cross_entropy(logits, labels.to(device)), "a label is not from 0 to 2");
  CHECK_FAILS(softmax(logits, {.temperature = torch::zeros({}, device)}), "greater than zero");
  CHECK_FAILS(cross_entropy(logits, labels % 3, {.class_weights = -torch::ones({3}, device)}),
              "not negative");
  CHECK_FAILS(Categorical(logits).log_prob(labels.to(device)), "a class is not from 0 to 2");
}

TEST_CASE("labels never become a dense one-hot") {
  const Tensor logits = torch::randn({2, 5, 7}, torch::device(device).requires_grad(true));
  const detail::OpWatcher watcher([](const detail::Operation& operation) {
    const std::string_view name = operation.name();
    CHECK((name != "aten::one_hot" && name != "aten::scatter" && name != "aten::scatter_"));
  });
  CHECK(cross_entropy(logits, some_labels()).requires_grad());
}

TEST_CASE("a head keeps a fixed T on the CPU and a learnt one on the device, and never waits") {
  const bool learns = GENERATE(false, true);
  const auto make = [&] {
    return SoftmaxHead(
        4, 7,
        SoftmaxHeadOptions{
            .temperature = 1.003, .learn_temperature = learns, .max_temperature = 1.01});
  };
  SoftmaxHead head = make();
  head->to(device, torch::kFloat);
  CHECK(state_dict(head).at("temperature").is_cpu() != learns);
  head = make();
  head->to(device);
  CHECK(state_dict(head).at("temperature").is_cpu() != learns);
  {
    const DeviceScope scope(device);
    CHECK(state_dict(make()).at("temperature").is_cpu() != learns);
  }
  CHECK(head->temperature() == 1.003);

  AdamW optimizer(head->parameters(), {.lr = 1});
  const Tensor x = torch::randn({2, 5, 4}, device);
  for (int step = 0; step < 3; ++step) {
    CHECK_NEVER_WAITS(head->loss(x, some_labels(), {.temperature = 2.0}).backward(),
                      clip_gradient_norm(head->parameters(), 1.0), optimizer.step(), head(x));
  }
  CHECK((head->temperature() != 1.003) == learns);
  CHECK((head->temperature() >= 0.01 && head->temperature() <= 1.01));
}

}  // namespace thaw::testing
