// The interceptor's kernels for products. They are called too often to be boxed, and a Linear is up
// to three of them: t, then addmm, or matmul and add_. Stages see each as Operator::linear.
#include <mutex>
#include <optional>
#include <utility>

#include <ATen/ATen.h>
#include <c10/util/ScopeExit.h>

#include "compat/computed_ahead.h"
#include "compat/interceptor_chain.h"
#include "core/adapter.h"

namespace thaw::detail {
namespace {

using Product = InterceptorStage::Product;

struct Transpose {
  WeakTensor result, source;
};

/// The state of a device's default generator at one moment.
class DrawsSince {
 public:
  explicit DrawsSince(at::Device device)
      : generator_(at::globalContext().defaultGenerator(device)), state_(state()) {}

  /// Returns whether there were any.
  bool take_back() {
    if (state().equal(state_)) return false;
    const std::scoped_lock lock(generator_.mutex());
    generator_.set_state(state_);
    return true;
  }

 private:
  at::Tensor state() {
    const std::scoped_lock lock(generator_.mutex());
    return generator_.get_state();
  }

  at::Generator generator_;
  at::Tensor state_;
};

/// A matmul that a stage wants together with the bias that is about to be added.
struct OpenProduct {
  WeakTensor result, x, weight;
  int64_t version;
  size_t place;
  /// An adapter may have dropout, whose mask must not depend on who watches its layer.
  std::optional<DrawsSince> draws;
};

thread_local std::optional<Transpose> last_transpose;
thread_local std::optional<OpenProduct> open_product;

struct WantedProduct {
  WantedProduct(const at::Tensor& x, at::Tensor known_weight, int64_t columns)
      : weight(std::move(known_weight)), place(find_stage(0, [&](const InterceptorStage& stage) {
          return (how = stage.wants_product(x, weight, columns)) != Product::unwanted;
        })) {}

  /// Of x · matrix.
  static std::optional<WantedProduct> find(const at::Tensor& x, const at::Tensor& matrix) {
    if (matrix.dim() != 2 || x.dim() == 0) return std::nullopt;
    const bool is_known = last_transpose && last_transpose->result.is(matrix);
    at::Tensor weight = is_known ? last_transpose->source.lock() : at::Tensor();
    if (!weight.defined() && is_adapted(matrix)) weight = matrix.t();
    WantedProduct wanted(x, std::move(weight), matrix.size(1));
    if (wanted.place == stage_count) return std::nullopt;
    if (!wanted.weight.defined()) wanted.weight = matrix.t();
    return wanted;
  }

  at::Tensor run(const at::Tensor& x, const at::Tensor& bias, const RestOfChain& libtorch) const {
    return run_stage(place, Operator::linear, {x, weight, bias}, libtorch).front();
  }

