// What the tests of the file formats share.
#pragma once

#include <thaw/formats/read.h>

#include "support/testing.h"

namespace thaw::testing {

/// The same names, in any order, with the same dtypes, shapes and bits.
inline void check_same_tensors(const StateDict& actual, const StateDict& expected) {
  const auto bits = [](const at::Tensor& tensor) {
    const auto plain = tensor.detach().resolve_conj().resolve_neg().contiguous();
    return std::string(static_cast<const char*>(plain.const_data_ptr()), plain.nbytes());
  };
  CHECK(actual.size() == expected.size());
  for (const auto& [name, tensor] : expected) {
    CAPTURE(name);
    CHECK(actual.at(name).scalar_type() == tensor.scalar_type());
    CHECK(actual.at(name).sizes().vec() == tensor.sizes().vec());
    CHECK((bits(actual.at(name)) == bits(tensor)));
  }
}

/// A file that tests/reference/weights_files.py wrote.
inline std::filesystem::path sample(const std::string& name) {
  return fixture("weights_files") / name;
}

inline StateDict read_sample(const std::string& name, const ReadOptions& options = {}) {
  return read_state_dict(sample(name), options);
}

inline std::string safetensors_bytes(const std::string& header, const std::string& data) {
  const uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), sizeof size) + header + data;
}

inline StateDict read_from_bytes(std::string_view bytes, const ReadOptions& options = {}) {
  const TempDir folder;
  return read_state_dict(folder.write("weights", bytes), options);
}

}  // namespace thaw::testing
