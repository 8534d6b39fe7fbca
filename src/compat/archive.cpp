#include "compat/archive.h"

#include <exception>

#include <caffe2/serialize/inline_container.h>

namespace thaw::detail {

void write_archive(const std::map<std::string, std::string_view>& entries,
                   const std::function<void(std::string_view)>& write) {
  // No exception may pass through miniz, and a writer that has failed throws from its destructor.
  std::exception_ptr failure;
  caffe2::serialize::PyTorchStreamWriter writer([&](const void* bytes, size_t size) {
    try {
      if (!failure && size > 0) write({static_cast<const char*>(bytes), size});
    } catch (...) {
      failure = std::current_exception();
    }
    return size;
  });
  for (const auto& [name, bytes] : entries) writer.writeRecord(name, bytes.data(), bytes.size());
  writer.writeEndOfFile();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace thaw::detail
