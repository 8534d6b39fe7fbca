#include "text/tokenizer/classes.h"

#include <algorithm>

namespace thaw::detail::tokenizing {
namespace {

const std::vector<TokenizerClass>& tokenizer_classes() {
  using enum TokenizerClass::Stages;
  static const std::string end = "<|endoftext|>";
  static const text::SpecialTokens fairseq{"<s>",    "</s>", "<pad>", "<unk>",
                                           "<mask>", "<s>",  "</s>"};
  static const std::vector<TokenizerClass> classes = {
      {bert,
       Frame::bert,
       {"[CLS]", "[SEP]", "[PAD]", "[UNK]", "[MASK]"},
       {"BertTokenizer", "DistilBertTokenizer", "ElectraTokenizer", "MobileBertTokenizer",
        "ConvBertTokenizer"},
       {"bert", "distilbert", "electra", "mobilebert", "convbert"}},
      {bert,
       Frame::roberta,
       {"<s>", "</s>", "<pad>", "[UNK]", "<mask>", "<s>", "</s>"},
       {"MPNetTokenizer"},
       {"mpnet"},
       true},
      {xlm_roberta,
       Frame::roberta,
       fairseq,
       {"XLMRobertaTokenizer"},
       {"xlm-roberta", "xlm-roberta-xl"}},
      {byte_level,
       nullptr,
       {.unk = end, .bos = end, .eos = end},
       {"GPT2Tokenizer"},
       {"gpt2", "gpt_neo", "gptj", "gpt_bigcode", "opt"}},
      {byte_level,
       Frame::roberta,
       fairseq,
       {"RobertaTokenizer", "BartTokenizer", "LongformerTokenizer"},
       {"roberta", "bart", "longformer"},
       true},
      {clip,
       Frame::roberta,
       {.pad = end, .unk = end, .bos = "<|startoftext|>", .eos = end},
       {"CLIPTokenizer"},
       {"clip", "clip_text_model"}}};
  return classes;
}

const TokenizerClass* find_class(std::vector<std::string> TokenizerClass::* list,
                                 const std::string& name) {
  for (const TokenizerClass& row : tokenizer_classes()) {
    if (std::ranges::count(row.*list, name) > 0) return &row;
  }
  return nullptr;
}

}  // namespace

const TokenizerClass* named_class(const TokenizerFolder& folder) {
  JsonValue value = folder.config["tokenizer_class"];
  if (!value) value = folder.model_config["tokenizer_class"];
  const TokenizerClass* found = nullptr;
  if (value) {
    const std::string name = replace_all(*value.text(), "Fast", "");
    if (name == "PreTrainedTokenizer" || name == "TokenizersBackend") return nullptr;
    found = find_class(&TokenizerClass::names, name);
  } else {
    value = folder.model_config["model_type"];
    found = find_class(&TokenizerClass::model_types, value.text().value_or(""));
  }
  if (value && found == nullptr && !folder.description) {
    value.refuse_unsupported(*value.text(), convert_advice);
  }
  return found;
}

const TokenizerClass& class_with(TokenizerClass::Stages stages) {
  return *std::ranges::find(tokenizer_classes(), stages, &TokenizerClass::stages);
}

}  // namespace thaw::detail::tokenizing
