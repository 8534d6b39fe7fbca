#include "tasks/samples.h"

namespace finetune {

Row RowEncoder::row(const Example& example, const Table& table) {
  const auto encode = [&](int64_t length) {
    const thaw::text::EncodeOptions options{.max_length = length};
    return Row(table.pair_column.empty()
                   ? tokenizer.encode(example.text, options)
                   : tokenizer.encode_pair(example.text, example.pair, options));
  };
  Row whole = encode(max_length + 1);
  if (whole.ids.empty()) {
    throw DataError(table.file, example.line, "the model's tokenizer finds no token in this text");
  }
  if (whole.size() <= max_length) return whole;
  if (!table.pair_column.empty() && cut == 0 &&
      std::ssize(tokenizer.encode_pair("", "").ids) + 2 > max_length) {
    throw DataError(table.file, example.line,
                    "--max-length leaves no room for a token of each text beside the special ones");
  }
  ++cut;
  return encode(max_length);
}

}  // namespace finetune
