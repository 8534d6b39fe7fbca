// The kernels of every instruction set against scalar float64, over many widths and alignments.
#include "kernels/softmax.h"

#include <random>

#include <catch2/catch_template_test_macros.hpp>

#include "kernels/cross_entropy.h"
#include "kernels/half.h"
#include "kernels/instruction_sets.h"
#include "support/testing.h"

namespace {

namespace kernels = thaw::kernels;

constexpr double infinity = std::numeric_limits<double>::infinity();
constexpr double scale = 1.5;

template <class T>
constexpr double tolerance = std::is_same_v<T, float> ? 4e-6 : 1e-13;

std::vector<size_t> widths() {
  std::vector<size_t> all(35);
  std::iota(all.begin(), all.end(), 1);
  all.insert(all.end(), {63, 64, 65, 77, 129, 1023, 1025, 2100});
  return all;
}

/// Random values that start `misalignment` elements into a buffer, between NaNs that show any read
/// or write out of bounds.
template <class T>
class Fenced {
 public:
  Fenced(size_t size, size_t misalignment, double low, double high)
      : size_(size), start_(16 + misalignment), buffer_(start_ + size + 16, NAN) {
    static std::mt19937 random(7);
    std::uniform_real_distribution<double> uniform(low, high);
    std::generate_n(data(), size, [&] { return static_cast<T>(uniform(random)); });
  }

  T* data() { return buffer_.data() + start_; }
  T& operator[](size_t i) { return data()[i]; }
  bool intact() { return std::isnan(data()[-1]) && std::isnan(data()[size_]); }

 private:
  size_t size_;
  size_t start_;
  std::vector<T> buffer_;
};

/// The largest error so far, relative to 1 + |expected|. It stays NaN once it is.
struct WorstError {
  void add(double actual, double expected) {
    if (actual == expected) return;
    const double error = std::abs(actual - expected) / (1 + std::abs(expected));
    if (std::isnan(error) || error > value) value = error;
  }
  double value = 0;
};

template <class T>
std::vector<double> log_probabilities(const T* x, size_t classes, size_t stride) {
  double sum = 0;
  for (size_t c = 0; c < classes; ++c) sum += std::exp(x[c * stride] * scale);
  std::vector<double> result(classes);
  for (size_t c = 0; c < classes; ++c) result[c] = x[c * stride] * scale - std::log(sum);
  return result;
}

template <class T>
double softmax_error(const kernels::Distributions<T>& shape, size_t misalignment) {
  const size_t size = shape.count * shape.classes;
  Fenced<T> x(size, misalignment, -4, 4), dy(size, misalignment + 1, -1, 1);
  Fenced<T> y(size, misalignment + 2, 0, 1), dx(size, misalignment + 5, 0, 1);
  if (shape.classes > 2) x[shape.stride] = static_cast<T>(-infinity);
  kernels::softmax(shape, x.data(), y.data());
  kernels::softmax_backward(shape, y.data(), dy.data(), dx.data());
  if (!y.intact() || !dx.intact()) return NAN;

  WorstError worst;
  for (size_t i = 0; i < shape.count; ++i) {
    const size_t first = shape.stride == 1 ? i * shape.classes : i;
    const auto log_p = log_probabilities(&x[first], shape.classes, shape.stride);
    double sum = 0;
    for (size_t c = 0; c < shape.classes; ++c) {
      sum += dy[first + c * shape.stride] * (shape.log ? 1 : std::exp(log_p[c]));
    }
    for (size_t c = 0, at = first; c < shape.classes; ++c, at += shape.stride) {
      const double p = std::exp(log_p[c]);
      // Through the logarithm, so that small probabilities are held to a relative error.
      worst.add(shape.log ? y[at] : std::log(static_cast<double>(y[at])), log_p[c]);
      worst.add(dx[at], scale * (shape.log ? dy[at] - p * sum : p * (dy[at] - sum)));
    }
  }
  return worst.value;
}

template <class T>
double cross_entropy_error(size_t classes, size_t misalignment, bool soft, double smoothing) {
  Fenced<T> x(classes, misalignment, -4, 4), weights(classes, misalignment + 1, 0.5, 2);
  Fenced<T> targets(classes, misalignment + 3, 0, 2.0 / static_cast<double>(classes));
  Fenced<T> dx(classes, misalignment + 2, 0, 1);
  const auto label = static_cast<int64_t>(classes - 1);
  if (!soft) {
    std::fill_n(targets.data(), classes, 0);
    targets[label] = 1;
  }
  if (classes > 2) std::tie(x[1], targets[1]) = std::pair(static_cast<T>(-infinity), T{0});

  const T d_loss = 0.25;
  T loss = 0, d_temperature = 0;
  kernels::cross_entropy(kernels::CrossEntropy<T>{.classes = classes,
                                                  .scale = scale,
                                                  .smoothing = static_cast<T>(smoothing),
                                                  .logits = x.data(),
                                                  .labels = soft ? nullptr : &label,
                                                  .probabilities = soft ? targets.data() : nullptr,
                                                  .class_weights = weights.data(),
                                                  .d_losses = &d_loss,
                                                  .losses = &loss,
                                                  .d_logits = dx.data(),
                                                  .d_temperature = &d_temperature},
                         0, 1);
  if (!dx.intact()) return NAN;

  const auto log_p = log_probabilities(x.data(), classes, 1);
  const auto unmasked = static_cast<double>(classes > 2 ? classes - 1 : classes);
  const auto share = [&](size_t c) {
    return x[c] == -infinity ? 0
                             : weights[c] * ((1 - smoothing) * targets[c] + smoothing / unmasked);
  };
  double mass = 0, expected_loss = 0, expected_d_temperature = 0;
  for (size_t c = 0; c < classes; ++c) mass += share(c);
  WorstError worst;
  for (size_t c = 0; c < classes; ++c) {
    const double gradient = d_loss * scale * (mass * std::exp(log_p[c]) - share(c));
    worst.add(dx[c], gradient);
    if (x[c] == -infinity) continue;
    expected_loss -= share(c) * log_p[c];
    expected_d_temperature -= gradient * x[c] * scale;
  }
  worst.add(loss, expected_loss);
  worst.add(d_temperature, expected_d_temperature);
  return worst.value;
}

}  // namespace

