// What thaw assumes of libtorch beyond its documentation. A failure here says which assumption a
// new libtorch has broken.
#include "compat/deferred.h"
#include "compat/fusion.h"
#include "compat/gradient.h"
#include "compat/graph.h"
#include "compat/members.h"
#include "compat/op_watcher.h"
#include "compat/operators.h"
#include "compat/saved_tensors.h"
#include "compat/slot.h"
#include "compat/tensor.h"
#include "compat/tensor_note.h"
#include "compat/tree_digest.h"
#include "support/testing.h"

using namespace thaw::detail;

TEST_CASE("a weak tensor lets its data go, and a mark follows changes in place") {
  auto tensor = torch::zeros({3});
  const WeakTensor weak(tensor);
  const VersionMark mark(tensor);
  CHECK(weak.is(tensor));
  CHECK(memory_of(tensor) == memory_of(tensor.view({1, 3})));
  tensor.view({1, 3}).add_(1);
  count_change(tensor);
  CHECK(mark.changes_since() == 2);
  mark.rewind();
  CHECK(version_of(tensor) == 0);
  tensor.reset();
  CHECK(weak.expired());
  CHECK_FALSE(weak.lock().defined());
  const VersionMark of_temporary(torch::zeros({1}));
  CHECK(of_temporary.tensor_is_gone());
}

TEST_CASE("tensors are made over memory, and their overlap is known") {
  const auto values = torch::arange(6.0);
  const auto view = view_of(values.storage(), torch::kFloat, {2}, {2}, 1);
  CHECK_SAME(view, torch::tensor({1, 3}));
  set_lazy_flags(view, false, true);
  CHECK_SAME(view, torch::tensor({-1, -3}));
  CHECK_FALSE(can_fuse({view}));
  CHECK(in_plain_memory(view).data_ptr<float>()[1] == -3);
  CHECK(can_fuse({values, {}}));
  CHECK(is_expanded(values.expand({2, 6})));
  CHECK(overlap_in_part(values, values.narrow(0, 1, 2)));
  CHECK_FALSE(overlap_in_part(values, values));

  const auto [indices, entries] = indices_and_values(values.to_sparse());
  CHECK_NOTHROW(check_sparse_parts({indices, entries}, {6}, torch::kSparse, true));
  CHECK_THROWS_AS(check_sparse_parts({indices, entries}, {5}, torch::kSparse, true), c10::Error);
}

TEST_CASE("a note stays with a parameter, and disturbs neither gradients nor hooks") {
  torch::nn::Linear layer(2, 1);
  int hooks_run = 0;
  const bool hook_first = GENERATE(true, false);
  const auto hook = [&] { layer->bias.register_hook([&](const torch::Tensor&) { ++hooks_run; }); };
  if (hook_first) hook();
  CHECK(note_on<int>(layer->bias) == nullptr);
  set_note(layer->bias, 7);
  set_note(layer->bias, 0.5);
  if (!hook_first) hook();
  layer->to(torch::kDouble);
  layer(torch::ones({3, 2}, torch::kDouble)).sum().backward();
  CHECK(layer->bias.grad().item<double>() == 3);
  CHECK(hooks_run == 1);
  CHECK(*note_on<int>(layer->bias) == 7);
  CHECK(note_on<int>(layer->bias.detach()) == nullptr);
}

TEST_CASE("autograd's graph is read and rewired") {
  const auto leaf = torch::ones({2}, torch::requires_grad());
  const auto other = torch::ones({2}, torch::requires_grad());
  const auto is_leaf = [&](const torch::Tensor& found) { return found.is_same(leaf); };
  CHECK(all_leaves_of(leaf.exp(), is_leaf));
  CHECK_FALSE(all_leaves_of(leaf * other, is_leaf));

  const auto target = other * 3;
  send_gradients(leaf, target);
  CHECK(sends_gradients(leaf, target));
  const auto doubled = leaf * 2;
  bool kept = false;
  doubled.register_hook([&](const torch::Tensor&) { kept = backward_keeps_graph(); });
  doubled.sum().backward({}, /*retain_graph=*/true);
  CHECK(kept);
  CHECK_FALSE(leaf.grad().defined());
  CHECK_SAME(other.grad(), torch::full({2}, 6));
}

TEST_CASE("the gradient of a view is seen after the view has changed in place") {
  const auto view = (torch::ones({4}, torch::requires_grad()) * 1).narrow(0, 1, 2);
  torch::Tensor seen;
  watch_gradient(view, [&](const torch::Tensor& gradient, bool) { return seen = gradient; });
  view.mul_(5).sum().backward();
  CHECK_SAME(seen, torch::full({2}, 5));
}

