// What TORCH_MODULE makes under thaw::hook_all.
#include <thaw/hooks/hooks.h>

#include "support/plain_models.h"
#include "support/testing.h"

namespace {

namespace nn = torch::nn;
using torch::Tensor;

struct OverloadedImpl : nn::Module {
  Tensor forward(const Tensor& x) { return x; }
  Tensor forward(const Tensor& x, int times) { return x * times; }
};
TORCH_MODULE(Overloaded);

struct FinalImpl final : nn::Module {
  Tensor forward(const Tensor& x) { return x; }
};
TORCH_MODULE(Final);

struct TreeImpl;
TORCH_MODULE(Tree);
struct TreeImpl : nn::Module {
  Tensor forward(const Tensor& x) { return child ? child->forward(x) : x; }
  Tree child{nullptr};
};

struct ReferenceImpl : nn::Module {
  Tensor& forward(Tensor& x) { return x.add_(1); }
};
TORCH_MODULE(Reference);

struct SealedImpl : nn::Module {
  virtual Tensor forward(Tensor x) final { return x; }
};
TORCH_MODULE(Sealed);

struct NoexceptImpl : nn::Module {
  virtual Tensor forward(Tensor x) noexcept { return x; }
};
TORCH_MODULE(Noexcept);

struct Declared;
struct TakesDeclaredImpl : nn::Module {
  Tensor forward(Tensor x, const Declared& /*config*/) { return x; }
};
TORCH_MODULE(TakesDeclared);

struct OwnCloneImpl : nn::Module {
  Tensor forward(Tensor x) { return x; }
  std::shared_ptr<OwnCloneImpl> clone(int /*seed*/) { return std::make_shared<OwnCloneImpl>(); }

 private:
  using Module::clone;
};
TORCH_MODULE(OwnClone);

struct SharedBaseImpl : virtual nn::Module {
  SharedBaseImpl() : nn::Module("Mine") {}
  Tensor forward(Tensor x) { return x; }
};
TORCH_MODULE(SharedBase);

struct SelfAwareImpl : nn::Cloneable<SelfAwareImpl> {
  SelfAwareImpl() { SelfAwareImpl::reset(); }
  void reset() override {
    layer = register_module("layer", nn::Linear(2, 2));
    run = [this](const Tensor& x) { return layer(x); };
  }
  virtual Tensor forward(Tensor x, const std::vector<std::unique_ptr<int>>& /*unused*/ = {}) const {
    return run(x);
  }
  nn::Linear layer{nullptr};
  std::function<Tensor(const Tensor&)> run;
};
TORCH_MODULE(SelfAware);

struct NoForwardImpl : nn::Module {};
TORCH_MODULE(NoForward);

struct StackImpl : nn::SequentialImpl {};
TORCH_MODULE(Stack);

struct Base : nn::Module {
  virtual Tensor forward(Tensor x) = 0;
};
struct VirtualImpl : Base {
  Tensor forward(Tensor x) override { return x + 1; }
};
TORCH_MODULE(Virtual);

struct ParentImpl : nn::Module {
  virtual Tensor forward(Tensor x, int times = 2) { return x * times; }
};
TORCH_MODULE(Parent);
struct ChildImpl : ParentImpl {
  Tensor forward(Tensor x, int times) override { return x * times * more[1]; }
  std::array<int, 64> more = {0, 2};
};
TORCH_MODULE(Child);

template <int Times>
struct Scaling : nn::Module {
  Tensor forward(const Tensor& x, int more = 0) const { return x * (Times + more); }

 protected:
  FORWARD_HAS_DEFAULT_ARGS({1, nn::AnyValue(0)})
};
TORCH_MODULE_IMPL(Triple, Scaling<3>);

thaw::HookHandle negate(const thaw::ModuleRef& model, const char* selector) {
  return thaw::on_output(model, selector, [](const thaw::Call&, Tensor y) { return -y; });
}

}  // namespace

TEST_CASE("a module that cannot be hooked compiles, and says why") {
  CHECK_SAME(Overloaded()->forward(torch::ones({1}), 2), torch::full({1}, 2));
  CHECK_FAILS(negate(Overloaded(), ""), "THAW_MODULE_WITH_SIGNATURE");
  CHECK_FAILS(negate(Final(), ""), "since its class is final");
  CHECK_FAILS(negate(Tree(), ""), "stands before the definition of its class");
  CHECK_FAILS(negate(Reference(), ""), "returns a reference");
  CHECK_FAILS(negate(Sealed(), ""), "THAW_HOOK_ALL_EXCEPT names it");
  CHECK_FAILS(negate(Noexcept(), ""), "is noexcept");
  CHECK_FAILS(negate(TakesDeclared(), ""), "only declared");
  CHECK_FAILS(negate(OwnClone(), ""), "its clone hides");
  CHECK_FAILS(negate(SharedBase(), ""), "a virtual base");
  CHECK(SharedBase()->name() == "Mine");
  CHECK_FAILS(negate(NoForward(), ""), "no public forward");
  CHECK_FAILS(negate(Stack(), ""), "one that is a template");
}

