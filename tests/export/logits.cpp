// export_logits MODEL_FOLDER: reads a JSON list of texts, and prints thaw's logits for each.
#include <iostream>

#include <nlohmann/json.hpp>

#include <thaw/text.h>

int main(int argc, char** argv) {
  if (argc != 2) {
    std::cerr << "Usage: export_logits MODEL_FOLDER < TEXTS\n";
    return 2;
  }
  const auto tokenizer = thaw::text::load_tokenizer(argv[1]);
  auto model = thaw::text::load_classifier(argv[1]);
  const at::NoGradGuard no_grad;

  auto rows = nlohmann::json::array();
  for (const auto& text : nlohmann::json::parse(std::cin).get<std::vector<std::string>>()) {
    const auto ids = tokenizer->encode(text, {.max_length = tokenizer->max_length()}).ids;
    const at::Tensor logits = model->logits({at::tensor(ids).unsqueeze(0)}).contiguous();
    rows.push_back(
        std::vector(logits.data_ptr<float>(), logits.data_ptr<float>() + logits.numel()));
  }
  std::cout << rows << '\n';
}
