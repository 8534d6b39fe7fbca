#include <thaw/adapt/lora.h>
#include <thaw/core/autocast.h>
#include <thaw/softmax/cross_entropy.h>

#include "helpers.h"
#include "kernels/instruction_sets.h"

using namespace thaw::testing;
using thaw::Reduction;

namespace {

/// A student of width 5 and a teacher of width 9 on 2 × 6 rows, with a learnable temperature.
struct TwoHeads {
  explicit TwoHeads(torch::TensorOptions options = torch::kFloat64, int64_t classes = 7)
      : student(random_head(5, classes, options)),
        teacher(random_head(9, classes, options)),
        temperature(leaf(torch::full({}, 2.5, options))) {}

  static thaw::LinearLogits random_head(int64_t width, int64_t classes,
                                        torch::TensorOptions options) {
    return {leaf(torch::randn({2, 6, width}, options)),
            leaf(torch::randn({classes, width}, options)), leaf(torch::randn({classes}, options))};
  }

  torch::Tensor fused(thaw::DistillationOptions options = {}) const {
    options.temperature = temperature;
    return thaw::linear_distillation_loss(student, teacher, options);
  }

  /// The loss of each row by libtorch alone, in float64.
  torch::Tensor reference() const {
    const auto wide = [](const torch::Tensor& t) { return t.to(torch::kFloat64); };
    const auto softened = [&](const thaw::LinearLogits& head) {
      const auto logits = torch::linear(wide(head.x), wide(head.weight), wide(head.bias));
      return (logits / wide(temperature)).log_softmax(-1);
    };
    return at::kl_div(softened(student), softened(teacher), at::Reduction::None,
                      /*log_target=*/true)
               .sum(-1) *
           wide(temperature).square();
  }

  /// The loss and all its gradients in one vector. Each row of the loss has a weight of its own.
  torch::Tensor outcome(const torch::Tensor& loss) const {
    const auto weights = torch::arange(loss.numel(), loss.options()).view(loss.sizes()) / 4 - 0.5;
    auto all = torch::autograd::grad({loss}, {student.x, student.weight, student.bias, temperature},
                                     {weights}, true);
    all.push_back(loss);
    for (auto& tensor : all) tensor = tensor.reshape(-1).to(torch::kFloat64);
    return torch::cat(all);
  }

  thaw::LinearLogits student, teacher;
  torch::Tensor temperature;
  torch::Tensor mask = torch::tensor({{1, 1, 0, 1, 1, 0}, {0, 1, 1, 1, 0, 1}});
};

}  // namespace

TEST_CASE_METHOD(EveryPath, "the fused distillation loss matches libtorch with every option") {
  const TwoHeads p;
  const auto rows = p.reference(), kept = rows * p.mask;
  const auto check = [&](const thaw::DistillationOptions& options, const torch::Tensor& expected) {
    CHECK_CLOSE(p.outcome(p.fused(options)), p.outcome(expected), 1e-12);
  };
  check({}, rows.mean());
  check({.reduction = Reduction::sum}, rows.sum());
  check({.reduction = Reduction::none}, rows);
  check({.mask = p.mask}, kept.sum() / 8);
  check({.reduction = Reduction::none, .mask = p.mask != 0}, kept);
  check({.mask = p.mask[0]}, (rows * p.mask[0]).sum() / 8);
  check({.mask = p.mask, .denominator = 20}, kept.sum() / 20);
  check({.mask = p.mask * 0}, rows.sum() * 0);

  p.fused().backward();
  CHECK_FALSE((p.teacher.x.grad().defined() || p.teacher.weight.grad().defined() ||
               p.teacher.bias.grad().defined()));
  const torch::NoGradGuard no_grad;
  CHECK_CLOSE(p.fused(), rows.mean(), 1e-12);
  CHECK(thaw::linear_distillation_loss(p.teacher, p.teacher).item<double>() == 0);
}

TEST_CASE("the fused distillation loss is accurate in float32 on every instruction set") {
  torch::manual_seed(1);
  const TwoHeads p(torch::kFloat32, GENERATE(2, 16, 1043));
  const auto expected = p.outcome(p.reference().mean());
  thaw::kernels::for_each_instruction_set([&](std::string_view name) {
    CAPTURE(name);
    CHECK_CLOSE(p.outcome(p.fused()), expected, 2e-6);
  });
}

