#include "formats/pickle.h"

#include <charconv>
#include <map>

namespace thaw::detail {
namespace {

/// Python's pickletools describes them, mostly under these names.
enum class Opcode : uint8_t {
  mark = '(',
  empty_tuple = ')',
  stop = '.',
  pop_top = '0',
  pop_mark = '1',
  dup = '2',
  binbytes = 'B',
  short_binbytes = 'C',
  binfloat = 'G',
  decimal_int = 'I',
  binint = 'J',
  binint1 = 'K',
  binint2 = 'M',
  none = 'N',
  binpersid = 'Q',
  reduce = 'R',
  binstring = 'T',
  short_binstring = 'U',
  binunicode = 'X',
  empty_list = ']',
  append = 'a',
  build = 'b',
  global = 'c',
  appends = 'e',
  binget = 'h',
  long_binget = 'j',
  obj = 'o',
  binput = 'q',
  long_binput = 'r',
  setitem = 's',
  tuple = 't',
  setitems = 'u',
  empty_dict = '}',
  proto = 0x80,
  newobj = 0x81,
  tuple1 = 0x85,
  tuple2 = 0x86,
  tuple3 = 0x87,
  newtrue = 0x88,
  newfalse = 0x89,
  long1 = 0x8A,
  long4 = 0x8B,
  short_binunicode = 0x8C,
  binunicode8 = 0x8D,
  binbytes8 = 0x8E,
  empty_set = 0x8F,
  additems = 0x90,
  frozenset = 0x91,
  newobj_ex = 0x92,
  stack_global = 0x93,
  memoize = 0x94,
  frame = 0x95,
  bytearray8 = 0x96,
};

class PickleMachine {
 public:
  PickleMachine(const Source& source, std::string_view& input, std::deque<PyValue>& values)
      : source_(source), input_(input), values_(values) {}

  const PyValue* run() {
    for (size_t steps = 0; steps < max_pickle_steps; ++steps) {
      step(take<Opcode>());
      if (finished_) return pop();
    }
    source_.fail("has too long a pickle; the limit is ", with_commas(max_pickle_steps), " steps.");
  }

 private:
  using Kind = PyValue::Kind;
  using Items = std::vector<const PyValue*>;

  void step(Opcode opcode) {
    // clang-format off
    switch (opcode) {
      using enum Opcode;
      case proto: return check_protocol(take<uint8_t>());
      case frame: take<uint64_t>(); return;
      case stop: finished_ = true; return;
      case mark: return marks_.push_back(stack_.size());
      case pop_top: return discard();
      case pop_mark: pop_to_mark(); return;
      case dup: return stack_.push_back(top());

      case binput: memo_[take<uint8_t>()] = top(); return;
      case long_binput: memo_[take<uint32_t>()] = top(); return;
      case memoize: memo_.insert_or_assign(memo_.size(), top()); return;
      case binget: return recall(take<uint8_t>());
      case long_binget: return recall(take<uint32_t>());

      case none: return push({});
      case newtrue: return push({.kind = Kind::boolean, .integer = 1});
      case newfalse: return push({.kind = Kind::boolean, .integer = 0});
      case binint: return push_integer(take<int32_t>());
      case binint1: return push_integer(take<uint8_t>());
      case binint2: return push_integer(take<uint16_t>());
      case decimal_int: return push_decimal(take_line());
      case long1: return push_long(take_counted<uint8_t>());
      case long4: return push_long(take_counted<uint32_t>());
      case binfloat: return push_big_endian_real();

      case short_binstring: case short_binunicode: return push_text<uint8_t>(Kind::string);
      case binstring: case binunicode: return push_text<uint32_t>(Kind::string);
      case binunicode8: return push_text<uint64_t>(Kind::string);
      case short_binbytes: return push_text<uint8_t>(Kind::bytes);
      case binbytes: return push_text<uint32_t>(Kind::bytes);
      case binbytes8: case bytearray8: return push_text<uint64_t>(Kind::bytes);

      case empty_tuple: case empty_list: case empty_set: return push_sequence({});
      case tuple: case frozenset: return push_sequence(pop_to_mark());
      case tuple1: return push_sequence(pop_many(1));
      case tuple2: return push_sequence(pop_many(2));
      case tuple3: return push_sequence(pop_many(3));
      case empty_dict: return push({.kind = Kind::dict, .keyed = true});
      case append: return extend(pop_many(1), false);
      case appends: case additems: return extend(pop_to_mark(), false);
      case setitem: return extend(pop_many(2), true);
      case setitems: return extend(pop_to_mark(), true);

      case global: return read_global();
      case stack_global: return push_global();
      case reduce: case newobj: return push_call();
      case newobj_ex: pop(); return push_call();
      case obj: return push_old_style_instance();
      case build: return set_state();
      case binpersid: return push({.kind = Kind::persistent, .target = pop()});
    }
    // clang-format on
    broken("the unknown opcode ", static_cast<int>(opcode));
  }

  template <class... Parts>
  [[noreturn]] void broken(const Parts&... parts) const {
    source_.fail_damaged("its pickle has ", parts..., " before byte ",
                         input_.data() - source_.bytes().data());
  }

  std::string_view take_bytes(uint64_t count) {
    if (count > input_.size()) source_.fail_cut_off(", or its pickle is damaged");
    const auto bytes = input_.substr(0, count);
    input_.remove_prefix(count);
    return bytes;
  }

