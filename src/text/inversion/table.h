// An encoder's embedding table, and all that must change size with it.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/module_ref.h>
#include <thaw/text/vocabulary.h>

namespace thaw::detail {

/// Borrows from the encoder: use it within one call.
class EmbeddingTable {
 public:
  /// `path` names the table or its module. If it is empty the table is searched for.
  EmbeddingTable(std::string_view caller, const ModuleRef& encoder, std::string_view path);

  const at::Tensor& weight() const { return weights_.front(); }
  int64_t rows() const { return weight().size(0); }
  int64_t width() const { return weight().size(1); }
  /// The modules that have it as their weight: its own, and a tied head.
  const std::vector<ModuleRef>& owners() const { return owners_; }

  /// What the spare rows held that placeholders have taken. The table keeps it, for unloading.
  at::Tensor displaced_rows() const;

  /// New contents, made before anything changes.
  struct Edit {
    at::Tensor weight;
    std::vector<at::Tensor> biases;
  };
  /// Row i is the present row order[i], or zeros where that is rows(). Rows from `first` on are
  /// then overwritten with `values`.
  Edit prepare(const at::Tensor& order, int64_t first, const at::Tensor& values) const;
  /// Every holder of the table sees the result. A gradient that it had is dropped.
  void commit(const Edit& edit, const at::Tensor& displaced_rows) const;

 private:
  std::vector<at::Tensor> weights_;  // The table under each of its names.
  std::vector<at::Tensor> biases_;   // Those of tied heads, which have an entry for each row.
  std::vector<ModuleRef> owners_;
};

struct PlaceholderRows {
  std::string token;
  int64_t first = 0;
  int64_t count = 0;
};

/// In the order of their ids. No `tokens` means all. "tok_1" may be listed beside "tok", as
/// load_textual_inversion returns them. Any other token, or a missing row, is an Error.
std::vector<PlaceholderRows> select_placeholders(std::string_view caller,
                                                 const text::Vocabulary& tokenizer,
                                                 const EmbeddingTable& table,
                                                 const std::vector<std::string>& tokens);

/// An Error from `caller` if a TrainableTokens lives on the table.
void check_not_training(std::string_view caller, const EmbeddingTable& table);

}  // namespace thaw::detail
