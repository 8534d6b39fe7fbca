#include <thaw/hooks/hooks.h>

#include "support/testing.h"

namespace {

torch::nn::Sequential stock_chain() {
  torch::manual_seed(0);
  return torch::nn::Sequential(torch::nn::Linear(3, 3), torch::nn::ReLU(), torch::nn::Tanh());
}

torch::Tensor negated(const thaw::Call& /*call*/, const torch::Tensor& tensor) { return -tensor; }

}  // namespace

TEST_CASE("any child of a stock Sequential can be changed, and gets its slot back") {
  auto chain = stock_chain();
  const auto x = torch::randn({4, 3});
  const auto hidden = chain->at<torch::nn::LinearImpl>(0).forward(x);
  {
    const auto in = thaw::on_input(chain, "1", negated);
    const auto skip = thaw::around(
        chain, "2", [](const thaw::Call& call, const thaw::Next&) { return call.inputs(); });
    CHECK_SAME(chain->forward(x), (-hidden).relu());
    CHECK(chain[1]->as<torch::nn::ReLU>() != nullptr);
    CHECK_SAME(chain->clone()->as<torch::nn::Sequential>()->forward(x), hidden.relu().tanh());
  }
  CHECK_SAME(chain->forward(x), hidden.relu().tanh());
  CHECK_NOTHROW(chain->at<torch::nn::ReLUImpl>(1));
}

TEST_CASE("a stock Sequential's own hooks enclose those of its children") {
  auto chain = stock_chain();
  const auto x = torch::randn({4, 3});
  const auto expected = -chain->forward(-x + 1);
  const auto own_output =
      thaw::on_output(chain, "", [&](const thaw::Call& call, const torch::Tensor& y) {
        CHECK_SAME(call.input(0), -x);
        CHECK_SAME(y, expected);
      });
  const auto child_input =
      thaw::on_input(chain, "0", [](const thaw::Call&, const torch::Tensor& t) { return t + 1; });
  const auto own_input = thaw::on_input(chain, "", negated);
  const auto child_output = thaw::on_output(chain, "2", negated);
  chain->forward(x);
  CHECK_NOTHROW(own_output.check_fired());
  CHECK_FAILS(thaw::around(chain, "",
                           [](const thaw::Call& call, const thaw::Next&) { return call.inputs(); }),
              "Use thaw::nn::Sequential");
}

TEST_CASE("a slot passes several arguments and a tuple") {
  torch::nn::Sequential chain(torch::nn::GRU(3, 2));
  const auto x = torch::randn({4, 1, 3});
  const auto h = torch::randn({1, 1, 2});
  using Result = std::tuple<torch::Tensor, torch::Tensor>;
  const auto expected = chain->forward<Result>(x, -h);
  const auto in = thaw::on_input(chain, "0", negated, {.index = 1});
  const auto out = thaw::on_output(chain, "0", negated, {.index = 1});
  CHECK_SAME(std::get<1>(chain->forward<Result>(x, h)), -std::get<1>(expected));
}

TEST_CASE("a hook in a slot may remove itself or outlive the Sequential") {
  auto chain = stock_chain();
  const auto x = torch::randn({4, 3});
  const auto plain = chain->forward(x);
  thaw::HookHandle once;
  once = thaw::on_output(chain, "2", [&](const thaw::Call&, const torch::Tensor& y) {
    once.remove();
    return -y;
  });
  CHECK_SAME(chain->forward(x), -plain);
  CHECK_SAME(chain->forward(x), plain);

  auto survivor = thaw::on_output(chain, "**", negated);
  const std::weak_ptr<torch::nn::Module> child = chain[0];
  chain = nullptr;
  CHECK(child.expired());
  survivor.remove();
}
