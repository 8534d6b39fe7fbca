// All that one Lora owns.
#pragma once

#include <list>
#include <memory>
#include <set>
#include <string>
#include <vector>

#include "adapt/file_names.h"
#include "adapt/site.h"
#include "adapt/whole_tensors.h"

namespace thaw::detail {

/// An adapter that has not yet touched its model.
struct LoraPlan {
  /// Those of the layers for which nothing else was said.
  lora::Settings settings;
  std::list<lora::Update> updates = {};
  /// The names of the tensors that are saved whole, and those among them that train.
  std::set<std::string> whole = {}, training = {};
  LoraBase base = {};
  bool is_new = true;
  /// PEFT's option of that name.
  std::string bias = "none";
};

class LoraState {
 public:
  /// Changes nothing in the model but its hold on the interceptor.
  LoraState(std::string_view caller, const ModuleRef& model, LoraPlan plan);
  ~LoraState();
  LoraState(const LoraState&) = delete;
  LoraState& operator=(const LoraState&) = delete;

  /// Freezes the base and puts the updates on it.
  void install();

  std::vector<at::Tensor> parameters() const;
  void merge();
  void unmerge();
  bool is_merged() const { return !merges_.empty(); }
  /// These two nest.
  void disable();
  void enable();
  void check_enabled(std::string_view caller) const;
  /// Names the updates that took no part in any forward, unless a loaded adapter has had none.
  void warn_of_idle_updates() const;

  const LoraPlan plan;
  const lora::FileNames names;
  lora::WholeTensors whole;
  /// Their paths.
  std::set<std::string> softmax_heads;

 private:
  struct Merge {
    at::Tensor weight, original;
    /// Of the merged values.
    uint64_t checksum = 0;
  };

  void put_on();
  void take_off();
  void check_mergeable() const;
  void warn_of_unseen_heads() const;
  void add_into_weights();

  /// A tied one comes once.
  StateDict base_parameters_;
  lora::Switches switches_;
  std::shared_ptr<void> interception_;
  std::list<TrainingPin> pins_;
  std::list<lora::Site> sites_;
  std::vector<Merge> merges_;
  int disabled_scopes_ = 0;
  bool merges_again_ = false;
};

}  // namespace thaw::detail