TEST_CASE_METHOD(BothPaths,
                 "both fused losses are accurate in float32 at the sizes of real products") {
  thaw::detail::chunk_bytes() = GENERATE(2'500'000, 36'000'000);  // three chunks, or one
  TwoHeads p(torch::kFloat32, 4500);
  p.student.x = leaf(torch::randn({301, 70}));
  p.student.weight = leaf(0.3 * torch::randn({4500, 70}));
  p.teacher.x = torch::randn({301, 99});
  p.teacher.weight = 0.3 * torch::randn({4500, 99});
  // At a higher temperature its gradient is the small difference of two large sums.
  p.temperature = leaf(torch::full({}, 1.0));
  CHECK_CLOSE(p.outcome(p.fused({.reduction = Reduction::sum})), p.outcome(p.reference().sum()),
              2e-5);

  p.temperature = leaf(torch::full({}, 2.5));
  const auto labels = torch::randint(4500, {301}, torch::kLong);
  const auto& [x, weight, bias] = p.student;
  const auto logits =
      torch::linear(x.to(torch::kDouble), weight.to(torch::kDouble), bias.to(torch::kDouble));
  CHECK_CLOSE(
      p.outcome(thaw::linear_cross_entropy(
          x, weight, bias, labels, {.temperature = p.temperature, .reduction = Reduction::sum})),
      p.outcome(at::cross_entropy_loss(logits / p.temperature.to(torch::kDouble), labels, {},
                                       at::Reduction::Sum)),
      2e-6);
}

TEST_CASE_METHOD(BothPaths, "the fused distillation loss has second derivatives") {
  const TwoHeads p;
  const auto reduction = GENERATE(Reduction::mean, Reduction::none);
  check_two_derivatives(
      [&](const auto& in) {
        // The hidden states are made of the head's weight, as they are where embeddings are tied.
        return thaw::linear_distillation_loss(
            {in[0] + in[1][0], in[1], in[2]}, {p.teacher.x[0], p.teacher.weight},
            {.temperature = in[3], .reduction = reduction, .mask = p.mask[0]});
      },
      {p.student.x[0], p.student.weight, p.student.bias, p.temperature});
}

TEST_CASE_METHOD(EveryPath, "in distillation, masked rows may hold NaN and others pass it on") {
  const TwoHeads p;
  const auto expected = p.outcome(p.fused({.mask = p.mask}));
  p.student.x.detach()[0][2] = NAN;
  p.teacher.x.detach()[1][0] = NAN;
  CHECK_SAME(p.outcome(p.fused({.mask = p.mask})), expected);
  CHECK(p.fused({.reduction = Reduction::none})
            .isnan()
            .nonzero()
            .equal(torch::tensor({{0, 2}, {1, 0}})));
}

TEST_CASE_METHOD(EveryPath, "in distillation, -inf means what it does for whole logits") {
  const TwoHeads p;
  const auto whole = [&] {
    const auto logits = [](const auto& head) {
      return torch::linear(head.x, head.weight, head.bias);
    };
    return thaw::distillation_loss(logits(p.student), logits(p.teacher),
                                   {.temperature = p.temperature});
  };
  p.teacher.bias.detach().slice(0, 0, 2) = -inf;
  p.student.bias.detach()[0] = -inf;
  CHECK(p.outcome(p.fused()).isfinite().all().item<bool>());
  CHECK_CLOSE(p.outcome(p.fused()), p.outcome(whole()), 1e-12);
  p.student.bias.detach()[4] = -inf;
  CHECK(p.fused().item<double>() == inf);
  (GENERATE(false, true) ? p.student : p.teacher).bias.detach().fill_(-inf);
  CHECK_FALSE(p.outcome(p.fused()).any().item<bool>());
}

TEST_CASE_METHOD(EveryPath, "the fused distillation loss takes half precision") {
  TwoHeads p(torch::kFloat32);
  const auto dtype = GENERATE(torch::kBFloat16, torch::kFloat16);
  const bool by_autocast = GENERATE(false, true);
  const auto expected = p.outcome(p.reference().mean());
  if (!by_autocast)
    p.teacher = {p.teacher.x.to(dtype), p.teacher.weight.to(dtype), p.teacher.bias.to(dtype)};
  const auto loss = [&] {
    const thaw::AutocastScope autocast(torch::kCPU, by_autocast ? dtype : torch::kFloat32);
    return p.fused();
  }();
  CHECK(loss.scalar_type() == torch::kFloat32);
  CHECK_CLOSE(p.outcome(loss), expected, 2e-2);
  CHECK(max_error(p.outcome(loss), expected) > 1e-5);  // so half precision was used
}

