#include <thaw/freeze/freezer.h>
#include <thaw/train/adamw.h>
#include <thaw/train/lr_schedule.h>

#include "freeze/models.h"

namespace {

namespace optim = torch::optim;
using freeze_tests::Net;
using thaw::FreezeSchedule;

std::vector<double> optimizer_reference(const std::string& pointer) {
  static const auto values = nlohmann::json::parse(
      thaw::testing::read_bytes(thaw::testing::fixture("optimizers/reference.json")));
  return values.at(nlohmann::json::json_pointer("/" + pointer));
}

torch::Tensor reference_tensor(const std::string& pointer) {
  return torch::tensor(optimizer_reference(pointer), torch::kFloat32);
}

template <class Options = optim::AdamWOptions>
const Options& options_of(const optim::Optimizer& optimizer, const torch::Tensor& parameter) {
  for (const auto& group : optimizer.param_groups()) {
    for (const auto& member : group.params()) {
      if (member.is_same(parameter)) return dynamic_cast<const Options&>(group.options());
    }
  }
  throw std::logic_error("the optimizer lacks a parameter");
}

size_t count_parameters(const optim::Optimizer& optimizer) {
  size_t count = 0;
  for (const auto& group : optimizer.param_groups()) count += group.params().size();
  return count;
}

/// The parameter, and all that the optimizer keeps for it.
std::vector<torch::Tensor> snapshot_of(const optim::Optimizer& optimizer,
                                       const torch::Tensor& parameter) {
  torch::serialize::OutputArchive written;
  optimizer.state().at(parameter.unsafeGetTensorImpl())->serialize(written);
  std::stringstream bytes;
  written.save_to(bytes);
  std::vector<torch::Tensor> values = {parameter.detach().clone()};
  for (const auto& value : torch::jit::load(bytes).attributes()) {
    if (value.isInt()) values.push_back(torch::tensor(value.toInt()));
    if (value.isTensor() && value.toTensor().defined()) values.push_back(value.toTensor());
  }
  return values;
}

template <class Optimizer, class Options>
void check_with_freezing(const Options& options, bool ours = false) {
  Net net;
  const auto groups =
      thaw::parameter_groups(net, {.rules = {{.select = "head", .lr = Options(1e-3).lr()}}});
  std::unique_ptr<optim::Optimizer> optimizer;
  if (ours) {
    optimizer = std::make_unique<thaw::AdamW>(
        groups, thaw::AdamWOptions{.lr = options.lr(), .weight_decay = options.weight_decay()});
  } else {
    optimizer = std::make_unique<Optimizer>(thaw::make_optimizer<Optimizer>(groups, options));
  }
  CHECK(options_of<Options>(*optimizer, net.head->weight).lr() == 1e-3);
  CHECK(options_of<Options>(*optimizer, net.stem->weight).lr() == options.lr());
  CHECK(options_of<Options>(*optimizer, net.stem->weight).weight_decay() == options.weight_decay());
  CHECK(options_of<Options>(*optimizer, net.stem->bias).weight_decay() == 0);

  thaw::Freezer freezer(net, FreezeSchedule::unfreeze_at({{"stem", {{0, 2}, {5, thaw::never}}}}));
  std::vector<torch::Tensor> before;
  for (int64_t step = 0; step < 6; ++step) {
    optimizer->zero_grad(/*set_to_none=*/false);
    if (step != 2) freezer.apply(step);
    net.forward(torch::randn({8, 3})).square().sum().backward();
    freezer.apply(step);  // At step 2 this comes between backward and the update.
    optimizer->step();
    const auto after = snapshot_of(*optimizer, net.stem->weight);
    REQUIRE(after.size() >= 2);
    if (step > 0) {
      const auto same = [](const auto& a, const auto& b) { return a.equal(b); };
      CHECK(std::ranges::equal(before, after, same) == (step >= 2 && step < 5));
    }
    before = after;
  }
}

}  // namespace

