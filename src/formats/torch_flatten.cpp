#include "formats/torch_flatten.h"

#include <algorithm>
#include <charconv>

#include <c10/util/Half.h>

#include "formats/entries.h"

namespace thaw::detail {
namespace {

/// Protocol 2 has no bytes, and spells them as text with a character for each.
std::string pickled_bytes(const PyValue& value) {
  constexpr size_t longest = 16;
  if (value.kind != PyValue::Kind::call) return std::string(value.text.substr(0, longest));
  if (value.global_name() != "_codecs.encode" || value.arguments->items.empty()) return "";
  const std::string_view text = value.arguments->items[0]->text.substr(0, 2 * longest);
  std::string bytes;
  for (size_t at = 0; at < text.size(); ++at) {
    const bool has_two = (text[at] & 0x80) != 0 && at + 1 < text.size();
    bytes += has_two ? static_cast<char>((text[at] & 3) << 6 | (text[at + 1] & 0x3F)) : text[at];
    at += has_two ? 1 : 0;
  }
  return bytes;
}

/// The bool, integer or real that a NumPy scalar stands for, such as the float64 that np.mean
/// gives.
std::optional<PyValue> from_numpy_scalar(const PyValue& value) {
  using Kind = PyValue::Kind;
  if (value.kind != Kind::call || value.arguments->items.size() != 2) return std::nullopt;
  const std::string maker = value.global_name();
  const PyValue& dtype = *value.arguments->items[0];
  if (!maker.starts_with("numpy.") || !maker.ends_with(".multiarray.scalar") ||
      dtype.kind != Kind::call || dtype.arguments->items.empty()) {
    return std::nullopt;
  }
  const std::string_view code = dtype.arguments->items[0]->text;  // A kind and a size, as in "f8".
  std::string bytes = pickled_bytes(*value.arguments->items[1]);
  if (code.size() != 2 || bytes.empty() || bytes.size() > 8 || code[1] - '0' != std::ssize(bytes)) {
    return std::nullopt;
  }
  if (dtype.state && dtype.state->items.size() > 1 && dtype.state->items[1]->is_string(">")) {
    std::ranges::reverse(bytes);
  }
  int64_t bits = code[0] == 'i' && (bytes.back() & 0x80) != 0 ? -1 : 0;
  std::memcpy(&bits, bytes.data(), bytes.size());

  const auto real = [](double number) { return PyValue{.kind = Kind::real, .real = number}; };
  if (code == "f8") return real(std::bit_cast<double>(bits));
  if (code == "f4") return real(std::bit_cast<float>(static_cast<uint32_t>(bits)));
  if (code == "f2") return real(c10::Half(static_cast<uint16_t>(bits), c10::Half::from_bits()));
  if (code == "b1") return PyValue{.kind = Kind::boolean, .integer = bits};
  if (code[0] == 'i' || (code[0] == 'u' && bits >= 0)) {
    return PyValue{.kind = Kind::integer, .integer = bits};
  }
  return std::nullopt;
}

/// A number, a string or a bool as Python would print it. Empty for any other value.
std::optional<std::string> scalar_text(const PyValue& value) {
  switch (value.kind) {
    case PyValue::Kind::boolean:
      return value.integer != 0 ? "True" : "False";
    case PyValue::Kind::integer:
      return std::to_string(value.integer);
    case PyValue::Kind::string:
      return std::string(value.text);
    case PyValue::Kind::real: {
      char digits[32];
      return std::string(digits, std::to_chars(digits, std::end(digits), value.real).ptr);
    }
    default: {
      const auto number = from_numpy_scalar(value);
      return number ? scalar_text(*number) : std::nullopt;
    }
  }
}

/// libtorch's pickle_save wraps its dicts and lists in a call that gives their type.
const PyValue* without_type_tag(const PyValue* value) {
  const bool tagged = value->kind == PyValue::Kind::call && !value->arguments->items.empty() &&
                      value->global_name().starts_with("torch.jit._pickle.");
  return tagged ? value->arguments->items[0] : value;
}

/// The legacy form gives a module's class as the persistent id ("module", class, file, source).
std::string class_name(const PyValue& object) {
  if (object.target->kind != PyValue::Kind::persistent) return object.global_name();
  const auto& fields = object.target->target->items;
  return fields.size() > 1 ? fields[1]->global_name() : "";
}

/// The ends of a walk through dicts and lists.
struct Leaves {
  struct Leaf {
    std::string name;
    const PyValue* value;
  };
  std::vector<Leaf> tensors;
  std::vector<Leaf> modules;
  std::vector<Leaf> objects;
  std::map<std::string, std::string> scalars;
};

class CheckpointWalker {
 public:
  // A value can be shared, so a short pickle can describe a vast tree. Real ones do not.
  CheckpointWalker(const Source& source, const Pickle& pickle)
      : source_(source),
        visits_left_(std::min(max_pickle_steps, 100'000 + 16 * pickle.values().size())) {}

  Leaves walk(const PyValue& root) && {
    visit("", root, 0);
    return std::move(leaves_);
  }

 private:
  using Kind = PyValue::Kind;

  void spend(size_t visits, size_t text_bytes) {
    if (visits > visits_left_) source_.fail("repeats its values too often to be a checkpoint.");
    if (text_bytes > text_left_) {
      source_.fail("has too much text in its names and strings; the limit is ",
                   with_commas(max_header_bytes), " bytes.");
    }
    visits_left_ -= visits;
    text_left_ -= text_bytes;
  }

  void visit(const std::string& name, const PyValue& tagged, size_t depth) {
    const PyValue& value = *without_type_tag(&tagged);
    if (depth > max_pickle_depth) {
      source_.fail("is nested more than ", max_pickle_depth, " levels deep, or contains itself.");
    }
    spend(value.items.size(), name.size() + (value.kind == Kind::string ? value.text.size() : 0));
    if (auto text = scalar_text(value)) {
      leaves_.scalars.insert_or_assign(name, std::move(*text));
    } else if (is_tensor_call(value)) {
      leaves_.tensors.push_back({name, &value});
    } else if (value.keyed) {
      for (size_t i = 0; i < value.items.size(); i += 2) {
        visit_item(name, *value.items[i], *value.items[i + 1], depth);
      }
    } else if (value.kind == Kind::sequence) {
      for (size_t i = 0; i < value.items.size(); ++i) {
        // Lists of numbers, such as a history of losses, would flood the metadata.
        const PyValue& item = *value.items[i];
        if (item.kind == Kind::sequence || item.kind == Kind::dict ||
            (item.kind == Kind::call && !from_numpy_scalar(item))) {
          visit(join_path(name, std::to_string(i)), item, depth + 1);
        }
      }
    } else if (value.kind == Kind::call) {
      visit_object(name, value, depth);
    }
  }

  void visit_item(const std::string& parent, const PyValue& key, const PyValue& value,
                  size_t depth) {
    if (const auto text = scalar_text(key)) {
      visit(join_path(parent, *text), value, depth + 1);
    } else {
      spend(0, parent.size());
      leaves_.objects.push_back({join_path(parent, "?"), &key});
    }
  }

  void visit_object(const std::string& name, const PyValue& object, size_t depth) {
    const std::string type = class_name(object);
    if (type == "collections.OrderedDict") {
      // Python 2 passes the items as a list of pairs.
      if (object.arguments->items.empty()) return;
      const auto& pairs = object.arguments->items[0]->items;
      spend(pairs.size(), 0);
      for (const PyValue* pair : pairs) {
        if (pair->items.size() == 2) visit_item(name, *pair->items[0], *pair->items[1], depth);
      }
      return;
    }
    // A module of TorchScript or of C++, whose state is its tensors and children by name.
    if (type.starts_with("__torch__.") && object.state != nullptr && object.state->keyed) {
      return visit(name, *object.state, depth + 1);
    }
    spend(object.state != nullptr ? object.state->items.size() : 0, 0);
    const PyValue* parameters = object.state ? object.state->find("_parameters") : nullptr;
    if (parameters == nullptr) {
      leaves_.objects.push_back({name, &object});
    } else if (type.ends_with(".ParameterDict") || type.ends_with(".ParameterList")) {
      visit(name, *parameters, depth + 1);
    } else {
      leaves_.modules.push_back({name, &object});
    }
  }

  const Source& source_;
  size_t visits_left_;
  size_t text_left_ = max_header_bytes;
  Leaves leaves_;
};

/// Where a training script has put the weights, or "" if they are the whole file.
std::string find_weights_key(const PyValue& root, const Leaves& leaves) {
  // A ParameterDict or a list under such a key is a part of the weights, not all of them.
  for (const char* key : {"state_dict", "model_state_dict", "model", "module", "net"}) {
    const PyValue* found = without_type_tag(&root)->find(key);
    if (found == nullptr) continue;
    const PyValue& value = *without_type_tag(found);
    const auto under_key = [&](const auto& leaf) { return is_within(leaf.name, key); };
    if ((value.keyed || value.global_name() == "collections.OrderedDict") &&
        std::ranges::any_of(leaves.tensors, under_key)) {
      return key;
    }
  }
  return "";
}

void refuse_modules(const Source& source, const Leaves& leaves, std::string_view key) {
  for (const auto& [name, module] : leaves.modules) {
    if (!is_within(name, key) && !is_within(key, name)) continue;
    source.fail("holds a whole pickled model", name.empty() ? "" : " under " + quote(name),
                ", which only its Python code can rebuild. In Python, save its weights with ",
                "torch.save(model.state_dict(), path).");
  }
}

void report_objects(const Source& source, const Leaves& leaves, std::string_view key,
                    bool has_tensors) {
  std::vector<std::string> skipped;
  for (const auto& [name, object] : leaves.objects) {
    if (!is_within(name, key)) continue;
    if (!has_tensors) {
      source.fail("holds no tensors, but a Python object made by ", quote(object->global_name()),
                  ", and thaw runs no code from a file. Save a dict of tensors.");
    }
    skipped.push_back(name);
  }
  if (!skipped.empty()) {
    log(LogLevel::warning, source.label(),
        " holds Python objects that were not read: ", quote_list(skipped), ".");
  }
}

}  // namespace

StateDict flatten_checkpoint(const Source& source, const Pickle& pickle,
                             const StorageTable& storages, const std::optional<std::string>& key) {
  Leaves leaves = CheckpointWalker(source, pickle).walk(pickle.root());
  const std::string path = key ? *key : find_weights_key(pickle.root(), leaves);
  refuse_modules(source, leaves, path);

  StateDict tensors;
  TensorRebuilder rebuilder(source, storages);
  for (const auto& [name, call] : leaves.tensors) {
    if (!is_within(name, path)) continue;
    std::string relative(relative_path(name, path));
    if (tensors.contains(relative)) source.fail("has two tensors named ", quote(name), ".");
    tensors.insert(std::move(relative), rebuilder.rebuild(*call, name));
  }
  report_objects(source, leaves, path, !tensors.empty());
  if (tensors.empty() && !path.empty()) {
    std::vector<std::string> names;
    names.reserve(leaves.tensors.size());
    for (auto& leaf : leaves.tensors) names.push_back(std::move(leaf.name));
    source.fail("has no tensor under ", quote(path), ".", suggest(path, leading_paths(names)));
  }
  tensors.metadata() = leaves.scalars;
  tensors.metadata().withheld = std::move(leaves.scalars);
  return tensors;
}

}  // namespace thaw::detail
