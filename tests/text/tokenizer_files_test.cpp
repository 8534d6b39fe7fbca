#include <thaw/text/tokenizer.h>

#include "text/tokenizer_support.h"

using namespace thaw::testing;
using namespace thaw::text;

namespace {

std::string native_file(const std::string& name) {
  return name == "tiny-bert" ? "vocab.txt" : "sentencepiece.bpe.model";
}

/// Loads a tiny model's tokenizer.json alone, after a JSON merge patch.
Tokenizer load_patched(const std::string& name, const std::string& patch) {
  auto description = parse_file(tiny_folder(name) / "tokenizer.json");
  description.merge_patch(nlohmann::json::parse(patch));
  return load_description(description);
}

/// Loads a tiny model's vocabulary beside other files.
Tokenizer load_beside(const std::string& name, const std::map<std::string, std::string>& files) {
  const TempDir folder;
  copy_tiny_files(name, {native_file(name)}, folder);
  for (const auto& [file, content] : files) folder.write(file, content);
  return *load_tokenizer(folder.path());
}

}  // namespace

TEST_CASE("either file of the vocabulary is enough", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  for (const std::string& file : {native_file(name), std::string("tokenizer.json")}) {
    CAPTURE(file);
    const TempDir folder;
    copy_tiny_files(name, {file}, folder);
    const auto tokenizer = load_tokenizer(folder.path());
    check_reference_ids(*tokenizer, name);
    CHECK_FALSE(tokenizer->max_length());

    const auto lone = folder.write("other-" + file, read_bytes(folder / file));
    CHECK(load_tokenizer(lone)->tokens() == tokenizer->tokens());
    CHECK(load_tokenizer(tiny_folder(name) / file)->max_length() == 128);
  }
}

TEST_CASE("the padding and truncation in tokenizer.json are not applied", "[tokenizer]") {
  check_reference_ids(
      load_patched("tiny-bert", R"({"truncation": {"max_length": 4, "strategy": "LongestFirst"},
                                    "padding": {"strategy": {"Fixed": 128}}})"),
      "tiny-bert");
}

TEST_CASE("a tokenizer.json without a character map still splits at white space", "[tokenizer]") {
  const Tokenizer tokenizer = load_patched("tiny-xlm-roberta", R"({"normalizer": null})");
  CHECK(tokenizer.tokenize("the\tcat\n") == tokenizer.tokenize("the cat"));
}

// The cases come from tests/reference/tokenizer_folders.py.
TEST_CASE("each file of a folder counts as it does for transformers", "[tokenizer]") {
  const auto expected = expected_ids("folders");
  for (const auto& each : expected["cases"]) {
    CAPTURE(each["changes"].dump().substr(0, 600), each["settings"].dump(),
            each["with_model_config"].dump());
    const std::string name = each["model"];
    auto description = parse_file(tiny_folder(name) / "tokenizer.json");
    const auto own = description["normalizer"];
    description.update(each["changes"]);
    if (description["normalizer"].contains("normalizers"))
      description["normalizer"]["normalizers"][0] = own;
    const TempDir folder;
    folder.write("tokenizer.json", description.dump());
    folder.write("tokenizer_config.json", each["settings"].dump());
    if (each["with_model_config"])
      copy_tiny_files(name, {"config.json", native_file(name)}, folder);
    load_tokenizer(folder.path())->save(folder / "saved");

    for (const auto& path : {folder.path(), folder / "saved"}) {
      const auto tokenizer = load_tokenizer(path);
      for (size_t i = 0; i < expected["texts"].size(); ++i) {
        CAPTURE(path, expected["texts"][i].dump());
        CHECK(tokenizer->encode(expected["texts"][i].get<std::string>()).ids ==
              each["ids"][i].get<Ids>());
      }
      CHECK(tokenizer->encode("the cat is in the old house", {.max_length = 5}).ids ==
            each["cut"].get<Ids>());
    }
  }
}

TEST_CASE("a vocab.txt without settings is cased if its words are", "[tokenizer]") {
  const auto tokens = [](const std::string& words) {
    return load_beside("tiny-bert", {{"vocab.txt", "[UNK]\n[CLS]\n" + words}}).tokenize("The");
  };
  CHECK(tokens("the\nThe\n") == Strings{"The"});
  CHECK(tokens("the\n") == Strings{"the"});
}

