#include "formats/sparse.h"

#include <algorithm>

#include <ATen/ATen.h>

#include "compat/tensor.h"
#include "core/json.h"

namespace thaw::detail {
namespace {

constexpr auto sparse_key = "thaw.sparse";

using NamedLayout = std::pair<std::string_view, at::Layout>;
constexpr NamedLayout sparse_layouts[] = {{"sparse_coo", at::kSparse},
                                          {"sparse_csr", at::kSparseCsr},
                                          {"sparse_csc", at::kSparseCsc},
                                          {"sparse_bsr", at::kSparseBsr},
                                          {"sparse_bsc", at::kSparseBsc}};

std::string sparse_part_name(const std::string& name, size_t index) {
  return name + "/" + std::to_string(index);
}

}  // namespace

bool is_sparse(const at::Tensor& tensor) {
  return tensor.defined() &&
         std::ranges::count(sparse_layouts, tensor.layout(), &NamedLayout::second) > 0;
}

SparseParts parts_of(const at::Tensor& sparse) {
  const auto layout = sparse.layout();
  const at::Tensor plain = sparse.detach();
  SparseParts parts{
      .layout = std::string(std::ranges::find(sparse_layouts, layout, &NamedLayout::second)->first),
      .shape = sparse.sizes().vec(),
      .is_coalesced = layout == at::kSparse && sparse.is_coalesced()};
  if (layout == at::kSparse) {
    const auto [indices, values] = indices_and_values(plain);
    parts.tensors = {indices, values};
  } else if (layout == at::kSparseCsr || layout == at::kSparseBsr) {
    parts.tensors = {plain.crow_indices(), plain.col_indices(), plain.values()};
  } else {
    parts.tensors = {plain.ccol_indices(), plain.row_indices(), plain.values()};
  }
  return parts;
}

at::Tensor from_parts(const Source& source, std::string_view name, const SparseParts& parts) try {
  const auto* named = std::ranges::find(sparse_layouts, parts.layout, &NamedLayout::first);
  const auto& tensors = parts.tensors;
  if (named == std::end(sparse_layouts) || !count_elements(parts.shape) ||
      tensors.size() != (named->second == at::kSparse ? 2U : 3U)) {
    source.fail_damaged("the sparse tensor ", quote(name), " lacks a valid layout, shape or part");
  }
  const auto options = tensors.back().options().layout(named->second);
  check_sparse_parts(tensors, parts.shape, named->second, parts.is_coalesced);
  if (named->second == at::kSparse) {
    return at::sparse_coo_tensor(tensors[0], tensors[1], parts.shape, options, parts.is_coalesced);
  }
  return at::sparse_compressed_tensor(tensors[0], tensors[1], tensors[2], parts.shape, options);
} catch (const c10::Error& error) {
  source.fail_damaged("in the sparse tensor ", quote(name), ", ", error.what_without_backtrace());
}

StateDict split_sparse_tensors(const StateDict& tensors) {
  StateDict dense;
  dense.metadata() = tensors.metadata();
  Json described = Json::object();
  for (const auto& [name, tensor] : tensors) {
    if (!is_sparse(tensor)) {
      dense.insert(name, tensor);
      continue;
    }
    const SparseParts parts = parts_of(tensor);
    for (size_t i = 0; i < parts.tensors.size(); ++i) {
      dense.insert(sparse_part_name(name, i), parts.tensors[i]);
    }
    described[name] = {
        {"layout", parts.layout}, {"shape", parts.shape}, {"is_coalesced", parts.is_coalesced}};
  }
  if (!described.empty()) dense.metadata()[sparse_key] = described.dump();
  return dense;
}

void join_sparse_tensors(const Source& source, StateDict& tensors) try {
  auto text = tensors.metadata().extract(sparse_key);
  if (text.empty()) return;
  const Json described = parse_json(reading, std::move(text.mapped()),
                                    "the list of sparse tensors in " + source.label());
  for (const auto& [name, entry] : described.get_ref<const Json::object_t&>()) {
    SparseParts parts;
    entry.at("layout").get_to(parts.layout);
    entry.at("shape").get_to(parts.shape);
    entry.at("is_coalesced").get_to(parts.is_coalesced);
    while (const auto* part = tensors.find(sparse_part_name(name, parts.tensors.size()))) {
      parts.tensors.push_back(*part);
      tensors.erase(sparse_part_name(name, parts.tensors.size() - 1));
    }
    tensors.set(name, from_parts(source, name, parts));
  }
} catch (const Json::exception&) {
  source.fail_damaged("its list of sparse tensors is not valid");
}

}  // namespace thaw::detail
