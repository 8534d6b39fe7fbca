// The two things that thaw-resnet does. Each prints what it finds, and throws on bad input.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>

namespace resnet {

/// main.cpp describes each field, as the flag of the same name.
struct ExplainArguments {
  std::filesystem::path weights;
  std::filesystem::path image;
  std::filesystem::path out = "gradcam.png";
  std::string layer = "layer4";
  std::optional<int64_t> label;
  std::string device = "cpu";
};

struct FinetuneArguments {
  std::filesystem::path weights;
  std::filesystem::path data = "/usr/share/datasets/fashion-mnist";
  std::filesystem::path out;
  int64_t train_examples = 6400;
  int64_t test_examples = 1000;
  int64_t steps = 200;
  int64_t batch_size = 32;
  int64_t image_size = 64;
  double lr = 1e-3;
  uint64_t seed = 0;
  std::string device = "cpu";
};

void explain(const ExplainArguments& arguments);
void finetune(const FinetuneArguments& arguments);

}  // namespace resnet
