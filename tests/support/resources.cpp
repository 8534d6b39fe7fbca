#include <thaw/core/log.h>

#include "support/testing.h"

namespace thaw::testing {

namespace fs = std::filesystem;

namespace {

fs::path hub_cache() {
  if (const char* cache = std::getenv("HF_HUB_CACHE")) return cache;
  if (const char* home = std::getenv("HF_HOME")) return fs::path(home) / "hub";
  if (const char* cache = std::getenv("XDG_CACHE_HOME")) return fs::path(cache) / "huggingface/hub";
  const char* home = std::getenv("HOME");
  return fs::path(home != nullptr ? home : "") / ".cache/huggingface/hub";
}

}  // namespace

fs::path fixture(const fs::path& name) { return fs::path(THAW_FIXTURES) / name; }

fs::path data_file(const fs::path& name) {
  const char* root = std::getenv("THAW_DATA_DIR");
  if (root == nullptr || *root == '\0') SKIP("THAW_DATA_DIR is not set");
  auto path = root / name;
  if (!fs::exists(path)) FAIL(path << " is missing");
  return path;
}

fs::path hub_model(const std::string& id, const std::string& needed) {
  std::string folder = "models--" + id;
  folder.replace(folder.find('/'), 1, "--");
  const auto repository = hub_cache() / folder;
  auto snapshot = repository / "snapshots" / read_bytes(repository / "refs/main");
  if (!fs::exists(snapshot / needed) || !fs::exists(snapshot / "config.json")) {
    SKIP(id << " is not in the Hugging Face cache");
  }
  return snapshot;
}

torch::Device cuda_device() {
  if (c10::is_privateuse1_backend_registered()) return {torch::kPrivateUse1, 0};  // Simulated.
  if (!torch::cuda::is_available()) SKIP("there is no CUDA device");
  return {torch::kCUDA, 0};
}

std::string read_bytes(const fs::path& path) {
  std::ostringstream bytes;
  bytes << std::ifstream(path, std::ios::binary).rdbuf();
  return bytes.str();
}

TempDir::TempDir() {
  auto name = (fs::temp_directory_path() / "thaw-test-XXXXXX").string();
  REQUIRE(mkdtemp(name.data()) != nullptr);
  path_ = name;
}

TempDir::~TempDir() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

fs::path TempDir::write(const fs::path& name, std::string_view bytes) const {
  auto path = path_ / name;
  fs::create_directories(path.parent_path());
  std::ofstream(path, std::ios::binary) << bytes;
  return path;
}

LogCapture::LogCapture() {
  set_log_sink([this](LogLevel, std::string_view line) { lines.emplace_back(line); });
}

LogCapture::~LogCapture() { set_log_sink(nullptr); }

}  // namespace thaw::testing