TEST_CASE("what autograd saves is caught") {
  const auto x = torch::ones({2}, torch::requires_grad());
  torch::Tensor y;
  int uses = 0;
  const auto saved =
      catch_saved_tensors([&] { y = x.sin(); }, [&] { ++uses; }, [] { return false; });
  REQUIRE(saved.size() == 1);
  saved[0]->value = torch::zeros({2});
  y.sum().backward();
  CHECK(uses == 1);
  CHECK_SAME(x.grad(), torch::ones({2}));
}

TEST_CASE("a deferred tensor is computed when an operator first reads it") {
  int runs = 0;
  const auto tensor = deferred_tensor({2}, {1}, torch::kFloat, [&] {
    ++runs;
    return torch::full({2}, 3.0F);
  });
  CHECK((is_deferred(tensor) && tensor.size(0) == 2 && runs == 0));
  CHECK_SAME(tensor + tensor, torch::full({2}, 6));
  CHECK(runs == 1);
}

TEST_CASE("operators are watched with their arguments") {
  const auto x = torch::ones({2});
  std::vector<std::string> seen;
  {
    const OpWatcher watcher([&](const Operation& operation) {
      if (operation.is_outermost && operation.inputs[0].toTensor().is_same(x)) {
        seen.emplace_back(operation.name());
      }
    });
    x.sum();
  }
  CHECK(seen == std::vector<std::string>{"aten::sum"});
}

TEST_CASE("the undocumented operators compute what the documented ones do") {
  torch::manual_seed(0);
  const auto x = torch::randn({5, 4}), weight = torch::randn({3, 4}), bias = torch::randn({3});
  REQUIRE(has_onednn_linear() == at::hasMKLDNN());
  if (has_onednn_linear()) {
    CHECK_CLOSE(onednn_linear(x, weight, bias), torch::linear(x, weight, bias), 1e-5);
  }
  const auto stock = x.clone().requires_grad_();
  stock.mutable_grad() = x.sin();
  torch::optim::AdamW({stock}, torch::optim::AdamWOptions(0.1).weight_decay(0.5)).step();
  fused_adamw({{x}, {x.sin()}, {x * 0}, {x * 0}}, 1, 0.1, 0.9, 0.999, 0.5, 1e-8);
  CHECK_CLOSE(x, stock, 1e-6);

  torch::manual_seed(7);
  const auto drawn = torch::rand({2});
  CHECK_SAME(torch::rand({2}, new_generator(torch::kCPU, 7)), drawn);
  CHECK(default_generators().front().current_seed() == 7);
}

TEST_CASE("the private members of modules and schedulers are where they were") {
  torch::nn::Sequential model(torch::nn::Conv2d(torch::nn::Conv2dOptions(1, 1, 3).padding({1, 2})));
  CHECK(padding_of(model->at<torch::nn::Conv2dImpl>(0)) ==
        std::vector<std::pair<int64_t, int64_t>>{{1, 1}, {2, 2}});
  const auto before = tree_digest(model);
  model->push_back(torch::nn::ReLU());
  CHECK(tree_digest(model) != before);
  torch::nn::ReLUImpl renamed;
  name_after(renamed, typeid(int));
  CHECK(renamed.name() == "int");

  torch::optim::SGD optimizer(model->parameters(), 0.1);
  torch::optim::StepLR steps(optimizer, 5);
  steps.step();
  CHECK(*std::get<unsigned*>(fields_of(steps).at("step_count")) == 1);
  torch::optim::ReduceLROnPlateauScheduler plateau(optimizer);
  plateau.step(0.25F);
  CHECK(*std::get<float*>(fields_of(plateau).at("best")) == 0.25F);
}

TEST_CASE("a Sequential calls the wrapper of its slot") {
  struct Twice : SlotWrapper {
    SlotValue forward(SlotValues arguments, const SlotForward& original) override {
      return SlotValue(original(std::move(arguments)).get<torch::Tensor>() * 2);
    }
  };
  torch::nn::Sequential model(torch::nn::Identity{});
  wrap_slot(*model->begin(), std::make_shared<Twice>());
  CHECK_SAME(model->forward(torch::ones({1})), torch::full({1}, 2));
  unwrap_slot(*model->begin());
  CHECK(wrapper_of(*model->begin()) == nullptr);
  CHECK_SAME(model->forward(torch::ones({1})), torch::ones({1}));
}