TEST_CASE("virtual, const and local modules become hookable") {
  struct LocalImpl : nn::Module {
    Tensor forward(const Tensor& x) { return x; }
  };
  TORCH_MODULE(Local);
  const auto one = torch::ones({1});
  Local local;
  const Virtual derived;
  nn::Sequential sequence(Triple{});
  const auto hooks = std::tuple(negate(local, ""), negate(derived, ""), negate(sequence, "0"));
  CHECK_SAME(local(one), -one);
  CHECK_SAME(std::shared_ptr<Base>(derived.ptr())->forward(one), -2 * one);
  CHECK_SAME(sequence->forward(one), -3 * one);
}

TEST_CASE("stock layers keep their type, and casts, clones and archives work as before") {
  STATIC_CHECK(std::is_same_v<nn::Linear::ContainedType, nn::LinearImpl>);
  CHECK(plain::Generator()->initialised == 2);
  plain::DoubleConv block(3, 4);
  block->eval();
  const std::shared_ptr<nn::Module> module = block.ptr();
  CHECK(module->name() == "plain::DoubleConvImpl");
  CHECK(dynamic_cast<plain::DoubleConvImpl*>(module.get()) == block.get());
  CHECK(module->as<plain::DoubleConvImpl>() == module->as<plain::DoubleConv>());

  const auto x = torch::randn({2, 3, 4, 4});
  const auto y = block(x);
  plain::DoubleConv copy(std::dynamic_pointer_cast<plain::DoubleConvImpl>(block->clone()));
  copy->eval();
  const auto hook = negate(copy, "");
  CHECK_SAME(copy(x), -y);
  nn::Sequential sequence(block);
  auto cloned = std::dynamic_pointer_cast<nn::SequentialImpl>(sequence->clone());
  cloned->eval();
  CHECK_SAME(cloned->forward(x), y);

  std::stringstream archive;
  torch::save(block, archive);
  plain::DoubleConv loaded(3, 4);
  torch::load(loaded, archive);
  loaded->eval();
  CHECK_SAME(loaded(x), y);
  CHECK_SAME(plain::DoubleConv(static_cast<const plain::DoubleConvImpl&>(*block))(x), y);
}

TEST_CASE("a clone whose reset keeps a pointer to it is whole and hookable") {
  const SelfAware original;
  const SelfAware copy(std::dynamic_pointer_cast<SelfAwareImpl>(original->clone()));
  const auto x = torch::randn({2});
  const auto hook = negate(copy, "");
  CHECK_SAME(copy->forward(x), -original->forward(x));
  CHECK_FALSE(copy->layer->weight.is_alias_of(original->layer->weight));
}

TEST_CASE("a holder serves where the bare class is named") {
  nn::Module parent;
  plain::DoubleConv block(nullptr);
  block = parent.register_module<plain::DoubleConvImpl>("block", plain::DoubleConv(3, 4));
  const auto hook = negate(parent, "block");
  *block = plain::DoubleConvImpl(3, 5);
  CHECK(block(torch::ones({2, 3, 4, 4})).size(1) == 5);
  CHECK_NOTHROW(hook.check_fired());
}

TEST_CASE("a module that no holder has made works as before, and says why it has no hooks") {
  const auto bare = std::make_shared<plain::BlockImpl>(4, 2, 0);
  const auto x = torch::randn({2, 3, 4});
  const auto y = bare->forward(x);
  plain::Block holder(bare);
  CHECK_SAME(holder(x), y);
  CHECK_SAME(nn::ModuleList(bare)[0]->as<plain::Block>()->forward(x, {}), y);
  CHECK_SAME(nn::Sequential(holder)->forward(x, Tensor()), y);
  CHECK(bare->as<plain::DoubleConv>() == nullptr);
  CHECK_FALSE(thaw::is_hooked(holder));
  CHECK_FAILS(negate(holder, ""), "was not made by its holder");
}

TEST_CASE("a subclass is found as its base, and keeps its own forward and hooks") {
  const Child child;
  const auto hook = negate(child, "");
  const auto one = torch::ones({1});
  const std::shared_ptr<nn::Module> module = child.ptr();
  CHECK_SAME(module->as<Parent>()->forward(one), -4 * one);
  CHECK_SAME(Parent(child.ptr())->forward(one, 3), -6 * one);
}

TEST_CASE("what cannot work as before throws") {
  nn::Sequential sequence(plain::DoubleConv(3, 4));
  CHECK_FAILS(sequence->at<plain::DoubleConvImpl>(0), "Attempted to cast module of type");
  CHECK(sequence->at<plain::DoubleConv::Impl>(0).out == 4);
}

TEST_CASE("a hook that a cast to the bare class bypasses says so") {
  const thaw::testing::LogCapture log;
  plain::DoubleConv block(3, 4);
  auto hook = negate(block, "");
  block->as<plain::DoubleConvImpl>()->forward(torch::ones({2, 3, 4, 4}));
  hook.remove();
  CHECK_THAT(log.lines.at(0), thaw::testing::ContainsSubstring("A cast to the bare class"));
}