TEST_CASE("the instruction sets are visited one by one") {
  std::set<std::string_view> names;
  kernels::for_each_instruction_set([&](std::string_view name) { names.insert(name); });
  CHECK_FALSE(names.empty());
#ifdef __x86_64__
  CHECK(names.contains("AVX2") == static_cast<bool>(__builtin_cpu_supports("avx2")));
  CHECK(names.contains("AVX3") == static_cast<bool>(__builtin_cpu_supports("avx512vl")));
#endif
}

TEMPLATE_TEST_CASE("the softmax kernels match float64", "", float, double) {
  const bool log = GENERATE(false, true);
  kernels::for_each_instruction_set([&](std::string_view name) {
    for (const size_t width : widths()) {
      for (const size_t misalignment : {0, 3, 9}) {
        CAPTURE(name, log, width, misalignment);
        const size_t rows = width < 100 ? 18 : 3;
        CHECK(softmax_error<TestType>({rows, width, 1, scale, log}, misalignment) <
              tolerance<TestType>);
        CHECK(softmax_error<TestType>({width, 5, width, scale, log}, misalignment) <
              tolerance<TestType>);
      }
    }
  });
}

TEMPLATE_TEST_CASE("the softmax kernels keep -inf and NaN apart", "", float, double) {
  const bool log = GENERATE(false, true);
  const bool columns = GENERATE(false, true);
  const auto dtype = torch::CppTypeToScalarType<TestType>::value;
  const auto laid_out = [&](const torch::Tensor& rows) { return columns ? rows.t() : rows; };
  kernels::for_each_instruction_set([&](std::string_view name) {
    for (const int64_t place : {0, 20, 69}) {
      CAPTURE(name, log, columns, place);
      auto rows = torch::full({3, 70}, -infinity, dtype);
      rows[1][place] = NAN;
      rows[2] = torch::arange(70);
      rows[2][place] = NAN;
      const auto y = laid_out(rows).contiguous();
      const auto dx = torch::ones_like(y);
      const kernels::Distributions<TestType> shape{3, 70, columns ? 3U : 1U, scale, log};
      auto *y_data = static_cast<TestType*>(y.data_ptr()),
           *dx_data = static_cast<TestType*>(dx.data_ptr());
      kernels::softmax(shape, y_data, y_data);
      kernels::softmax_backward(shape, y_data, dx_data, dx_data);

      auto expected = torch::full({3, 70}, NAN);
      expected[0] = 0;
      CHECK_SAME(laid_out(dx), expected);
      expected[0] = log ? -infinity : 0;
      CHECK_SAME(laid_out(y), expected);
    }
  });
}

TEMPLATE_TEST_CASE("the cross-entropy kernels match float64", "", float, double) {
  const bool soft = GENERATE(false, true);
  const double smoothing = GENERATE(0.0, 0.25);
  kernels::for_each_instruction_set([&](std::string_view name) {
    for (const size_t width : widths()) {
      for (const size_t misalignment : {0, 3, 9}) {
        CAPTURE(name, soft, smoothing, width, misalignment);
        CHECK(cross_entropy_error<TestType>(width, misalignment, soft, smoothing) <
              tolerance<TestType>);
      }
    }
  });
}

TEST_CASE("half precision is converted as libtorch converts it") {
  const auto format = GENERATE(kernels::Half::bfloat16, kernels::Half::float16);
  const auto dtype = format == kernels::Half::float16 ? torch::kFloat16 : torch::kBFloat16;
  torch::manual_seed(1);
  const auto values = torch::cat({torch::tensor({NAN, -INFINITY, -1e5F, 0.0F, 1e-7F, 1.00390625F}),
                                  torch::randn(997) * torch::logspace(-6, 3, 997)});
  kernels::for_each_instruction_set([&](std::string_view name) {
    for (const int64_t count : {3, 16, 1003}) {
      CAPTURE(name, dtype, count);
      const auto halves = torch::zeros(1004, dtype);
      const auto floats = torch::zeros(1004);
      auto* bits = static_cast<uint16_t*>(halves.data_ptr());
      kernels::narrow(format, values.data_ptr<float>(), count, bits);
      kernels::widen(format, bits, count, floats.data_ptr<float>());
      const auto expected = torch::pad(values.slice(0, 0, count).to(dtype), {0, 1004 - count});
      CHECK_SAME(halves, expected);
      CHECK_SAME(floats, expected);
    }
  });
}
