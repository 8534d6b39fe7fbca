// What hooks cost on a Linear(4, 4), the smallest module that does real work. See hooks.py.
#include <ATen/Parallel.h>
#include <torch/nn.h>

#include <thaw/core/log.h>
#include <thaw/hooks/hooks.h>
#include <thaw/hooks/nn.h>
#include <thaw/probe/probe.h>

#include "support/timing.h"

namespace {

constexpr int calls = 2000;

template <class Linear>
void call_repeatedly(Linear& linear, const at::Tensor& x) {
  for (int i = 0; i < calls; ++i) linear->forward(x);
}

void look(const thaw::Call& /*call*/, const at::Tensor& /*output*/) {}

template <class Linear>
double seconds_with_hook(int modules, const at::Tensor& x) {
  torch::nn::ModuleList model;
  Linear first(4, 4);
  model->push_back(first);
  for (int i = 1; i < modules; ++i) model->push_back(Linear(4, 4));
  const auto handle = thaw::on_output(model, "*", look);
  return thaw::bench::seconds_of([&] { call_repeatedly(first, x); });
}

void time_hooks(const at::Tensor& x) {
  namespace bench = thaw::bench;
  thaw::set_log_level(thaw::LogLevel::error);  // The hooks on all but the first module never run.
  torch::nn::Linear stock(4, 4);
  const std::vector<std::pair<std::string, std::function<double()>>> contenders = {
      {"no hook", [&] { return bench::seconds_of([&] { call_repeatedly(stock, x); }); }},
      {"hookable, 1 module", [&] { return seconds_with_hook<thaw::nn::Linear>(1, x); }},
      {"hookable, 1000 modules", [&] { return seconds_with_hook<thaw::nn::Linear>(1000, x); }},
      {"observer, 1 module", [&] { return seconds_with_hook<torch::nn::Linear>(1, x); }},
      {"observer, 1000 modules", [&] { return seconds_with_hook<torch::nn::Linear>(1000, x); }}};
  std::vector<std::vector<double>> samples(contenders.size());
  for (int round = 0; round < 21; ++round) {
    for (size_t i = 0; i < contenders.size(); ++i) samples[i].push_back(contenders[i].second());
  }
  std::vector<bench::Row> rows = {{"Every module hooked", "A call", "Against no hook"}};
  for (size_t i = 0; i < contenders.size(); ++i) {
    const double seconds = bench::median(samples[i]);
    rows.push_back({contenders[i].first, bench::fixed(seconds / calls * 1e6, 2) + " us",
                    bench::ratio(seconds / bench::median(samples[0]))});
  }
  bench::print_table(rows);
}

}  // namespace

// Callgrind counts what runs inside each of these.
extern "C" [[gnu::noinline]] void stock_calls(torch::nn::Linear& linear, const at::Tensor& x) {
  call_repeatedly(linear, x);
}
extern "C" [[gnu::noinline]] void hookable_calls(thaw::nn::Linear& linear, const at::Tensor& x) {
  call_repeatedly(linear, x);
}

int main(int argc, char** /*argv*/) {
  at::set_num_threads(1);
  const auto x = torch::randn({1, 4});
  if (argc == 1) {
    time_hooks(x);
    return 0;
  }
  torch::nn::Linear stock(4, 4);
  thaw::nn::Linear hookable(4, 4);
  call_repeatedly(stock, x);
  hookable_calls(hookable, x);
  stock_calls(stock, x);
}
