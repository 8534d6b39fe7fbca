// For each task, data that the tiny models can learn, and tiny exports that read it.
#pragma once

#include "exported/support.h"
#include "finetune/task.h"

namespace finetune::testing {

/// Rows of many lengths, of the words a to f.
inline std::string data_for(TaskKind task, int rows, unsigned seed) {
  if (task == TaskKind::classify) return task_csv(rows, seed);
  std::mt19937 random(seed);
  std::string data = task == TaskKind::tokens      ? ""
                     : task == TaskKind::causal_lm ? "text,id\n"
                                                   : "text,label\n";
  for (int row = 0; row < rows; ++row) {
    const auto length = 2 + random() % 9, first = random() % 6, second = random() % 6;
    std::string text, conll;
    for (size_t i = 0; i < length; ++i) {
      // The alphabet goes round for a language model. Other texts have two different words at most.
      const auto word = task == TaskKind::causal_lm ? (first + i) % 6 : i % 2 == 0 ? first : second;
      const std::string letter(1, static_cast<char>('a' + word));
      text += letter + " ";
      conll += letter + "\t" + std::array{"B-X", "I-X", "B-Y", "O", "O", "O"}[word] + "\n";
    }
    const auto label = [](size_t word) { return std::string(std::array{"x", "y", "z"}[word / 2]); };
    if (task == TaskKind::tokens) {
      data += conll + "\n";
    } else if (task == TaskKind::multi_label) {
      data += text + ",\"" + label(first) + "," + label(second) + "\"\n";
    } else {
      data +=
          text + "," + std::to_string(5000 + 100.5 * static_cast<double>(first + second)) + "\n";
    }
  }
  return data;
}

/// One of the suite `exported`, with a tokenizer whose [SEP] is the end token of its config.
inline std::filesystem::path tiny_export(const TempDir& folder, const std::string& name) {
  std::filesystem::copy(exports() / name, folder / name);
  folder.write(name + "/vocab.txt", "[CLS]\n[PAD]\n[SEP]\n[UNK]\n[MASK]\na\nb\nc\nd\ne\nf\n");
  folder.write(name + "/tokenizer_config.json", R"({"tokenizer_class": "BertTokenizer"})");
  return folder / name;
}

}  // namespace finetune::testing