TEST_CASE("the fused distillation loss multiplies only the rows and operands that it needs") {
  static thread_local int64_t multiplications = 0;
  const auto count = [](const at::RecordFunction& op) -> std::unique_ptr<at::ObserverContext> {
    const std::string_view name = op.name();
    if (name == "aten::mm" || name.starts_with("aten::addmm")) {
      const auto operands = op.inputs().slice(name == "aten::mm" ? 0 : 1);
      multiplications += operands[0].toTensor().numel() * operands[1].toTensor().size(1);
    }
    return nullptr;
  };
  const TwoHeads p;
  const bool head_learns = GENERATE(false, true);
  p.student.weight.requires_grad_(head_learns);
  multiplications = 0;
  const auto handle =
      at::addThreadLocalCallback(at::RecordFunctionCallback(count).needsInputs(true));
  p.fused({.mask = p.mask}).backward();
  at::removeCallback(handle);
  CHECK(multiplications == int64_t{8} * 7 * (9 + 5 * (head_learns ? 3 : 2)));
}

TEST_CASE("the fused distillation loss steps aside for operands that it cannot read") {
  TwoHeads p;
  p.student.x.detach()[0][2] = NAN;
  const auto expected = p.outcome(p.fused({.mask = p.mask}));
  p.teacher.weight = at::_neg_view(-p.teacher.weight);
  CHECK_CLOSE(p.outcome(p.fused({.mask = p.mask})), expected, 1e-12);
}

TEST_CASE("both fused losses apply an adapter that is on a head") {
  torch::manual_seed(0);
  torch::nn::Linear head(5, 7);
  const torch::nn::Sequential model(head);
  const auto lora = thaw::add_lora(model, "0", {.rank = 2, .alpha = 2});
  const auto update = lora.parameters();
  for (const auto& matrix : update) matrix.detach().normal_();
  const auto x = torch::randn({4, 5});
  const thaw::LinearLogits adapted{x, head->weight, head->bias};
  const thaw::LinearLogits merged{x, head->weight + update[1].mm(update[0]), head->bias};
  const thaw::LinearLogits other{torch::randn({4, 3}), torch::randn({7, 3})};
  const auto outcome = [&](const thaw::LinearLogits& one) {
    const auto loss = thaw::linear_distillation_loss(one, other) +
                      thaw::linear_distillation_loss(other, one) +
                      thaw::linear_cross_entropy(x, one.weight, one.bias, torch::arange(4));
    return torch::cat({loss.view(1), torch::autograd::grad({loss}, {update[0]})[0].flatten()});
  };
  CHECK_CLOSE(outcome(adapted), outcome(merged), 1e-5);
}

TEST_CASE("the fused distillation loss refuses bad arguments") {
  const TwoHeads p;
  const auto& [x, weight, bias] = p.teacher;
  const auto with_teacher = [&](const thaw::LinearLogits& teacher) {
    return thaw::linear_distillation_loss(p.student, teacher);
  };
  CHECK_FAILS(with_teacher({x, p.student.weight}), "in the teacher, an input of shape [2, 6, 9]");
  CHECK_FAILS(with_teacher({x.transpose(0, 1), weight}), "and the teacher's [6, 2, 9]");
  CHECK_FAILS(with_teacher({x, weight.slice(0, 1)}), "has 7 classes and the teacher 6");
  CHECK_FAILS(thaw::linear_distillation_loss({}, p.teacher), "in the student, the input");
  CHECK_FAILS(thaw::linear_distillation_loss(p.student, p.teacher, {.temperature = 0.0}),
              "greater than zero");
  CHECK_FAILS(p.fused({.mask = p.mask.t()}), "does not broadcast to [2, 6]");
  CHECK_FAILS(p.fused({.mask = p.mask * 1.0}), "bool or integer");
  CHECK_FAILS(p.fused({.reduction = Reduction::sum, .denominator = 2}), "only with the mean");
}

TEST_CASE("the fused distillation loss on a GPU matches libtorch", "[cuda]") {
  TwoHeads p(torch::dtype(torch::kFloat64).device(cuda_device()));
  const auto expected = p.outcome((p.reference() * p.mask.to(cuda_device())).sum() / 8);
  CHECK_CLOSE(p.outcome(p.fused({.mask = p.mask})), expected, 1e-12);
  p.teacher = {p.teacher.x.cpu(), p.teacher.weight.cpu(), p.teacher.bias.cpu()};
  CHECK_CLOSE(p.outcome(p.fused({.mask = p.mask})), expected, 1e-12);
}