TEST_CASE(
    "every optimizer gets its groups' values, and leaves a frozen weight and its state alone") {
  const thaw::testing::LogCapture quiet;
  check_with_freezing<optim::SGD>(optim::SGDOptions(0.02).momentum(0.9).weight_decay(0.1));
  check_with_freezing<optim::Adam>(optim::AdamOptions(0.02).weight_decay(0.1));
  check_with_freezing<optim::AdamW>(optim::AdamWOptions(0.02).weight_decay(0.1));
  check_with_freezing<optim::AdamW>(optim::AdamWOptions(2e-5).weight_decay(0.1), /*ours=*/true);
  check_with_freezing<optim::Adagrad>(optim::AdagradOptions(0.02).weight_decay(0.1));
  check_with_freezing<optim::RMSprop>(optim::RMSpropOptions(0.02).momentum(0.5).weight_decay(0.1));
}

TEST_CASE("LBFGS is refused by name") {
  const Net net;
  CHECK_FAILS(
      thaw::make_optimizer<optim::LBFGS>(thaw::parameter_groups(net), optim::LBFGSOptions()),
      "LBFGS");
  optim::LBFGS lbfgs(net.parameters());
  const thaw::Freezer freezer(net, FreezeSchedule());
  CHECK_FAILS(thaw::LrScheduler(lbfgs, {}, freezer), "LBFGS");
}

TEST_CASE("AdamW follows PyTorch's trajectory through a thaw") {
  const thaw::testing::LogCapture quiet;
  const std::string name = GENERATE("adamw", "amsgrad");
  torch::nn::Sequential model(torch::nn::Linear(3, 5), torch::nn::Tanh(), torch::nn::Linear(5, 2));
  torch::nn::utils::vector_to_parameters(reference_tensor("start"), model->parameters());
  const auto x = reference_tensor("x").view({8, 3});
  const auto y = reference_tensor("y").view({8, 2});

  thaw::Freezer freezer(model, FreezeSchedule::unfreeze_at({{"0", 6}}));
  thaw::AdamW optimizer(thaw::parameter_groups(model, {.layers = "0", .layer_decay = 0.5}),
                        {.lr = 0.05,
                         .weight_decay = 0.3,
                         .beta1 = 0.8,
                         .beta2 = 0.9,
                         .eps = 1e-3,
                         .amsgrad = name == "amsgrad"});
  thaw::LrScheduler rates(optimizer,
                          {.warmup_steps = 4, .total_steps = 24, .decay = thaw::LrDecay::cosine});
  for (int64_t step = 0; step < 24; ++step) {
    freezer.apply(step);
    rates.apply(step);
    optimizer.zero_grad();
    torch::mse_loss(model->forward(x), y).backward();
    optimizer.step();
    CHECK(optimizer.state().size() == (step < 6 ? 2 : 4));
    if (step % 6 != 5) continue;
    CHECK_CLOSE(torch::nn::utils::parameters_to_vector(model->parameters()),
                reference_tensor(name + "/" + std::to_string(step / 6)), 1e-6);
  }
}

namespace {

void check_against_stock_adamw(const torch::Tensor& start, double tolerance) {
  const auto ours = start.detach().requires_grad_();
  const auto stock = start.clone(torch::MemoryFormat::Contiguous).requires_grad_();
  thaw::AdamW fused({ours, ours}, {.lr = 0.1});
  optim::AdamW unfused({stock}, optim::AdamWOptions(0.1));
  for (int step = 0; step < 3; ++step) {
    ours.mutable_grad() = stock.mutable_grad() = torch::randn_like(stock);
    const auto version = ours._version();
    fused.step();
    unfused.step();
    CHECK(ours._version() > version);
    auto& state = dynamic_cast<optim::AdamWParamState&>(*fused.state().begin()->second);
    state.exp_avg(state.exp_avg().contiguous());  // As it would come from a file.
  }
  CHECK_CLOSE(ours, stock, tolerance);
}

}  // namespace

TEST_CASE("AdamW takes any layout and floating type") {
  torch::manual_seed(0);
  check_against_stock_adamw(
      torch::randn({3, 4, 2, 2}).contiguous(torch::MemoryFormat::ChannelsLast), 1e-6);
  check_against_stock_adamw(torch::randn({5, 7}).t(), 1e-6);
  check_against_stock_adamw(torch::randn({5, 8}).slice(1, 0, 8, 2), 1e-6);
  check_against_stock_adamw(torch::randn({}, torch::kFloat64), 1e-12);
  check_against_stock_adamw(torch::randn({0, 3}), 0);
  check_against_stock_adamw(torch::randn({40}, torch::kBFloat16), 2e-2);
}

