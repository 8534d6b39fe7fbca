#include <thaw/fast/scope.h>

#include "compat/interceptor.h"
#include "fast/routes.h"

namespace thaw {
namespace {

using detail::InterceptorStage;

class FastStage final : public InterceptorStage {
 public:
  Product wants_product(const at::Tensor& x, const at::Tensor& /*weight*/,
                        int64_t columns) const override {
    return detail::is_large_product(x, columns) ? Product::alone : Product::unwanted;
  }

  bool wants(detail::Operator op, detail::ArgumentsRef arguments) const override {
    const auto* route = detail::find_fast_route(op);
    return route != nullptr && route->takes(arguments);
  }

  detail::Results run(detail::Operator op, detail::Arguments arguments,
                      const detail::RestOfChain& rest) const override {
    at::Tensor result;
    {
      const detail::NoInterceptionScope inside;
      result = detail::find_fast_route(op)->run(arguments);
    }
    return result.defined() ? detail::Results{result} : rest(std::move(arguments));
  }
};

const FastStage& fast_stage() {
  static const auto* const stage = new FastStage;
  return *stage;
}

}  // namespace

struct FastScope::State {
  explicit State(bool enabled)
      : on(enabled ? intercept("FastScope", InterceptorStage::Place::fast, fast_stage()) : nullptr),
        chain({.is_fast = enabled}) {}

  std::shared_ptr<void> on;
  detail::ChainScope chain;
};

FastScope::FastScope(bool enabled) : state_(std::make_unique<State>(enabled)) {}
FastScope::~FastScope() = default;

bool FastScope::is_active() { return detail::Chain::capture().is_fast; }

}  // namespace thaw