  at::Tensor weight;
  Product how = Product::unwanted;
  size_t place;
};

/// As torch::nn::Linear computes it.
Results stock_product(const Arguments& arguments) {
  const at::Tensor x = tensor_at(arguments, 0), bias = tensor_at(arguments, 2);
  const at::Tensor matrix = tensor_at(arguments, 1).t();
  if (!bias.defined()) return {x.matmul(matrix)};
  return {x.dim() == 2 ? at::addmm(bias, x, matrix) : x.matmul(matrix).add_(bias)};
}

at::Tensor intercept_t(c10::DispatchKeySet keys, const at::Tensor& self) {
  at::Tensor result = at::_ops::t::redispatch(keys & keys_below, self);
  last_transpose = {WeakTensor(result), WeakTensor(self)};
  return result;
}

at::Tensor intercept_mm(c10::DispatchKeySet keys, const at::Tensor& x, const at::Tensor& matrix) {
  const auto wanted = x.dim() == 2 ? WantedProduct::find(x, matrix) : std::nullopt;
  if (wanted) return wanted->run(x, {}, stock_product);
  return at::_ops::mm::redispatch(keys & keys_below, x, matrix);
}

at::Tensor intercept_addmm(c10::DispatchKeySet keys, const at::Tensor& bias, const at::Tensor& x,
                           const at::Tensor& matrix, const at::Scalar& beta,
                           const at::Scalar& alpha) {
  const bool is_layer = bias.dim() == 1 && x.dim() == 2 && beta.equal(1) && alpha.equal(1);
  const auto wanted = is_layer ? WantedProduct::find(x, matrix) : std::nullopt;
  if (wanted) return wanted->run(x, bias, stock_product);
  return at::_ops::addmm::redispatch(keys & keys_below, bias, x, matrix, beta, alpha);
}

at::Tensor intercept_linear(c10::DispatchKeySet keys, const at::Tensor& x, const at::Tensor& weight,
                            const std::optional<at::Tensor>& bias) {
  if (weight.dim() == 2 && x.dim() > 0) {
    if (const WantedProduct wanted(x, weight, weight.size(0)); wanted.place < stage_count) {
      return wanted.run(x, bias.value_or(at::Tensor()), [](const Arguments& given) {
        return Results{at::linear(tensor_at(given, 0), tensor_at(given, 1), tensor_at(given, 2))};
      });
    }
  }
  const NoInterceptionScope inside;
  return at::_ops::linear::redispatch(keys & keys_below, x, weight, bias);
}

at::Tensor intercept_matmul(c10::DispatchKeySet keys, const at::Tensor& x,
                            const at::Tensor& matrix) {
  const auto wanted = WantedProduct::find(x, matrix);
  if (!wanted) {
    const NoInterceptionScope inside;
    return at::_ops::matmul::redispatch(keys & keys_below, x, matrix);
  }
  if (wanted->how == Product::alone) return wanted->run(x, {}, stock_product);

  // It is the layer's call only if the bias follows, so the product is computed in any case.
  std::optional<DrawsSince> draws;
  if (is_adapted(wanted->weight) && !x.is_meta()) draws.emplace(x.device());
  at::Tensor result;
  try {
    result =
        run_chain(wanted->place + 1, Operator::linear, {x, wanted->weight, {}}, stock_product)[0];
  } catch (const c10::Error&) {  // The stage may yet replace an input that does not fit.
    result = at::empty({0}, at::kMeta);
  }
  open_product = {WeakTensor(result), WeakTensor(x), WeakTensor(wanted->weight),
                  version_of(result), wanted->place, std::move(draws)};
  return result;
}

at::Tensor& intercept_add_(c10::DispatchKeySet keys, at::Tensor& self, const at::Tensor& bias,
                           const at::Scalar& alpha) {
  auto open = open_product ? std::exchange(open_product, std::nullopt) : std::nullopt;
  const at::Tensor x = open && open->result.is(self) ? open->x.lock() : at::Tensor();
  if (!x.defined() || !alpha.equal(1) || version_of(self) != open->version) {
    return at::_ops::add__Tensor::redispatch(keys & keys_below, self, bias, alpha);
  }
  const bool is_shared = self.use_count() > 1;
  const bool is_void = self.is_meta() || (open->draws && open->draws->take_back());
  const auto unused = std::make_shared<ComputedAhead>(x, is_void     ? at::Tensor()
                                                         : is_shared ? self.clone()
                                                                     : self);
  const auto rest = [unused, later = open->place + 1](Arguments given) {
    const at::Tensor offset = std::exchange(given[2], {}).toTensor();
    at::Tensor product = unused->take_for(tensor_at(given, 0));
    if (!product.defined()) {
      product = run_chain(later, Operator::linear, std::move(given), stock_product).front();
    }
    const NoInterceptionScope inside;
    return Results{product.add_(offset)};
  };
  const auto forget = c10::make_scope_exit([&] { unused->drop(); });
  at::Tensor result = installed_stages[open->place]
                          .load()
                          ->run(Operator::linear, {x, open->weight.lock(), bias}, rest)
                          .front();
  // `self` is the caller's own variable, so the result can have any shape and dtype.
  if (is_shared) self.copy_(result);
  if (!is_shared) self = std::move(result);
  return self;
}

}  // namespace

void register_products(torch::Library& aten) {
  aten.impl("t", TORCH_FN(intercept_t));
  aten.impl("mm", TORCH_FN(intercept_mm));
  aten.impl("addmm", TORCH_FN(intercept_addmm));
  aten.impl("linear", TORCH_FN(intercept_linear));
  aten.impl("matmul", TORCH_FN(intercept_matmul));
  aten.impl("add_.Tensor", TORCH_FN(intercept_add_));
}

}  // namespace thaw::detail