TEST_CASE("the vocab.txt of a real model shows whether it is cased", "[tokenizer][hub]") {
  const std::string name = GENERATE("uncased", "cased", "multilingual-cased");
  const auto model = hub_model("google-bert/bert-base-" + name, "vocab.txt");
  const TempDir folder;
  folder.write("vocab.txt", read_bytes(model / "vocab.txt"));
  CHECK(load_tokenizer(folder.path())->encode("The Café").ids ==
        load_tokenizer(model)->encode("The Café").ids);
}

TEST_CASE("vocab.txt is read as editors save it", "[tokenizer]") {
  const Strings expected = {"[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "é"};
  const auto joined = [&](const std::string& line_end) {
    std::string text;
    for (const std::string& token : expected) text += token + line_end;
    return text;
  };
  const std::u16string wide = u"\uFEFF[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\né";
  for (const std::string& text :
       {joined("\r\n"), joined("\r"), joined(" \n"), "\xEF\xBB\xBF" + joined("\n") + "\n\n",
        std::string(reinterpret_cast<const char*>(wide.data()), 2 * wide.size())}) {
    CHECK(load_beside("tiny-bert", {{"vocab.txt", text}}).tokens() == expected);
  }
  CHECK_FAILS(load_beside("tiny-bert", {{"vocab.txt", "[UNK]\ncaf\xE9\n"}}), "line 2 of");
}

TEST_CASE("a repeated line of vocab.txt keeps later ids in place", "[tokenizer]") {
  const Tokenizer tokenizer = load_beside("tiny-bert", {{"vocab.txt", "[UNK]\na\na\nb\n"}});
  CHECK(bare_ids(tokenizer, "a b") == Ids{2, 3});
  const TempDir folder;
  tokenizer.save(folder.path());
  CHECK(load_tokenizer(folder.path())->encode("a b").ids == tokenizer.encode("a b").ids);
}

TEST_CASE("added tokens are read from the files of older transformers", "[tokenizer]") {
  const Tokenizer oldest =
      load_beside("tiny-bert",
                  {{"added_tokens.json", R"({"<b>": 240, "<a>": 239})"},
                   {"special_tokens_map.json", R"({"mask_token": {"content": "<b>", "lstrip": true},
                                       "additional_special_tokens": ["<c>"]})"}});
  CHECK(bare_ids(oldest, "<A> <b> <c>") == Ids{239, 240, 241});
  CHECK(oldest.special_tokens_mask({239, 240, 241}) == Ids{0, 1, 1});
  CHECK(oldest.special_tokens().mask == "<b>");

  const Tokenizer newer =
      load_beside("tiny-xlm-roberta", {{"tokenizer_config.json", R"({"added_tokens_decoder": {
          "294": {"content": "<mask>", "lstrip": true, "special": true},
          "295": {"content": "<a>", "normalized": true, "special": false}}})"}});
  CHECK(bare_ids(newer, "<a> <mask>") == Ids{295, 294});
}

TEST_CASE("the length limit and the sides come from the folder", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  const std::string config = read_bytes(tiny_folder(name) / "config.json");
  const auto with = [&](const std::string& settings) {
    return load_beside(name, {{"config.json", config}, {"tokenizer_config.json", settings}});
  };
  CHECK(with(R"({"model_max_length": 1000000000000000019884624838656})").max_length() == 128);
  CHECK(with(R"({"model_max_length": 512})").max_length() == 128);
  CHECK(with(R"({"model_max_length": 64})").max_length() == 64);
  CHECK(tiny_tokenizer(name, {.max_length = 7}).max_length() == 7);

  const TempDir folder;
  with(R"({"padding_side": "left", "truncation_side": "left"})").save(folder.path());
  const auto left = load_tokenizer(folder.path());
  CHECK(left->encode_ids({7, 8, 9}, {.max_length = 3}).ids[1] == 9);
  CHECK_SAME(left->encode_batch({""}, {}, {.length = 3}).attention_mask,
             torch::tensor({{0, 1, 1}}));
}

TEST_CASE("saving writes the tokenizer.json that transformers writes", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  Tokenizer tokenizer = load_beside(name, {});
  const TempDir folder;
  tokenizer.save(folder / "plain");
  auto expected = parse_file(tiny_folder(name) / "tokenizer.json");
  CHECK(nlohmann::json::diff(expected, parse_file(folder / "plain/tokenizer.json")).dump() == "[]");
  CHECK(read_bytes(folder / "plain" / native_file(name)) ==
        read_bytes(tiny_folder(name) / native_file(name)));

  tokenizer.add_tokens({"<New>", "<Newest>", "cat"});
  tokenizer.add_tokens({"thaw"}, {.single_word = true});
  tokenizer.add_tokens({"<Sys>"}, {.special = true});
  tokenizer.save(folder / "added");
  CHECK(parse_file(folder / "added/tokenizer.json")["added_tokens"].dump() ==
        expected_ids(name)["added"]["listed"].dump());
}

TEST_CASE("a saved tokenizer loads as it was, also under a prefix", "[tokenizer]") {
  const std::string name = GENERATE("tiny-bert", "tiny-xlm-roberta");
  Tokenizer tokenizer = tiny_tokenizer(
      name, {.special_tokens = {.cls = "<c>", .unk = "<?>"},
             .max_length = 40,
             .lowercase = name == "tiny-bert" ? std::optional(false) : std::nullopt});
  tokenizer.add_tokens({"<\"New\">", "thaw"}, {.single_word = true});
  tokenizer.add_tokens({"<Sys>"}, {.special = true});
  const TempDir folder;
  const auto files = tokenizer.save(folder.path(), "best");
  CHECK(files == std::vector{folder / ("best-" + native_file(name)), folder / "best-tokenizer.json",
                             folder / "best-tokenizer_config.json"});
  CHECK_FAILS(load_tokenizer(folder.path()), "holds no tokenizer");
  CHECK_FAILS(tokenizer.save(folder.path(), "../up"), "without a slash");

  const std::string text = "The <\"New\"> thaw thaws <Sys> ☃";
  for (int round = 0; round < 2; ++round) {
    const auto loaded = load_tokenizer(folder.path(), {.prefix = "best"});
    CHECK(loaded->tokens() == tokenizer.tokens());
    CHECK(loaded->encode(text).ids == tokenizer.encode(text).ids);
    CHECK(loaded->max_length() == 40);
    std::filesystem::remove(files[1]);  // The other two files hold everything too.
  }
}

TEST_CASE("a lone tokenizer.json says which tokens frame a text", "[tokenizer]") {
  const Tokenizer tokenizer =
      tiny_tokenizer("tiny-bert", {.special_tokens = {.cls = "<c>", .sep = "<e>", .unk = "<?>"}});
  const TempDir folder;
  tokenizer.save(folder.path());
  const auto lone = folder.write("lone.json", read_bytes(folder / "tokenizer.json"));
  CHECK(load_tokenizer(lone)->encode("a ☃").ids == tokenizer.encode("a ☃").ids);
}

TEST_CASE("another kind of tokenizer is refused by name", "[tokenizer]") {
  const auto with_config = [](const std::string& name, const std::string& settings) {
    return load_beside(name, {{"tokenizer_config.json", settings}});
  };
  CHECK_FAILS(with_config("tiny-bert", R"({"tokenizer_class": "BertJapaneseTokenizer"})"),
              "\"BertJapaneseTokenizer\", which is not supported");
  CHECK_FAILS(with_config("tiny-bert", R"({"do_basic_tokenize": false})"), "do_basic_tokenize");
  CHECK_FAILS(with_config("tiny-xlm-roberta", R"({"add_prefix_space": false})"), "prefix_space");
  CHECK_FAILS(load_beside("tiny-xlm-roberta", {{"config.json", R"({"model_type": "camembert"})"}}),
              "\"camembert\"");
  const TempDir folder;
  folder.write("spiece.model", "pieces");
  CHECK_FAILS(load_tokenizer(folder.path()), "only as \"spiece.model\"");
  CHECK_FAILS(tiny_tokenizer("tiny-xlm-roberta", {.lowercase = true}), "is for WordPiece");
}

TEST_CASE("a broken folder is refused with its cause", "[tokenizer]") {
  const auto bert_with = [](const std::string& file, const std::string& content) {
    return load_beside("tiny-bert", {{file, content}});
  };
  CHECK_FAILS(load_tokenizer("no/such-model"), "does not exist");
  CHECK_FAILS(bert_with("vocab.txt", ""), "is empty");
  CHECK_FAILS(bert_with("vocab.txt", "some\nwords\n"), "has no \"[UNK]\"");
  CHECK_FAILS(bert_with("vocab.txt", "version https://git-lfs.example/spec/v1\n"), "Git LFS");
  CHECK_FAILS(bert_with("tokenizer.json", "<!DOCTYPE html>"), "a web page");
  CHECK_FAILS(bert_with("tokenizer.json", "{\"model\": "), "not valid JSON");
  CHECK_FAILS(bert_with("tokenizer_config.json", "[]"), "must be an object, but is an array");
  CHECK_FAILS(bert_with("tokenizer_config.json", R"({"do_lower_case": "no"})"), "do_lower_case in");
  CHECK_FAILS(bert_with("tokenizer_config.json", R"({"padding_side": "up"})"), "but is \"up\"");
  CHECK_FAILS(bert_with("added_tokens.json", R"({"<a>": 500})"), "do not belong together");
  CHECK_FAILS(load_patched("tiny-bert", R"({"model": {"vocab": {"a": 4000000000}}})"), "id below");
  CHECK_FAILS(load_patched("tiny-bert", R"({"model": {"vocab": {"a": 0}}})"), "to both");
  CHECK_FAILS(load_patched("tiny-xlm-roberta", R"({"model": {"vocab": [["a"]]}})"), "entry 0");

  const std::string file = "sentencepiece.bpe.model";
  const std::string model = read_bytes(tiny_folder("tiny-xlm-roberta") / file);
  CHECK_FAILS(load_beside("tiny-xlm-roberta", {{file, model.substr(0, model.size() - 100)}}),
              "cut off or damaged");
  auto with_null = parse_file(tiny_folder("tiny-xlm-roberta") / "tokenizer.json");
  with_null["model"]["vocab"][9][0] = std::string(1, '\0');
  CHECK_FAILS(load_description(with_null), "has a null character");
  // A character map whose trie has one node, with children far outside it.
  CHECK_FAILS(load_patched("tiny-xlm-roberta",
                           R"({"normalizer": {"precompiled_charsmap": "BAAAAP///38A"}})"),
              "cut off or damaged");
}

TEST_CASE("SentencePiece's own test models load", "[tokenizer][data]") {
  const auto english = load_tokenizer(data_file("sentencepiece/test_model.model"));
  CHECK(english->size() == 1002);
  CHECK(english->tokenize("This is a test") == Strings{"▁This", "▁is", "▁a", "▁", "t", "est"});
  // SentencePiece gives 284 47 11 4 15 400.
  CHECK(bare_ids(*english, "This is a test") == Ids{285, 48, 12, 5, 16, 401});
  const auto japanese = load_tokenizer(data_file("sentencepiece/test_ja_model.model"));
  CHECK(japanese->decode(bare_ids(*japanese, "吾輩は猫である。")) == "吾輩は猫である。");
}

TEST_CASE("real models give the ids of transformers", "[tokenizer][hub]") {
  const auto expected = expected_ids("real");
  for (const auto& [name, model] : expected["models"].items()) {
    const auto tokenizer = load_tokenizer(hub_model(name, "tokenizer.json"));
    CHECK(tokenizer->size() == model["size"].get<int64_t>());
    CHECK(tokenizer->max_length() == model["max_length"].get<int64_t>());
    for (size_t i = 0; i < expected["texts"].size(); ++i) {
      CAPTURE(name, expected["texts"][i].dump());
      CHECK(tokenizer->encode(expected["texts"][i].get<std::string>()).ids ==
            model["ids"][i].get<Ids>());
    }
  }
}

TEST_CASE("real models give the ids of transformers on the data sets", "[tokenizer][hub][data]") {
  const auto expected = expected_ids("real");
  for (const auto& [name, model] : expected["models"].items()) {
    const auto tokenizer = load_tokenizer(hub_model(name, "tokenizer.json"));
    for (const auto& [file, digest] : model["digests"].items()) {
      CAPTURE(name, file);
      std::string text = read_bytes(data_file(file));
      std::ranges::replace(text, '\t', '\n');
      std::istringstream parts(text);
      IdDigest ids;
      for (std::string part; std::getline(parts, part);) {
        if (!part.empty()) ids.add(tokenizer->encode(part).ids);
      }
      CHECK(ids.value == digest.get<uint64_t>());
    }
  }
}
