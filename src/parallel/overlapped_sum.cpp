#include "parallel/overlapped_sum.h"

#include <algorithm>
#include <future>
#include <numeric>
#include <unordered_map>

#include "core/identity.h"

namespace thaw::detail {

OverlappedSum::OverlappedSum(Transport& ranks, std::vector<at::Tensor> parameters,
                             int64_t bucket_bytes)
    : ranks_(ranks),
      parameters_(std::move(parameters)),
      plans_(plan_buckets(parameters_, bucket_bytes, /*widen=*/true)),
      members_(parameters_.size()) {
  for (const at::Tensor& parameter : parameters_) devices_.push_back(parameter.device());
  buckets_.reserve(plans_.size());
  for (const BucketPlan& plan : plans_) {
    for (size_t slot = 0; slot < plan.members.size(); ++slot) {
      members_[plan.members[slot]] = {buckets_.size(), slot};
    }
    buckets_.emplace_back(ranks, plan, parameters_);
  }
}

bool OverlappedSum::is_for(const std::vector<at::Tensor>& parameters) const {
  return std::ranges::equal(parameters, parameters_, &at::Tensor::is_same) &&
         std::ranges::equal(parameters, devices_, {}, &at::Tensor::device);
}

std::vector<size_t> OverlappedSum::order_of_buckets(const std::vector<size_t>& turns) const {
  std::vector<size_t> last_turn(buckets_.size()), order(buckets_.size());
  for (size_t i = 0; i < members_.size(); ++i) {
    last_turn[members_[i].bucket] = std::max(last_turn[members_[i].bucket], turns[i]);
  }
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t bucket) { return last_turn[bucket]; });
  return order;
}

void OverlappedSum::put(size_t parameter) {
  const std::scoped_lock lock(mutex_);
  Member& member = members_[parameter];
  if (member.is_sent) return;
  const at::NoGradGuard no_grad;
  const at::Tensor& gradient = parameters_[parameter].grad();
  Bucket& bucket = buckets_[member.bucket];
  const bool counts = share_ > 0 && gradient.defined();
  bucket.fill(member.slot, counts ? gradient.to_dense() : at::Tensor(), share_);
  if (missing_[member.bucket] == 1) bucket.seal();
  member = {member.bucket, member.slot, true, WeakTensor(gradient), version_of(gradient)};
  if (--missing_[member.bucket] == 0) filled_.notify_one();
}

void OverlappedSum::send(const std::vector<size_t>& order) {
  for (const size_t bucket : order) {
    {
      std::unique_lock lock(mutex_);
      filled_.wait(lock, [&] { return missing_[bucket] == 0 || has_ended_; });
    }
    ranks_.transfer([&] { ranks_.sum(buckets_[bucket].message()); });
  }
}

std::exception_ptr OverlappedSum::run(const Pass& pass) {
  share_ = pass.share;
  has_ended_ = false;
  missing_.clear();
  for (const BucketPlan& plan : plans_) missing_.push_back(plan.members.size());
  std::unordered_map<const void*, size_t> not_arriving;
  for (size_t i = 0; i < members_.size(); ++i) {
    members_[i].is_sent = false;
    not_arriving[identity_of(parameters_[i])] = i;
  }
  for (size_t leaf = 0; leaf < pass.arrivals.leaves().size(); ++leaf) {
    if (const auto own = not_arriving.extract(identity_of(pass.arrivals.leaves()[leaf]))) {
      pass.arrivals.watch(leaf, [this, parameter = own.mapped()] { put(parameter); });
    }
  }

  std::future<void> sending;
  ranks_.transfer([&] {
    sending = std::async(ranks_.serves_any_thread ? std::launch::async : std::launch::deferred,
                         [this, order = order_of_buckets(pass.turns)] { send(order); });
  });
  std::exception_ptr failure;
  ranks_.is_in_backward = true;
  try {
    for (size_t i = 0; i < members_.size(); ++i) {
      if (not_arriving.contains(identity_of(parameters_[i]))) put(i);
    }
    if (pass.loss.defined()) pass.loss.backward();
    for (size_t i = 0; i < members_.size(); ++i) put(i);
  } catch (...) {
    failure = std::current_exception();
  }
  ranks_.is_in_backward = false;
  {
    const std::scoped_lock lock(mutex_);
    has_ended_ = true;
  }
  filled_.notify_one();
  sending.get();
  return failure;
}

bool OverlappedSum::is_stale() const {
  for (size_t i = 0; i < members_.size() && share_ > 0; ++i) {
    const Member& member = members_[i];
    const at::Tensor& gradient = parameters_[i].grad();
    if (!member.is_sent || !member.gradient.value().is(gradient) ||
        member.version != version_of(gradient)) {
      return true;
    }
  }
  return false;
}

int64_t OverlappedSum::deliver() {
  const at::NoGradGuard no_grad;
  for (Bucket& bucket : buckets_) bucket.open();
  for (size_t i = 0; i < members_.size(); ++i) {
    parameters_[i].grad().copy_(buckets_[members_[i].bucket].slot(members_[i].slot));
  }
  return std::accumulate(plans_.begin(), plans_.end(), int64_t{0},
                         [](int64_t sum, const BucketPlan& plan) { return sum + plan.bytes; });
}

}  // namespace thaw::detail
