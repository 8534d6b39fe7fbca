// One module of an exported model. It holds tensors, a mode and hooks. The root runs the graph.
#pragma once

#include <algorithm>
#include <memory>

#include "compat/members.h"
#include "core/foreign_module.h"
#include "core/messages.h"
#include "core/paths.h"
#include "exported/instance.h"

namespace thaw::detail::exported {

/// What a module does that does not depend on its base class.
class ModulePart : public HookOwner, public ForeignModule {
 public:
  /// Names `module` after its Python class, gives it its tensors, and enters it in the instance.
  ModulePart(torch::nn::Module& module, std::shared_ptr<Instance> instance, size_t index);

  const HookSite& thaw_hook_site() const override { return site_; }
  bool is_container() const override;
  bool is_transient(std::string_view buffer) const override;
  std::vector<Reader> readers_of(const at::Tensor& parameter) const override;

 protected:
  ~ModulePart() = default;

  void check_mode(bool training) const;
  /// Its own tensors. As in Python, integers stay integers.
  void convert(std::optional<at::Device> device, std::optional<at::ScalarType> dtype,
               bool non_blocking);

  const std::shared_ptr<Instance> instance_;

 private:
  size_t index_;
  HookSite site_;
  std::vector<size_t> weights_;
};

template <class Base>
class ExportedModule : public Base, public ModulePart {
 public:
  ExportedModule(std::shared_ptr<Instance> instance, size_t index)
      : ModulePart(*this, std::move(instance), index) {}

  void train(bool on = true) override {
    check_mode(on);
    Base::train(on);
  }

  void to(at::Device device, at::ScalarType dtype, bool non_blocking = false) override {
    for (const auto& child : this->children()) child->to(device, dtype, non_blocking);
    convert(device, dtype, non_blocking);
  }
  void to(at::ScalarType dtype, bool non_blocking = false) override {
    for (const auto& child : this->children()) child->to(dtype, non_blocking);
    convert({}, dtype, non_blocking);
  }
  void to(at::Device device, bool non_blocking = false) override {
    for (const auto& child : this->children()) child->to(device, non_blocking);
    convert(device, {}, non_blocking);
  }
};

}  // namespace thaw::detail::exported
