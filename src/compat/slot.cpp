#include "compat/slot.h"

#include "compat/private_member.h"

namespace thaw::detail {

THAW_PRIVATE_MEMBER(AnyModuleContent, &torch::nn::AnyModule::content_);

namespace {

using torch::nn::AnyModulePlaceholder;

std::unique_ptr<AnyModulePlaceholder>& content_of(torch::nn::AnyModule& slot) {
  return slot.*member_pointer(AnyModuleContent{});
}

/// libtorch prints this name if Sequential::at<T> meets it.
struct HookedSlot_UseIndexThenAs final : AnyModulePlaceholder {
  HookedSlot_UseIndexThenAs(std::shared_ptr<AnyModulePlaceholder> original,
                            std::shared_ptr<SlotWrapper> wrapper)
      : AnyModulePlaceholder(typeid(HookedSlot_UseIndexThenAs)),
        original(std::move(original)),
        wrapper(std::move(wrapper)) {}

  SlotValue forward(SlotValues&& arguments) override {
    const auto kept = wrapper;  // A hook that removes itself destroys this object.
    return kept->forward(std::move(arguments), [module = original](SlotValues given) {
      return module->forward(std::move(given));
    });
  }

  std::shared_ptr<torch::nn::Module> ptr() override { return original->ptr(); }

  std::unique_ptr<AnyModulePlaceholder> copy() const override {
    return std::make_unique<HookedSlot_UseIndexThenAs>(original, wrapper);
  }

  std::unique_ptr<AnyModulePlaceholder> clone_module(
      std::optional<at::Device> device) const override {
    return original->clone_module(device);
  }

  std::shared_ptr<AnyModulePlaceholder> original;
  std::shared_ptr<SlotWrapper> wrapper;
};

using WrappedContent = HookedSlot_UseIndexThenAs;

}  // namespace

void wrap_slot(torch::nn::AnyModule& slot, std::shared_ptr<SlotWrapper> wrapper) {
  auto& content = content_of(slot);
  content = std::make_unique<WrappedContent>(std::move(content), std::move(wrapper));
}

void unwrap_slot(torch::nn::AnyModule& slot) {
  auto& content = content_of(slot);
  content = dynamic_cast<WrappedContent&>(*content).original->copy();
}

std::shared_ptr<SlotWrapper> wrapper_of(torch::nn::AnyModule& slot) {
  const auto* wrapped = dynamic_cast<WrappedContent*>(content_of(slot).get());
  return wrapped != nullptr ? wrapped->wrapper : nullptr;
}

}  // namespace thaw::detail
