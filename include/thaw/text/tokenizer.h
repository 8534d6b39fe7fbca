// Text to ids and back, for BERT (WordPiece) and XLM-RoBERTa (SentencePiece).
//
// Any number of threads may call a Tokenizer's const functions at once. Adding or removing tokens
// needs it to oneself. A copy is cheap, and tokens added to it do not reach the original.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include <ATen/core/Tensor.h>

#include <thaw/core/api.h>
#include <thaw/text/vocabulary.h>

namespace thaw::detail {
class TokenizerState;
}

namespace thaw::text {

/// One text is `cls A sep`. A pair is `cls A sep B sep`; XLM-RoBERTa doubles the middle sep.
struct SpecialTokens {
  std::string cls;   ///< Starts a sequence. XLM-RoBERTa's bos.
  std::string sep;   ///< Ends a text. XLM-RoBERTa's eos.
  std::string pad;   ///< Fills a batch.
  std::string unk;   ///< Stands for what the vocabulary cannot spell.
  std::string mask;  ///< Hides a token from a masked language model.
};

enum class Side { right, left };

/// Which text of a pair loses tokens.
enum class Truncation { longest_first, only_first, only_second };

/// Subword regularisation: a split is drawn with probability proportional to P(split)^alpha, from
/// libtorch's default CPU generator.
struct Sampling {
  /// 0 makes all splits equally likely; larger values favour the best one.
  double alpha = 0.1;
  /// Draws among this many of the best splits (at most 512), or else among all.
  std::optional<int64_t> nbest;
};

struct EncodeOptions {
  /// Cuts the result to this many ids, special tokens included. Tokenizer::max_length() is the
  /// model's limit. By default nothing is cut.
  std::optional<int64_t> max_length;
  /// Which text of a pair is cut.
  Truncation truncation = Truncation::longest_first;
  /// The end that is cut off. By default the folder's truncation_side, else the right.
  std::optional<Side> truncation_side;
  /// Whether cls and sep are put around the text.
  bool add_special_tokens = true;
  /// Treats "[SEP]" or "</s>" inside the text as ordinary characters.
  bool split_special_tokens = false;
  /// XLM-RoBERTa only: a random split in place of the best.
  std::optional<Sampling> sampling;
};

/// Three lists of one length.
struct Encoding {
  std::vector<int64_t> ids;
  std::vector<int64_t> type_ids;             ///< 1 for the second text of a BERT pair, else 0.
  std::vector<int64_t> special_tokens_mask;  ///< 1 for the tokens that were put around the text.
};

struct PadOptions {
  /// The length of every row; a longer row is an error. By default that of the longest.
  std::optional<int64_t> length;
  /// Rounds the length up.
  int64_t multiple_of = 1;
  /// Where the padding goes. By default the folder's padding_side, else the right.
  std::optional<Side> side;
  /// By default current_device().
  std::optional<at::Device> device;
};

/// int64 tensors of shape [batch, length].
struct TokenBatch {
  at::Tensor input_ids;
  at::Tensor attention_mask;  ///< 0 at the padding, else 1.
  at::Tensor token_type_ids;
  at::Tensor special_tokens_mask;  ///< 1 at the padding too.
};

struct AddedTokenOptions {
  /// A special token is matched exactly as written, and decode can skip it. Any other is matched
  /// after normalisation, so an uncased tokenizer finds it in either case.
  bool special = false;
  /// Matches only where no letter, digit or underscore touches it.
  bool single_word = false;
};

struct DecodeOptions {
  /// Leaves out cls, sep, pad, unk, mask and added special tokens.
  bool skip_special_tokens = false;
};

/// Turns text into the ids of a model, and back.
class THAW_API Tokenizer final : public Vocabulary {
 public:
  /// Made by load_tokenizer.
  explicit Tokenizer(std::shared_ptr<const detail::TokenizerState> state);
  Tokenizer(const Tokenizer&) = default;
  Tokenizer& operator=(const Tokenizer&) = default;

  /// Text is UTF-8. A byte that is not counts as U+FFFD.
  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode_pair(std::string_view first, std::string_view second,
                       const EncodeOptions& options = {}) const;

  /// Cuts and frames ids that have no special tokens around them yet.
  Encoding encode_ids(const std::vector<int64_t>& ids, const EncodeOptions& options = {}) const;
  Encoding encode_id_pair(const std::vector<int64_t>& first, const std::vector<int64_t>& second,
                          const EncodeOptions& options = {}) const;

  TokenBatch encode_batch(const std::vector<std::string>& texts, const EncodeOptions& options = {},
                          const PadOptions& padding = {}) const;
  TokenBatch encode_pair_batch(const std::vector<std::string>& firsts,
                               const std::vector<std::string>& seconds,
                               const EncodeOptions& options = {},
                               const PadOptions& padding = {}) const;
  /// A batch from rows that were encoded earlier. A row needs only its ids.
  TokenBatch pad(const std::vector<Encoding>& rows, const PadOptions& padding = {}) const;

  /// The tokens of encode(text), without the special tokens around them.
  std::vector<std::string> tokenize(std::string_view text) const;
  std::string decode(const std::vector<int64_t>& ids, const DecodeOptions& options = {}) const;

  /// An unknown token gives the id of unk; find() tells them apart.
  int64_t token_to_id(std::string_view token) const;
  std::vector<int64_t> tokens_to_ids(const std::vector<std::string>& tokens) const;
  /// An id outside the vocabulary is an error.
  std::string id_to_token(int64_t id) const;
  std::vector<std::string> ids_to_tokens(const std::vector<int64_t>& ids) const;
  /// Every token, added ones included, in the order of their ids.
  std::vector<std::string> tokens() const;

  const SpecialTokens& special_tokens() const;
  /// For ids that already have their special tokens: 1 at each, wherever it stands.
  std::vector<int64_t> special_tokens_mask(const std::vector<int64_t>& ids) const;

  /// The most ids that the model takes, if its folder says.
  std::optional<int64_t> max_length() const;

  int64_t size() const override;
  std::optional<int64_t> find(std::string_view token) const override;
  /// A token that the vocabulary has keeps its id. The model's table does not grow: for that see
  /// textual_inversion.h.
  void add_tokens(const std::vector<std::string>& tokens) override;
  void add_tokens(const std::vector<std::string>& tokens, const AddedTokenOptions& options);
  void remove_tokens(const std::vector<std::string>& tokens) override;

  /// Writes files that load_tokenizer and transformers' AutoTokenizer read, and returns their
  /// paths. With a `prefix`, their names start with it and a hyphen.
  std::vector<std::filesystem::path> save(const std::filesystem::path& folder,
                                          std::string_view prefix = {}) const;

 private:
  std::shared_ptr<const detail::TokenizerState> state_;
};

struct TokenizerOptions {
  /// Those that are not empty replace the folder's. One that the vocabulary lacks is added to it.
  SpecialTokens special_tokens;
  /// Replaces the folder's length limit.
  std::optional<int64_t> max_length;
  /// WordPiece only: replaces the folder's do_lower_case.
  std::optional<bool> lowercase;
  /// The prefix that the files were saved with.
  std::string prefix;
};

/// Reads a Hugging Face model folder, or a lone vocab.txt, SentencePiece model or tokenizer.json.
THAW_API std::shared_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& path,
                                                   const TokenizerOptions& options = {});

}  // namespace thaw::text
