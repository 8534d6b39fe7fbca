#include "parallel/buckets.h"

#include <algorithm>
#include <map>

#include <ATen/DeviceAccelerator.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mul.h>
#include <ATen/ops/scalar_tensor.h>
#include <c10/util/FunctionRef.h>

#include "compat/host.h"

namespace thaw::detail {
namespace {

std::optional<c10::Stream> present_stream(at::Device device) {
  if (at::getAccelerator() != device.type()) return std::nullopt;
  return at::accelerator::getCurrentStream(device.index());
}

/// Sends one bucket after another, so that only one needs memory. `take` is given each tensor that
/// is not its own message, and its result.
int64_t send_in_turn(const Transport& ranks, const std::vector<at::Tensor>& tensors,
                     const std::vector<BucketPlan>& plans, double factor,
                     void (Transport::*send)(const at::Tensor&) const,
                     c10::function_ref<void(const at::Tensor&, const at::Tensor&)> take) {
  const at::NoGradGuard no_grad;
  int64_t bytes = 0;
  for (const BucketPlan& plan : plans) {
    const at::Tensor& first = tensors[plan.members.front()];
    const bool is_whole = plan.members.size() == 1 && first.is_cpu() && first.is_contiguous() &&
                          first.scalar_type() == plan.dtype;
    Bucket bucket(ranks, plan, tensors, is_whole ? first.detach().view(-1) : at::Tensor());
    const bool is_filled = is_whole && factor == 1;
    for (size_t i = 0; i < plan.members.size() && !is_filled; ++i) {
      bucket.fill(i, tensors[plan.members[i]], factor);
    }
    bucket.seal();
    (ranks.*send)(bucket.message());
    bucket.open();
    for (size_t i = 0; i < plan.members.size() && !is_whole; ++i)
      take(tensors[plan.members[i]], bucket.slot(i));
    bytes += plan.bytes;
  }
  return bytes;
}

}  // namespace

std::vector<BucketPlan> plan_buckets(const std::vector<at::Tensor>& tensors, int64_t bucket_bytes,
                                     bool widen) {
  std::vector<BucketPlan> plans;
  std::map<at::ScalarType, size_t> latest;
  for (size_t i = tensors.size(); i-- > 0;) {
    const at::Tensor& tensor = tensors[i];
    if (tensor.numel() == 0) continue;
    const auto dtype =
        widen && tensor.scalar_type() != at::kDouble ? at::kFloat : tensor.scalar_type();
    const auto bytes = tensor.numel() * static_cast<int64_t>(at::elementSize(dtype));
    if (!latest.contains(dtype) || plans[latest[dtype]].bytes + bytes > bucket_bytes) {
      latest[dtype] = plans.size();
      plans.push_back({dtype});
    }
    plans[latest[dtype]].members.push_back(i);
    plans[latest[dtype]].bytes += bytes;
  }
  return plans;
}

Bucket::Bucket(const Transport& ranks, const BucketPlan& plan,
               const std::vector<at::Tensor>& tensors, at::Tensor flat)
    : flat_(std::move(flat)) {
  const at::Device device = tensors[plan.members.front()].device();
  const int64_t elements = plan.bytes / static_cast<int64_t>(at::elementSize(plan.dtype));
  if (!flat_.defined()) flat_ = at::empty({elements}, at::device(device).dtype(plan.dtype));
  message_ =
      ranks.takes(device) ? flat_ : at::empty({elements}, pinned_for(device).dtype(plan.dtype));
  int64_t offset = 0;
  for (const size_t member : plan.members) {
    const at::Tensor& tensor = tensors[member];
    slots_.push_back(flat_.narrow(0, offset, tensor.numel()).view(tensor.sizes()));
    offset += tensor.numel();
  }
}

void Bucket::fill(size_t member, const at::Tensor& values, double factor) {
  at::Tensor& slot = slots_[member];
  if (!values.defined()) {
    slot.zero_();
  } else if (factor == 1) {
    slot.copy_(values);
  } else {
    at::mul_out(slot, values.to(slot.options()), at::scalar_tensor(factor, slot.scalar_type()));
  }
  const auto stream = present_stream(flat_.device());
  if (stream && std::ranges::count(filling_, *stream) == 0) filling_.push_back(*stream);
}

void Bucket::seal() {
  const auto stream = present_stream(flat_.device());
  for (const c10::Stream& other : std::exchange(filling_, {})) {
    if (other == stream) continue;
    c10::Event filled(other.device_type());
    filled.record(other);
    filled.block(stream.value());
  }
  if (!message_.is_same(flat_)) message_.copy_(flat_, /*non_blocking=*/stream.has_value());
  if (stream) sealed_.emplace(stream->device_type()).record(*stream);
}

const at::Tensor& Bucket::message() const {
  if (sealed_) sealed_->synchronize();
  return message_;
}

void Bucket::open() {
  if (!message_.is_same(flat_)) flat_.copy_(message_, /*non_blocking=*/true);
}

int64_t sum_tensors(const Transport& ranks, const std::vector<at::Tensor>& tensors, double share,
                    int64_t bucket_bytes) {
  return send_in_turn(ranks, tensors, plan_buckets(tensors, bucket_bytes, /*widen=*/true), share,
                      &Transport::sum,
                      [](const at::Tensor& tensor, const at::Tensor& sum) { tensor.copy_(sum); });
}

int64_t sum_rows_in_use(const Transport& ranks, const std::vector<at::Tensor>& tables, double share,
                        int64_t bucket_bytes) {
  int64_t bytes = 0;
  for (const at::Tensor& table : tables) {
    // In one pass. any() would first copy the whole table to bools.
    const at::Tensor users = table.contiguous().view(at::kByte).amax(1).to(at::kCPU, at::kFloat);
    ranks.sum(users);
    bytes += static_cast<int64_t>(users.nbytes());
    const at::Tensor rows = to_device(users.nonzero().view(-1), table.device());
    const bool takes_all = 2 * rows.numel() > users.numel();  // As when it is tied to the head.
    const at::Tensor sent = takes_all ? table : table.index_select(0, rows);
    bytes += sum_tensors(ranks, {sent}, share, bucket_bytes);
    if (!takes_all) table.index_copy_(0, rows, sent);
  }
  return bytes;
}

int64_t broadcast_tensors(const Transport& ranks, const std::vector<at::Tensor>& tensors,
                          int64_t bucket_bytes) {
  return send_in_turn(ranks, tensors, plan_buckets(tensors, bucket_bytes, /*widen=*/false), 1,
                      &Transport::broadcast,
                      [&](const at::Tensor& tensor, const at::Tensor& first) {
                        // A needless write to a buffer would empty a FrozenCache.
                        if (ranks.rank > 0 && !first.to(tensor.device()).equal(tensor)) {
                          tensor.detach().copy_(first);
                        }
                      });
}

}  // namespace thaw::detail
