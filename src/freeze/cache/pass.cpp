#include "freeze/cache/pass.h"

#include <algorithm>

#include <ATen/core/grad_mode.h>

#include "core/messages.h"
#include "hooks/replay.h"

namespace thaw::detail {
namespace {

bool any_needs_gradient(const std::vector<at::Tensor>& tensors) {
  return at::GradMode::is_enabled() && std::ranges::any_of(tensors, [](const auto& t) {
           return t.defined() && t.requires_grad();
         });
}

/// Masks and indices are small and have no NaN, so they are kept for every stage.
void forget_floating_values(std::vector<RowPiece>& pieces) {
  for (auto& piece : pieces) {
    if (piece.values.defined() && piece.values.is_floating_point()) piece.values.reset();
  }
}

}  // namespace

CachePass::CachePass(std::string_view caller, RowStore& store, const Examples& examples,
                     std::vector<std::string> stage_names)
    : caller_(caller),
      store_(store),
      examples_(examples),
      batch_(caller, examples),
      names_(std::move(stage_names)) {}

CachePass::Tensors CachePass::call(std::string_view name, const Tensors& inputs,
                                   const Stage& stage) {
  if (bypassed_ || next_ == names_.size()) return stage(inputs);
  if (name != names_[next_]) {
    fail(caller_, quote(name), " ran when ", quote(names_[next_]),
         " was due. Stages must run once each, in the order of their registration.");
  }
  if (any_needs_gradient(inputs)) {
    if (next_ > 0) {
      fail(caller_, "something between ", quote(names_[next_ - 1]), " and ", quote(name),
           " trains. Freeze it, make it a stage, or end the stages before it.");
    }
    bypassed_ = true;
    return stage(inputs);
  }

  if (next_ == 0) look_up(inputs);
  const std::span<const int64_t> misses(misses_);
  const size_t together = store_.options().batch_misses ? misses.size() : 1;
  for (size_t i = 0; i < misses.size(); i += together) {
    compute(misses.subspan(i, together), inputs, stage);
  }
  Tensors outputs = join_outputs();
  stage_was_cached() = true;
  ++next_;
  for (const int64_t row : misses) {
    if (next_ == names_.size()) {
      store_.offer(examples_.ids[row], computed_[row]);
      computed_[row] = {};
    } else {
      forget_floating_values(computed_[row].stages.back());
    }
  }
  return outputs;
}

void CachePass::finish() const {
  if (bypassed_ || next_ == names_.size()) return;
  fail(caller_, "the stage ", quote(names_[next_]),
       " did not run, or was called through a cast to ", "its bare Impl, which no hook sees.");
}

void CachePass::look_up(const Tensors& inputs) {
  const auto main =
      std::ranges::find_if(inputs, [&](const auto& t) { return batch_.is_batched(t); });
  if (main == inputs.end()) {
    fail(caller_, "there are ", batch_.size(), " ids, but no input of the first stage has ",
         batch_.size(), " as its first dimension.");
  }
  computed_.resize(batch_.size());
  for (int64_t row = 0; row < batch_.size(); ++row) {
    computed_[row].digest = batch_.digest(*main, row);
    hits_.push_back(store_.find(examples_.ids[row], computed_[row].digest));
    if (!hits_.back()) misses_.push_back(row);
  }
}

void CachePass::compute(std::span<const int64_t> rows, const Tensors& inputs, const Stage& stage) {
  const Tensors outputs = stage(batch_.take(inputs, rows));
  if (any_needs_gradient(outputs)) {
    fail(caller_, "the output of ", quote(names_[next_]),
         " depends on a tensor that trains, although the stages are frozen.");
  }
  for (const int64_t row : rows) computed_[row].stages.emplace_back();
  for (const auto& output : outputs) {
    auto pieces = batch_.split(output, rows);
    for (size_t i = 0; i < rows.size(); ++i) {
      computed_[rows[i]].stages.back().push_back(std::move(pieces[i]));
    }
  }
}

CachePass::Tensors CachePass::join_outputs() {
  const auto pieces_of = [&](int64_t row) -> const std::vector<RowPiece>& {
    return (hits_[row] ? *hits_[row] : computed_[row]).stages[next_];
  };
  std::vector<std::vector<const RowPiece*>> columns(pieces_of(0).size());
  for (int64_t row = 0; row < batch_.size(); ++row) {
    if (pieces_of(row).size() != columns.size()) {
      fail(caller_, quote(names_[next_]), " returned ", columns.size(), " tensors for one row and ",
           pieces_of(row).size(), " for another.");
    }
    for (size_t i = 0; i < columns.size(); ++i) columns[i].push_back(&pieces_of(row)[i]);
  }
  Tensors outputs;
  outputs.reserve(columns.size());
  for (const auto& column : columns) outputs.push_back(batch_.join(column));
  return outputs;
}

}  // namespace thaw::detail
