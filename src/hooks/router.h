// Choosing the route to each module of a model, and putting hooks on it.
#pragma once

#include <map>

#include <thaw/core/tree.h>

#include "hooks/routes.h"

namespace thaw::detail {

/// One hook on one module, until it is destroyed.
class Attachment {
 public:
  Attachment() = default;
  Attachment(Attachment&&) noexcept = default;
  Attachment& operator=(Attachment&&) = delete;
  ~Attachment();

  bool has_fired() const;
  /// Why the hook might not run although its module does: sentences with a leading space, or none.
  const std::string& blind_spot() const { return blind_spot_; }
  const std::string& name() const { return name_; }
  /// Whether the module is hookable, but kept where it can only be called through a cast.
  bool needs_cast() const { return needs_cast_; }

  /// The observer sees only the thread that attached the hook. This adds the calling thread, for as
  /// long as the result is kept.
  std::shared_ptr<void> extend_to_this_thread() const;

 private:
  friend class Router;

  void add(Site site, HookSpec spec);

  std::vector<std::pair<Site, std::weak_ptr<Hook>>> hooks_;
  std::shared_ptr<Watch> watch_;
  std::string name_;
  std::string blind_spot_;
  bool needs_cast_ = false;
};

class Router {
 public:
  explicit Router(const ModuleRef& model);

  HookRoute route(const ModuleRef& module) const;

  /// A module that this kind of hook cannot reach is an Error from `caller` that names the remedy.
  Attachment attach(std::string_view caller, const HookSpec& spec) const;

 private:
  struct Parents {
    std::vector<std::pair<torch::nn::SequentialImpl*, size_t>> slots;
    bool has_other = false;  // A parent that is not a Sequential.
    bool has_list = false;   // A ModuleList or a ModuleDict.
  };

  /// Whether another layer of the model would look the same to the observer.
  bool has_double(const ModuleRef& module, const LayerKey& key) const;
  void check_reach(std::string_view caller, const HookSpec& spec, HookRoute route) const;
  static void attach_to_ends(Attachment& attachment, HookSpec spec);

  ModuleRef model_;
  std::map<const void*, Parents> parents_;
  std::multimap<const void*, std::pair<const void*, LayerKey>> layers_by_weight_;
};

}  // namespace thaw::detail
