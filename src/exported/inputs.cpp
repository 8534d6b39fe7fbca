#include "exported/inputs.h"

#include <algorithm>
#include <numeric>

#include <ATen/ops/zeros_like.h>

#include "compat/host.h"
#include "core/messages.h"

namespace thaw::detail::exported {
namespace {

template <class Named>
size_t index_by_name(const std::vector<Named>& all, const std::string& name, const char* role) {
  std::vector<std::string> names;
  for (const Named& each : all) {
    if (each.name == name) return names.size();
    names.push_back(each.name);
  }
  fail(running, "the model has no ", role, " ", quote(name), ".", suggest(name, names));
}

/// The symbol in `size` that is not yet known, if that is a·symbol + b.
void solve(const Expression& size, int64_t given, Sizes& sizes) {
  std::set<size_t> symbols;
  size.collect_symbols(symbols);
  std::erase_if(symbols, [&](size_t symbol) { return sizes[symbol].has_value(); });
  if (symbols.size() != 1) return;
  auto& symbol = sizes[*symbols.begin()];
  symbol = 0;
  const int64_t offset = size.size(sizes).value_or(0);
  symbol = 1;
  const int64_t slope = size.size(sizes).value_or(0) - offset;
  symbol = slope == 0 ? given : (given - offset) / slope;
}

class ShapeCheck {
 public:
  ShapeCheck(const Program& program, const Tensors& inputs)
      : program_(program), inputs_(inputs), sizes_(program.symbols.size()) {}

  Sizes run() && {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const int64_t rank = program_.graph.values[program_.inputs[i].value].rank();
      if (!inputs_[i].defined() || inputs_[i].dim() == rank) continue;
      fail(running, describe(i), ", but was exported with ", rank, " dimensions.");
    }
    for_each_dim([&](size_t input, int64_t dim, const Expression& size) {
      if (size.symbol) solve(size, inputs_[input].size(dim), sizes_);
    });
    for_each_dim([&](size_t input, int64_t dim, const Expression& size) {
      solve(size, inputs_[input].size(dim), sizes_);
      check_dim(input, dim, size);
    });
    for (const Guard& guard : program_.guards) {
      if (guard.holds.evaluate(sizes_) != 0) continue;
      fail(running, "the export holds only where ", printable(guard.code), ", and ", describe_all(),
           ".");
    }
    return std::move(sizes_);
  }

 private:
  void for_each_dim(const std::function<void(size_t, int64_t, const Expression&)>& visit) const {
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Value& value = program_.graph.values[program_.inputs[i].value];
      for (int64_t dim = 0; inputs_[i].defined() && dim < value.rank(); ++dim) {
        visit(i, dim, value.shape[dim]);
      }
    }
  }

  std::string describe(size_t input) const {
    return concat(quote(program_.inputs[input].name), " has shape ", inputs_[input].sizes());
  }

  std::string describe_all() const {
    std::string text;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      if (inputs_[i].defined()) text += (text.empty() ? "" : ", ") + describe(i);
    }
    return text;
  }

  void check_dim(size_t input, int64_t dim, const Expression& size) const {
    if (const auto wanted = size.size(sizes_); wanted != inputs_[input].size(dim)) {
      if (size.is_fixed()) {
        fail(running, describe(input), ", but the export fixed its dimension ", dim, " at ",
             wanted.value_or(0), ". To vary it, name it in dynamic_shapes.");
      }
      fail(running, "dimension ", dim, " of ", quote(program_.inputs[input].name), " must be ",
           wanted.value_or(0), " to fit the export: ", describe_all(), ".");
    }
    std::set<size_t> symbols;
    size.collect_symbols(symbols);
    for (const size_t index : symbols) {
      const Symbol& symbol = program_.symbols[index];
      // An export takes every size for 2 or more, and PyTorch's own check lets smaller ones pass.
      const auto least = symbol.least > 2 ? symbol.least : std::nullopt;
      const bool is_small = least && sizes_[index] < least;
      if (!is_small && (!symbol.most || sizes_[index] <= symbol.most)) continue;
      const auto size_at = [&](int64_t bound) {
        Sizes limit = sizes_;
        limit[index] = bound;
        return size.size(limit).value_or(0);
      };
      fail(running, describe(input), ", but the export allows at least ",
           size_at(least.value_or(1)),
           symbol.most ? concat(" and at most ", size_at(*symbol.most)) : "", " in its dimension ",
           dim, ".");
    }
  }

  const Program& program_;
  const Tensors& inputs_;
  Sizes sizes_;
};

}  // namespace

Tensors ordered_inputs(const Program& program, const StateDict& inputs) {
  Tensors ordered(program.inputs.size());
  for (const auto& [name, tensor] : inputs) {
    const auto placed = std::ranges::find(program.inputs, name, &Input::place);
    const size_t index = placed != program.inputs.end() && !name.empty()
                             ? placed - program.inputs.begin()
                             : index_by_name(program.inputs, name, "input");
    if (ordered[index].defined()) {
      fail(running, "the input ", quote(program.inputs[index].name),
           " is given by name and by position.");
    }
    ordered[index] = tensor;
  }
  for (size_t i = 0; i < ordered.size(); ++i) {
    const auto like = program.inputs[i].zeros_like;
    if (!ordered[i].defined() && like && ordered[*like].defined())
      ordered[i] = at::zeros_like(ordered[*like]);
  }
  return ordered;
}

std::vector<size_t> chosen_outputs(const Program& program, const std::vector<std::string>& names) {
  std::vector<size_t> chosen(names.empty() ? program.outputs.size() : 0);
  std::iota(chosen.begin(), chosen.end(), 0);
  for (const std::string& name : names) {
    const size_t index = index_by_name(program.outputs, name, "output");
    if (std::ranges::find(chosen, index) == chosen.end()) chosen.push_back(index);
  }
  return chosen;
}

Tensors converted_inputs(const Program& program, Tensors inputs, at::Device device,
                         std::optional<at::ScalarType> other_dtype) {
  for (size_t i = 0; i < inputs.size(); ++i) {
    at::Tensor& input = inputs[i];
    if (!input.defined()) continue;
    const at::ScalarType exported = program.graph.values[program.inputs[i].value].dtype.value();
    if (input.is_floating_point() && c10::isIntegralType(exported, /*includeBool=*/true)) {
      fail(running, quote(program.inputs[i].name), " is ", input.scalar_type(),
           ", but was exported as ", exported, ".");
    }
    const at::ScalarType usual = input.is_floating_point() ? input.scalar_type() : exported;
    input = to_device_as(input, device,
                         c10::isFloatingType(exported) ? other_dtype.value_or(usual) : usual);
  }
  return inputs;
}

Sizes checked_sizes(const Program& program, const Tensors& inputs) {
  return ShapeCheck(program, inputs).run();
}

}  // namespace thaw::detail::exported