TEST_CASE("AdamW runs on a GPU", "[cuda]") {
  check_against_stock_adamw(torch::randn({5, 7}, thaw::testing::cuda_device()).t(), 1e-6);
}

TEST_CASE("AdamW skips a weight that was frozen by hand, and takes a closure") {
  Net net;
  thaw::AdamW optimizer(net.parameters());
  const auto backward = [&] {
    optimizer.zero_grad(/*set_to_none=*/false);
    auto loss = net.forward(torch::randn({8, 3})).square().sum();
    loss.backward();
    return loss;
  };
  CHECK(optimizer.step(backward).item<double>() > 0);
  const auto before = net.head->weight.set_requires_grad(false).clone();
  optimizer.step(backward);
  CHECK_SAME(net.head->weight, before);
}

TEST_CASE("AdamW refuses what it cannot update, before it updates anything") {
  const auto dense = torch::ones({2}, torch::requires_grad());
  torch::nn::Embedding table(torch::nn::EmbeddingOptions(4, 2).sparse(true));
  thaw::AdamW optimizer({dense, table->weight});
  (table(torch::tensor({1})) * dense).sum().backward();
  CHECK_FAILS(optimizer.step(), "sparse gradient");
  CHECK(optimizer.state().empty());
  CHECK_FAILS(thaw::AdamW({dense}, {.beta2 = 1.0}), "beta2 is 1");
  CHECK_FAILS(thaw::AdamW({dense}, {.lr = std::nan("")}), "lr is nan");
  CHECK_FAILS(thaw::AdamW({dense * 2}), "computed from another");
  const thaw::ParameterGroup group{.parameters = {dense}};
  CHECK_FAILS(thaw::AdamW({group, group}), "group 2 repeats a parameter");
}

TEST_CASE("groups follow rules, the no-decay rule and layer-wise decay") {
  Net net;
  const thaw::AdamW optimizer(
      thaw::parameter_groups(net,
                             {.rules = {{.select = "head, blocks.1", .lr = 7, .weight_decay = 0.5},
                                        {.select = "head", .lr = 9}},
                              .layers = "stem, blocks.*",
                              .layer_decay = 0.5}),
      {.lr = 16, .weight_decay = 0.25});
  const auto values = [&](const char* name) {
    const auto& options = options_of(optimizer, thaw::get_parameter(net, name));
    return std::vector{options.lr(), options.weight_decay()};
  };
  CHECK(values("stem.weight") == std::vector{1.0, 0.25});
  CHECK(values("blocks.0.fc.bias") == std::vector{2.0, 0.0});
  CHECK(values("blocks.1.norm.weight") == std::vector{7.0, 0.5});
  CHECK(values("blocks.2.norm.weight") == std::vector{8.0, 0.0});
  CHECK(values("head.weight") == std::vector{9.0, 0.5});
  CHECK(count_parameters(optimizer) == net.parameters().size());
  CHECK(thaw::parameter_groups(net).size() == 2);
  CHECK(thaw::parameter_groups(net, {.decay_biases_and_norms = true}).size() == 1);
  CHECK_FAILS(thaw::parameter_groups(net, {.rules = {{.select = "haed"}}}), R"(matches "haed")");
  CHECK_FAILS(thaw::parameter_groups(net, {.rules = {{.select = "head", .lr = -1}}}),
              R"(lr of "head" is -1)");
  CHECK_FAILS(thaw::parameter_groups(net, {.layer_decay = 0.9}), "needs the layers");
}

TEST_CASE("a tied tensor is in one group, and its rules must agree") {
  Net net;
  net.head->register_parameter("tied", net.stem->weight);
  const thaw::AdamW optimizer(
      thaw::parameter_groups(net, {.rules = {{.select = "head", .lr = 2}}}));
  CHECK(count_parameters(optimizer) == net.parameters().size() - 1);
  CHECK(options_of(optimizer, net.stem->weight).lr() == 2);
  CHECK_FAILS(thaw::parameter_groups(
                  net, {.rules = {{.select = "head", .lr = 2}, {.select = "stem", .lr = 3}}}),
              R"("stem.weight" and "head.tied" are one tensor)");
}

