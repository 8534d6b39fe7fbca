// Python's pickle format, protocols 2 to 5, read as plain data.
//
// A pickle is a program that names functions and calls them. This reader looks nothing up and calls
// nothing: it records each name and each call as a value, for its user to make sense of.
#pragma once

#include <deque>
#include <string_view>
#include <vector>

#include "formats/source.h"

namespace thaw::detail {

/// Values may be shared and may form cycles. Text points into the Source.
struct PyValue {
  enum class Kind : uint8_t {
    none,
    boolean,     // integer
    integer,     // integer
    real,        // real
    string,      // text
    bytes,       // text; also the digits of an integer that needs more than 64 bits
    sequence,    // items: of a tuple, a list or a set
    dict,        // items: each key, then its value
    global,      // text: a function or class of the module `target`, a string
    call,        // the result of `target(*arguments)`, given `items` and `state` afterwards
    persistent,  // `target` stands for something that is stored outside the pickle
  };

  Kind kind = Kind::none;
  /// Whether `items` alternate between keys and values.
  bool keyed = false;
  int64_t integer = 0;
  double real = 0;
  std::string_view text;
  std::vector<const PyValue*> items;
  const PyValue* target = nullptr;
  const PyValue* arguments = nullptr;  // A sequence.
  const PyValue* state = nullptr;

  bool is_string(std::string_view other) const { return kind == Kind::string && text == other; }
  /// "module.name" for a global, and for a call of one. Else empty.
  std::string global_name() const;
  /// The value under a string key, or null.
  const PyValue* find(std::string_view key) const;
};

/// Owns the values of one pickle.
class Pickle {
 public:
  /// Reads from the start of `bytes`, a part of `source`, up to the pickle's end.
  Pickle(const Source& source, std::string_view bytes);
  Pickle(const Pickle&) = delete;
  Pickle& operator=(const Pickle&) = delete;

  const PyValue& root() const { return *root_; }
  const std::deque<PyValue>& values() const { return values_; }
  /// What follows the pickle in `bytes`.
  std::string_view rest() const { return rest_; }

 private:
  std::deque<PyValue> values_;
  const PyValue* root_ = nullptr;
  std::string_view rest_;
};

}  // namespace thaw::detail
