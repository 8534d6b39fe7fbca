#include "compat/parallel.h"

#include <algorithm>

#include <ATen/Parallel.h>
#include <ATen/TensorIterator.h>
#include <ATen/ops/from_blob.h>
#include <c10/util/SmallVector.h>

namespace thaw::detail {

void parallel_for(int64_t count, int64_t grain, c10::function_ref<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  const int64_t tasks =
      std::min<int64_t>(at::get_num_threads(), count / std::max<int64_t>(grain, 1));
  if (tasks <= 1) {
    body(0, count);
    return;
  }
  const auto start_of = [&](int64_t task) {
    return task * (count / tasks) + std::min(task, count % tasks);
  };

  // TensorIterator's loop is compiled inside libtorch. It walks one byte for each task, and the
  // address of a byte tells which task it is.
  c10::SmallVector<char, 256> bytes(tasks);
  const at::Tensor slots = at::from_blob(bytes.data(), {tasks}, at::kByte);
  auto iterator = at::TensorIteratorConfig().add_const_input(slots).build();
  iterator.for_each(
      [&](char** data, const int64_t* /*strides*/, int64_t length) {
        const int64_t first = data[0] - bytes.data();
        for (int64_t task = first; task < first + length; ++task) {
          body(start_of(task), start_of(task + 1));
        }
      },
      /*grain_size=*/1);
}

}  // namespace thaw::detail
