// Text to ids and back, by BPE, WordPiece or SentencePiece's unigram model.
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

namespace thaw::detail::tokenizing {
class TokenizerState;
}

namespace thaw::text {

/// The tokens that have a role. One that the tokenizer lacks is empty: GPT-2 has no pad, for one.
struct SpecialTokens {
  std::string cls;   ///< Starts an encoder's sequence.
  std::string sep;   ///< Ends each of its texts.
  std::string pad;   ///< Fills a batch.
  std::string unk;   ///< Stands for what the vocabulary cannot spell.
  std::string mask;  ///< Hides a token from a masked language model.
  std::string bos;   ///< Starts a document.
  std::string eos;   ///< Ends one.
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
  /// Whether the text gets the tokens that the model expects around it, such as cls and sep.
  bool add_special_tokens = true;
  /// Treats "[SEP]" or "</s>" inside the text as ordinary characters.
  bool split_special_tokens = false;
  /// Unigram models only: a random split in place of the best.
  std::optional<Sampling> sampling;
  /// Also fills Encoding's offsets, word_ids and sequence_ids.
  bool offsets = false;
};

/// The bytes [begin, end) of a text, as it was given. They are whole characters, so the tokens that
/// share a character overlap. As in transformers, some tokenizers include the space before a word.
struct Offsets {
  int64_t begin = 0;
  int64_t end = 0;

  bool operator==(const Offsets&) const = default;
};

/// Lists of one length. The last three are empty, unless EncodeOptions::offsets is set or the
/// input was words.
struct Encoding {
  std::vector<int64_t> ids;
  std::vector<int64_t> type_ids;             ///< 1 for the second text of a BERT pair, else 0.
  std::vector<int64_t> special_tokens_mask;  ///< 1 for the tokens that were put around the text.
  /// Where each token came from in its own text or word. {0, 0} for those put around the text.
  std::vector<Offsets> offsets;
  /// The number of each token's word in its own text. -1 for those put around the text.
  std::vector<int64_t> word_ids;
  /// 0 for the first text, 1 for the second. -1 for the tokens that were put around them.
  std::vector<int64_t> sequence_ids;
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
  /// Leaves out the SpecialTokens and added special tokens.
  bool skip_special_tokens = false;
};

/// Turns text into the ids of a model, and back.
class THAW_API Tokenizer final : public Vocabulary {
 public:
  /// Made by load_tokenizer.
  explicit Tokenizer(std::shared_ptr<const detail::tokenizing::TokenizerState> state);
  Tokenizer(const Tokenizer&) = default;
  Tokenizer& operator=(const Tokenizer&) = default;

  /// Text is UTF-8. A byte that is not counts as U+FFFD.
  Encoding encode(std::string_view text, const EncodeOptions& options = {}) const;
  Encoding encode_pair(std::string_view first, std::string_view second,
                       const EncodeOptions& options = {}) const;

  /// For text that is already split into words. Each is spelt as it would be after a space, which
  /// matters to byte-level models. word_ids index `words`; a word may have no token at all.
  Encoding encode_words(const std::vector<std::string>& words,
                        const EncodeOptions& options = {}) const;
  Encoding encode_word_pair(const std::vector<std::string>& first,
                            const std::vector<std::string>& second,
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
  /// Bytes that spell no character become U+FFFD. For text as it is generated, see StreamDecoder.
  std::string decode(const std::vector<int64_t>& ids, const DecodeOptions& options = {}) const;

  /// An unknown token gives the id of unk, or an error if there is none. find() tells them apart.
  int64_t token_to_id(std::string_view token) const;
  std::vector<int64_t> tokens_to_ids(const std::vector<std::string>& tokens) const;
  /// An id outside the vocabulary is an error.
  std::string id_to_token(int64_t id) const;
  std::vector<std::string> ids_to_tokens(const std::vector<int64_t>& ids) const;
  /// Every token, added ones included, in the order of their ids.
  std::vector<std::string> tokens() const;

  const SpecialTokens& special_tokens() const;
  /// The id that fills a batch: pad's, else end_id(), else 0. So tell padding by the attention
  /// mask.
  int64_t pad_id() const;
  /// The id that ends a text: eos's, else sep's.
  std::optional<int64_t> end_id() const;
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
  friend class StreamDecoder;

  std::shared_ptr<const detail::tokenizing::TokenizerState> state_;
};

/// Decodes ids one at a time. What push() and finish() return is whole characters, and together it
/// is the text that the ids add to their prompt.
class THAW_API StreamDecoder {
 public:
  /// The prompt's own text is not returned, but it decides whether the first id starts with a
  /// space.
  explicit StreamDecoder(const Tokenizer& tokenizer, const std::vector<int64_t>& prompt = {},
                         const DecodeOptions& options = {});

  /// The text that `id` completes. It is empty while a character lacks some of its bytes.
  std::string push(int64_t id);
  /// What is still held back, with U+FFFD for an incomplete character.
  std::string finish();

 private:
  std::shared_ptr<const detail::tokenizing::TokenizerState> state_;
  DecodeOptions options_;
  std::vector<int64_t> context_;  // The last few ids.
  std::string held_;              // The first bytes of a character.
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
  /// Spells the first word of a text as encode_words would, where the tokenizer does not already.
  /// save() keeps this, so that transformers gives split words their space too.
  bool add_prefix_space = false;
};

/// Reads a Hugging Face model folder, or a lone tokenizer.json, vocab.txt or SentencePiece model.
THAW_API std::shared_ptr<Tokenizer> load_tokenizer(const std::filesystem::path& path,
                                                   const TokenizerOptions& options = {});

}  // namespace thaw::text