  template <class Number>
  Number take() {
    Number number;
    const std::string_view bytes = take_bytes(sizeof number);
    std::memcpy(&number, bytes.data(), bytes.size());
    return number;
  }

  template <class Count>
  std::string_view take_counted() {
    return take_bytes(take<Count>());
  }

  std::string_view take_line() {
    const auto line = take_bytes(input_.find('\n'));
    take_bytes(1);
    return line;
  }

  /// The number of values above the latest mark.
  size_t depth() const { return stack_.size() - (marks_.empty() ? 0 : marks_.back()); }

  PyValue* top() const {
    if (depth() == 0) broken("an empty stack");
    return stack_.back();
  }

  PyValue* pop() {
    PyValue* value = top();
    stack_.pop_back();
    return value;
  }

  Items pop_many(size_t count) {
    if (count > depth()) broken("an empty stack");
    Items items(stack_.end() - static_cast<std::ptrdiff_t>(count), stack_.end());
    stack_.resize(stack_.size() - count);
    return items;
  }

  Items pop_to_mark() {
    if (marks_.empty()) broken("no mark");
    Items items = pop_many(depth());
    marks_.pop_back();
    return items;
  }

  /// Drops the top of the stack, which may be a mark.
  void discard() {
    if (depth() == 0 && !marks_.empty()) return marks_.pop_back();
    pop();
  }

  void push(PyValue value) { stack_.push_back(&values_.emplace_back(std::move(value))); }
  void push_integer(int64_t value) { push({.kind = Kind::integer, .integer = value}); }
  void push_sequence(Items items) { push({.kind = Kind::sequence, .items = std::move(items)}); }

  template <class Count>
  void push_text(Kind kind) {
    push({.kind = kind, .text = take_counted<Count>()});
  }

  void push_decimal(std::string_view digits) {
    int64_t value = 0;
    const char* end = digits.data() + digits.size();
    const auto result = std::from_chars(std::to_address(digits.begin()), end, value);
    if (result.ec != std::errc() || result.ptr != end) broken("a bad number");
    push_integer(value);
  }

  /// Little-endian two's complement, of any length.
  void push_long(std::string_view digits) {
    if (digits.size() > sizeof(int64_t)) return push({.kind = Kind::bytes, .text = digits});
    int64_t value = !digits.empty() && (digits.back() & 0x80) != 0 ? -1 : 0;
    std::memcpy(&value, digits.data(), digits.size());
    push_integer(value);
  }

  void push_big_endian_real() {
    push({.kind = Kind::real, .real = std::bit_cast<double>(__builtin_bswap64(take<uint64_t>()))});
  }

  void check_protocol(int protocol) const {
    if (protocol < 2 || protocol > 5) {
      source_.fail("uses pickle protocol ", protocol, "; only 2 to 5 can be read.");
    }
  }

  void recall(size_t index) {
    const auto found = memo_.find(index);
    if (found == memo_.end()) broken("a reference to nothing");
    stack_.push_back(found->second);
  }

  void extend(const Items& items, bool keyed) {
    PyValue& container = *top();
    if (container.kind == Kind::call && container.items.empty()) container.keyed = keyed;
    const bool takes_items =
        container.kind == Kind::call || container.kind == (keyed ? Kind::dict : Kind::sequence);
    if (!takes_items || container.keyed != keyed) broken("items for a value that takes none");
    if (keyed && items.size() % 2 != 0) broken("a key without a value");
    container.items.insert(container.items.end(), items.begin(), items.end());
  }

  void read_global() {
    push({.kind = Kind::string, .text = take_line()});
    push({.kind = Kind::string, .text = take_line()});
    push_global();
  }

  void push_global() {
    const PyValue* name = pop();
    const PyValue* module = pop();
    if (name->kind != Kind::string || module->kind != Kind::string) broken("a bad name");
    push({.kind = Kind::global, .text = name->text, .target = module});
  }

  void push_call() {
    const PyValue* arguments = pop();
    if (arguments->kind != Kind::sequence) broken("a call without arguments");
    push({.kind = Kind::call, .target = pop(), .arguments = arguments});
  }

  /// Python 2 writes the class and its arguments after one mark.
  void push_old_style_instance() {
    if (marks_.empty() || depth() == 0) broken("an instance without a class");
    push_sequence(pop_many(depth() - 1));
    marks_.pop_back();
    push_call();
  }

  void set_state() {
    const PyValue* state = pop();
    if (top()->kind != Kind::call) broken("a state for a value that takes none");
    top()->state = state;
  }

  const Source& source_;
  std::string_view& input_;
  std::deque<PyValue>& values_;
  std::vector<PyValue*> stack_;
  std::vector<size_t> marks_;
  std::map<size_t, PyValue*> memo_;
  bool finished_ = false;
};

}  // namespace

std::string PyValue::global_name() const {
  const PyValue& global = kind == Kind::call ? *target : *this;
  if (global.kind != Kind::global) return "";
  constexpr size_t longest = 200;  // Far above any name that has a meaning here.
  std::string name(global.target->text.substr(0, longest));
  return name.append(".").append(global.text.substr(0, longest));
}

const PyValue* PyValue::find(std::string_view key) const {
  for (size_t i = 0; keyed && i < items.size(); i += 2) {
    if (items[i]->is_string(key)) return items[i + 1];
  }
  return nullptr;
}

Pickle::Pickle(const Source& source, std::string_view bytes) : rest_(bytes) {
  root_ = PickleMachine(source, rest_, values_).run();
}

}  // namespace thaw::detail
