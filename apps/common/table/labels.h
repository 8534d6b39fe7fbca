// The classes of a training file for classify, multi-label or tokens: which labels are one, and
// which cannot be meant as a class.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "table/table.h"

namespace finetune {

struct Class {
  std::string name;
  size_t examples = 0;
  size_t line = 0;  ///< Of its first example.
};

class Classes {
 public:
  /// A DataError if there are not two, or if a label is a slip or belongs to another kind of task.
  explicit Classes(const Table& table);

  /// In the order of their names, whole numbers first and by value.
  const std::vector<Class>& all() const { return classes_; }
  /// Labels that look the same are the same.
  std::optional<int64_t> find(const std::string& label) const;

  /// The same, but a label that is not among the classes is a DataError at `line` of `table`.
  int64_t id_of(const std::string& label, const Table& table, size_t line) const;

  /// A line that lists the classes with very few examples. Empty if there is none.
  std::string describe_rare() const;

 private:
  std::vector<Class> classes_;
  std::unordered_map<std::string, int64_t> by_look_;
};

}  // namespace finetune
