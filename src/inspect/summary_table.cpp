#include <algorithm>
#include <array>
#include <ostream>

#include <thaw/inspect/summary.h>

#include "core/messages.h"

namespace thaw {
namespace {

using Cells = std::array<std::string, 6>;
constexpr size_t output_column = 2;
constexpr size_t count_column = 3;

std::string describe_outputs(const ModuleSummary& row) {
  constexpr size_t most_shapes = 3;
  const auto& shapes = row.output_shapes;
  std::string text = shapes.empty() ? "-" : "";
  for (size_t i = 0; i < std::min(shapes.size(), most_shapes); ++i) {
    text += detail::concat(i > 0 ? " " : "", at::IntArrayRef(shapes[i]));
  }
  if (shapes.size() > most_shapes) text += detail::concat(" +", shapes.size() - most_shapes);
  if (row.calls > 1) text += detail::concat(" (", row.calls, " calls)");
  return text;
}

const char* describe_state(const ModuleSummary& row) {
  if (row.parameters == 0) return "-";
  if (row.trainable == 0) return "frozen";
  return row.trainable == row.parameters ? "trainable" : "partly frozen";
}

/// In characters rather than bytes of UTF-8.
size_t printed_width(const std::string& text) {
  return std::ranges::count_if(text, [](unsigned char byte) { return (byte & 0xC0) != 0x80; });
}

}  // namespace

std::string Summary::table() const {
  if (modules.empty()) return "";
  std::vector<Cells> lines = {{"Module", "Type", "Output", "Parameters", "State", "Hooks"}};
  for (const ModuleSummary& row : modules) {
    lines.push_back({row.name.empty() ? "(model)" : row.name, row.type, describe_outputs(row),
                     detail::with_commas(row.parameters), describe_state(row),
                     std::string(to_string(row.route))});
  }
  std::array<size_t, std::tuple_size_v<Cells>> widths{};
  for (const Cells& cells : lines) {
    for (size_t i = 0; i < cells.size(); ++i) {
      widths[i] = std::max(widths[i], printed_width(cells[i]));
    }
  }

  const bool ran = std::ranges::any_of(modules, [](const auto& row) { return row.calls > 0; });
  std::string text;
  for (const Cells& cells : lines) {
    for (size_t i = 0; i + 1 < cells.size(); ++i) {
      if (i == output_column && !ran) continue;
      const std::string padding(widths[i] - printed_width(cells[i]), ' ');
      text += (i == count_column ? padding + cells[i] : cells[i] + padding) + "  ";
    }
    text += cells.back() + '\n';
  }
  const ModuleSummary& model = modules.front();
  return text + detail::concat("Parameters: ", detail::with_commas(model.trainable), " trainable, ",
                               detail::with_commas(model.parameters - model.trainable),
                               " frozen\n");
}

std::ostream& operator<<(std::ostream& stream, const Summary& summary) {
  return stream << summary.table();
}

}  // namespace thaw