TEST_CASE("learning-rate schedules match transformers") {
  const auto check = [](const char* name, const thaw::LrSchedule& schedule) {
    const auto expected = optimizer_reference(name);
    for (int64_t step = 0; step < std::ssize(expected); ++step) {
      CHECK(schedule.factor(step) == Catch::Approx(expected[step]).epsilon(0).margin(1e-12));
    }
    CHECK(schedule.factor(100) == schedule.factor(12));
  };
  check("constant", {.warmup_steps = 3});
  check("linear", {.warmup_steps = 3, .total_steps = 12});
  check("cosine", {.warmup_steps = 3, .total_steps = 12, .decay = thaw::LrDecay::cosine});
  check(
      "cosine_to_a_fifth",
      {.warmup_steps = 3, .total_steps = 12, .decay = thaw::LrDecay::cosine, .final_factor = 0.2});
  CHECK_FAILS((thaw::LrSchedule{.warmup_steps = 5, .total_steps = 4}.factor(0)),
              "total_steps is 4");
  CHECK_FAILS(thaw::LrSchedule{.final_factor = 2}.factor(0), "final_factor is 2");
}

TEST_CASE("each group warms up from the step at which it thaws") {
  const thaw::testing::LogCapture quiet;
  Net net;
  thaw::Freezer freezer(
      net, FreezeSchedule::unfreeze_at({{"blocks", {{10, 20}, {30, 40}}}, {"head", 0}}) +
               FreezeSchedule::on_plateau({"stem"}));
  optim::SGD sgd(net.parameters(), optim::SGDOptions(100).momentum(0.5));
  CHECK_FAILS(thaw::LrScheduler(sgd, {.thaw_warmup_steps = 4}), "needs the Freezer");
  thaw::LrScheduler rates(sgd, {.total_steps = 100, .thaw_warmup_steps = 4}, freezer);
  const auto rate_at = [&](int64_t step, const torch::Tensor& parameter) {
    freezer.apply(step);
    rates.apply(step);
    return Catch::Approx(options_of<optim::SGDOptions>(sgd, parameter).lr());
  };
  const auto block = net.block(0).fc->weight;
  CHECK(rate_at(1, net.head->weight) == 99);
  CHECK(rate_at(11, net.head->weight) == 89);
  CHECK(rate_at(11, block) == 89 * 0.25);
  CHECK(rate_at(14, block) == 86);
  CHECK(rate_at(32, block) == 68 * 0.5);
  freezer.report(1);
  freezer.report(1);
  CHECK(rate_at(50, net.stem->weight) == 0);
  CHECK(rate_at(53, net.stem->weight) == 47 * 0.75);
  CHECK(options_of<optim::SGDOptions>(sgd, block).momentum() == 0.5);
  CHECK(count_parameters(sgd) == net.parameters().size());

  sgd.add_param_group(std::vector{torch::ones({1})});
  CHECK_FAILS(rates.apply(54), "Add every group first");
}

TEST_CASE("groups, a schedule and a freezer train a model together") {
  const thaw::testing::LogCapture quiet;
  torch::manual_seed(0);
  Net model;
  const auto x = torch::randn({32, 3});
  const auto stem = model.stem->weight.clone();
  thaw::Freezer freezer(
      model, thaw::FreezeSchedule::unfreeze_at({{"blocks", 100}, {"stem", thaw::never}}));
  thaw::AdamW optimizer(thaw::parameter_groups(model, {.rules = {{.select = "head", .lr = 1e-3}},
                                                       .layers = "stem, blocks.*",
                                                       .layer_decay = 0.9}),
                        {.lr = 5e-5, .weight_decay = 0.01});
  thaw::LrScheduler rates(
      optimizer, {.warmup_steps = 100, .total_steps = 1000, .thaw_warmup_steps = 20}, freezer);
  for (int64_t step = 0; step <= 110; ++step) {
    freezer.apply(step);
    rates.apply(step);
    optimizer.zero_grad();
    model.forward(x).square().mean().backward();
    optimizer.step();
  }
  CHECK(options_of(optimizer, model.block(1).fc->weight).lr() ==
        Catch::Approx(5e-5 * 0.9 * 0.9 * (890.0 / 900) * 0.5));
  CHECK(optimizer.state().size() == model.parameters().size() - 2);
  CHECK_SAME(model.stem->weight, stem);
}
