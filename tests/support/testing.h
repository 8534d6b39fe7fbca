// What every test includes: the frameworks, tensor assertions, and the files that tests read.
#pragma once

#include "support/frameworks.h"

namespace thaw::testing {

using Catch::Matchers::ContainsSubstring;

/// Empty if the shapes agree and |actual - expected| <= tolerance * (1 + |expected|) everywhere,
/// else what is wrong. Equal infinities and NaNs in the same places agree.
std::string difference(const torch::Tensor& actual, const torch::Tensor& expected,
                       double tolerance);

/// Compared with rather than asking empty(), so that a failure prints the difference.
inline const std::string no_difference;

/// The largest |actual - expected|.
double max_error(const torch::Tensor& actual, const torch::Tensor& expected);

/// Compares the gradients of `function` at float64 `inputs` with central differences.
void check_gradients(
    const std::function<torch::Tensor(const std::vector<torch::Tensor>&)>& function,
    const std::vector<torch::Tensor>& inputs, double tolerance = 1e-6);

/// A path under tests/fixtures.
std::filesystem::path fixture(const std::filesystem::path& name);

/// A path under $THAW_DATA_DIR, for cases tagged [data]. Skips the case if the variable is not
/// set, and fails it if the path is missing.
std::filesystem::path data_file(const std::filesystem::path& name);

/// The folder of a model in the Hugging Face cache, for cases tagged [hub]. Skips the case unless
/// the folder holds `needed`. scripts/fetch_test_models.sh fills the cache.
std::filesystem::path hub_model(const std::string& id, const std::string& needed = "config.json");

/// The first GPU, for cases tagged [cuda]. Skips the case if there is none.
torch::Device cuda_device();

std::string read_bytes(const std::filesystem::path& path);

/// A folder that is removed with all that it holds.
class TempDir {
 public:
  TempDir();
  ~TempDir();
  TempDir(const TempDir&) = delete;
  TempDir& operator=(const TempDir&) = delete;

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(const std::filesystem::path& name) const { return path_ / name; }
  /// Writes a file, with its parent folders, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view bytes) const;

 private:
  std::filesystem::path path_;
};

/// Collects what thaw logs while it lives.
class LogCapture {
 public:
  LogCapture();
  ~LogCapture();
  LogCapture(const LogCapture&) = delete;
  LogCapture& operator=(const LogCapture&) = delete;

  std::vector<std::string> lines;
};

}  // namespace thaw::testing

#define CHECK_CLOSE(actual, expected, tolerance) \
  CHECK(::thaw::testing::difference(actual, expected, tolerance) == ::thaw::testing::no_difference)
#define CHECK_SAME(actual, expected) CHECK_CLOSE(actual, expected, 0.0)
/// The expression throws an error whose message contains `text`.
#define CHECK_FAILS(expression, text) \
  CHECK_THROWS_WITH(expression, ::Catch::Matchers::ContainsSubstring(text))
