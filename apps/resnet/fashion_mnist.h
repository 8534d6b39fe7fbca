// Fashion-MNIST (Xiao, Rasul and Vollgraf, 2017), from its IDX files, gzipped or not.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>

#include <ATen/core/Tensor.h>

namespace resnet {

inline constexpr int64_t fashion_classes = 10;

struct Examples {
  at::Tensor images;  ///< [count, 1, 28, 28], from 0 to 1
  at::Tensor labels;  ///< [count]

  int64_t size() const { return labels.size(0); }
};

/// The first `limit` examples of `split`, which is "train" or "t10k". A missing or broken file is
/// a std::runtime_error that names it.
Examples read_fashion_mnist(const std::filesystem::path& folder, const std::string& split,
                            int64_t limit);

}  // namespace resnet
