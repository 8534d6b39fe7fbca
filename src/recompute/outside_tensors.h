// The tensors that some code used but did not make: its inputs, parameters and buffers.
//
// They are found by watching the code's ops, so that a lambda needs no list of what it captures.
#pragma once

#include <vector>

#include <ATen/core/Tensor.h>
#include <c10/util/FunctionRef.h>

#include "compat/tensor.h"

namespace thaw::detail {

class OutsideTensors {
 public:
  /// Writing to an outside tensor that is on the autograd graph is an error, but for `arguments`,
  /// of which a replay can be given copies.
  static OutsideTensors watch(const std::vector<at::Tensor>& arguments,
                              c10::function_ref<void()> code);

  /// Runs `code` with the written tensors and the leaves' requires_grad as they were at first, then
  /// puts back what they are now. It is an error if one that was only read has changed.
  void replay(c10::function_ref<void()> code) const;

 private:
  class Watcher;

  struct Read {
    VersionMark version;
    at::DimVector shape;
  };

  struct Backup {
    Backup(const at::Tensor& tensor, VersionMark version);
    void restore() const;

    VersionMark version;
    at::Tensor memory;  // The tensor's, but writing through it counts as no change.
    at::Tensor value;
  };

  std::vector<Read> reads_;
  std::vector<std::pair<WeakTensor, bool>> leaves_;  // With their requires_grad.
  std::vector<Backup> backups_;                      // One from before each write.
};

}  // namespace thaw::detail
