#include "kernels/attention.h"
#include "kernels/dropout.h"
#include "kernels/gelu.h"
#include "kernels/instruction_sets.h"
#include "kernels/planes.h"
#include "support/testing.h"

namespace {

torch::Tensor dropout_factors(const thaw::kernels::DropoutMask& mask, int64_t first,
                              int64_t count) {
  auto factors = torch::ones({count});
  thaw::kernels::dropout(mask, first, count, factors.data_ptr<float>(), factors.data_ptr<float>());
  return factors;
}

}  // namespace

TEST_CASE("the dropout kernel keeps the right share, independently, on every instruction set") {
  constexpr int64_t count = 1 << 18;
  const double probability = GENERATE(0.1, 0.5);
  const auto factors = dropout_factors({probability, 7}, 0, count);
  const auto noise = (factors - 1) / std::sqrt(probability / (1 - probability));
  const double limit = 4.5 / std::sqrt(count);  // In standard errors.
  CHECK(factors.max().item<double>() == Catch::Approx(1 / (1 - probability)));
  CHECK(std::abs(noise.mean().item<double>()) < limit);
  for (const int64_t lag : {1, 2, 3, 16, 384, 1024, 65536}) {
    CHECK(std::abs((noise * noise.roll(lag)).mean().item<double>()) < limit);
  }
  const auto other = dropout_factors({probability, 7 + (uint64_t{1} << 32)}, 0, count);
  CHECK(std::abs((noise * (other - 1) / other.std()).mean().item<double>()) < limit);

  thaw::kernels::for_each_instruction_set([&](std::string_view name) {
    CAPTURE(name);
    for (const int64_t length : {0, 1, 15, 16, 67}) {
      CHECK_SAME(dropout_factors({probability, 7}, 3, length), factors.narrow(0, 3, length));
    }
  });
}

TEST_CASE("the GELU kernel agrees with float64 on every instruction set") {
  const auto form = GENERATE(thaw::kernels::GeluForm::erf, thaw::kernels::GeluForm::tanh);
  const char* approximate = form == thaw::kernels::GeluForm::erf ? "none" : "tanh";
  const auto x =
      torch::cat({torch::tensor({0.0F, 1e30F, -1e30F, NAN}), torch::linspace(-12, 12, 997)});
  const auto dy = torch::arange(x.size(0)).cos();
  const auto wide = x.to(torch::kDouble);

  thaw::kernels::for_each_instruction_set([&](std::string_view name) {
    CAPTURE(name, approximate);
    const auto run = [&](int64_t first, int64_t count, const float* gradient) {
      auto y = torch::empty({count});
      thaw::kernels::gelu(form, count, x.data_ptr<float>() + first, gradient, y.data_ptr<float>());
      return y;
    };
    const auto y = run(0, x.size(0), nullptr);
    CHECK_CLOSE(y, torch::gelu(wide, approximate), 1e-6);
    CHECK_CLOSE(run(0, x.size(0), dy.data_ptr<float>()),
                torch::gelu_backward(dy.to(torch::kDouble), wide, approximate), 3e-6);
    for (int64_t first = 300; first < 700; first += 15) {
      CHECK_SAME(run(first, 15, nullptr), y.narrow(0, first, 15));
    }
  });
}

TEST_CASE("the attention kernel agrees with float64 on every instruction set") {
  torch::manual_seed(1);
  const int64_t length = GENERATE(1, 3, 16, 37, 70);
  const int64_t width = GENERATE(5, 32, 49);
  const thaw::kernels::DropoutMask dropout{GENERATE(0.0, 0.3), 11};
  // Query, key, value and the output's gradient. The head lies between two unused columns.
  const auto inputs = torch::randn({4, length, width + 2});

  const auto wide = inputs.narrow(2, 1, width).to(torch::kDouble).requires_grad_();
  const auto factors = dropout_factors(dropout, 9, length * length).view({length, length});
  const auto output =
      ((wide[0].mm(wide[1].t()) / std::sqrt(width)).softmax(1) * factors).mm(wide[2]);
  auto expected = torch::autograd::grad({output}, {wide}, {wide[3].detach()})[0];
  expected[3] = output.detach();

  thaw::kernels::for_each_instruction_set([&](std::string_view name) {
    CAPTURE(name, length, width, dropout.probability);
    const auto results = torch::zeros_like(inputs);
    const auto in = [&](int64_t i) { return inputs[i].data_ptr<float>() + 1; };
    const auto out = [&](int64_t i) { return results[i].data_ptr<float>() + 1; };
    const thaw::kernels::AttentionHead head{length, width, width + 2, in(0),
                                            in(1),  in(2), dropout,   9};
    std::vector<float> scratch(head.scratch_size());
    thaw::kernels::attention_forward(head, out(3), scratch.data());
    thaw::kernels::attention_backward(head, {in(3), out(0), out(1), out(2)}, scratch.data());
    CHECK_CLOSE(results, torch::constant_pad_nd(expected, {1, 1}), 1e-5);
  });
}

TEST_CASE("the kernels over planes agree with libtorch on every instruction set") {
  torch::manual_seed(2);
  const int64_t width = GENERATE(3, 16, 41);
  const auto x = torch::randn({3, 1, 5, width});
  const auto [pooled, places] = torch::max_pool2d_with_indices(x[0], 3, 2, 1);
  const auto wide = x.to(torch::kDouble);
  const auto normed = (wide - wide.mean()) / wide.std(/*unbiased=*/false) * 2 + 1;

  thaw::kernels::for_each_instruction_set(
      [&, &pooled = pooled, &places = places](std::string_view name) {
        CAPTURE(name, width);
        const auto largest = torch::empty_like(pooled), found = torch::empty_like(places);
        const float* values = x.data_ptr<float>();
        thaw::kernels::max_pool({5, 3, 2, 1}, {width, 3, 2, 1}, values, largest.data_ptr<float>(),
                                found.data_ptr<int64_t>());
        CHECK_SAME(largest, pooled);
        CHECK_SAME(found, places);

        const thaw::kernels::Channel channel{3, 5 * width, 5 * width};
        const auto moments = thaw::kernels::moments_of(channel, values);
        const auto mean = static_cast<float>(moments.mean),
                   inverse = static_cast<float>(1 / std::sqrt(moments.variance));
        const auto y = torch::empty_like(x);
        thaw::kernels::normalize(channel, values, mean, 2 * inverse, 1, y.data_ptr<float>());
        CHECK_CLOSE(y, normed, 1e-6);
      });
}
