#include "loader/torchscript/pickle/unpickler.h"

#include <bit>

#include "core/base/check.h"
#include "core/syntax/lexer.h"
#include "loader/torchscript/limits.h"

namespace modelrun::torchscript {
namespace {

enum class Opcode : uint8_t {
  Mark = '(',
  EmptyTuple = ')',
  Stop = '.',
  Float = 'G',
  Int4 = 'J',
  Int1 = 'K',
  Int2 = 'M',
  None = 'N',
  PersistentId = 'Q',
  Reduce = 'R',
  Unicode = 'X',
  EmptyList = ']',
  Append = 'a',
  Build = 'b',
  Global = 'c',
  Appends = 'e',
  Get1 = 'h',
  Get4 = 'j',
  List = 'l',
  Put1 = 'q',
  Put4 = 'r',
  SetItem = 's',
  Tuple = 't',
  SetItems = 'u',
  EmptyDict = '}',
  Protocol = 0x80,
  NewObject = 0x81,
  Tuple1 = 0x85,
  Tuple2 = 0x86,
  Tuple3 = 0x87,
  True = 0x88,
  False = 0x89,
  Long = 0x8a,
};

/// A value with what bounds the cost of walking it.
struct Item {
  Value value;
  /// With each shared container counted at every use.
  uint64_t size = 1;
  int depth = 0;
  /// Once something else refers to it, it may not change. That rules out cycles, and keeps these figures true.
  bool is_shared = false;
  /// Whether it is or holds a global or a storage, which only the host may see.
  bool is_internal = false;
};

class Unpickler {
 public:
  Unpickler(std::string_view bytes, PickleHost& host) : rest_(bytes), host_(host) {}

  Value run() {
    for (auto opcode = read<Opcode>(); opcode != Opcode::Stop; opcode = read<Opcode>()) step(opcode);
    MODELRUN_CHECK(stack_.size() == 1 && marks_.empty(), "the pickle does not end with one value");
    return plain(top());
  }

 private:
  void step(Opcode opcode) {
    switch (opcode) {
      case Opcode::Protocol: {
        const int protocol = read<uint8_t>();
        MODELRUN_CHECK(protocol == 2, "the pickle has protocol {}, where TorchScript writes 2", protocol);
        return;
      }
      case Opcode::None:
        return push({});
      case Opcode::True:
      case Opcode::False:
        return push({opcode == Opcode::True});
      case Opcode::Int1:
        return push({read<uint8_t>()});
      case Opcode::Int2:
        return push({read<uint16_t>()});
      case Opcode::Int4:
        return push({read<int32_t>()});
      case Opcode::Long:
        return push({read_long()});
      case Opcode::Float:
        return push({std::bit_cast<double>(__builtin_bswap64(read<uint64_t>()))});
      case Opcode::Unicode: {
        const std::string_view text = take(read<uint32_t>());
        return push({.value = text, .size = 1 + text.size() / sizeof(Value)});
      }
      case Opcode::EmptyList:
        return push({Value::list()});
      case Opcode::EmptyDict:
        return push({Value::dict()});
      case Opcode::Mark:
        return marks_.push_back(stack_.size());
      case Opcode::EmptyTuple:
        return push_sequence(0, Value::tuple);
      case Opcode::Tuple1:
      case Opcode::Tuple2:
      case Opcode::Tuple3:
        return push_sequence(static_cast<size_t>(opcode) - static_cast<size_t>(Opcode::Tuple1) + 1, Value::tuple);
      case Opcode::Tuple:
        return push_sequence(pop_mark(), Value::tuple);
      case Opcode::List:
        return push_sequence(pop_mark(), Value::list);
      case Opcode::Append:
      case Opcode::Appends:
        return append(opcode == Opcode::Append ? 1 : pop_mark());
      case Opcode::SetItem:
      case Opcode::SetItems:
        return set_items(opcode == Opcode::SetItem ? 2 : pop_mark());
      case Opcode::Put1:
      case Opcode::Put4:
        return remember(opcode == Opcode::Put1 ? read<uint8_t>() : read<uint32_t>());
      case Opcode::Get1:
      case Opcode::Get4:
        return recall(opcode == Opcode::Get1 ? read<uint8_t>() : read<uint32_t>());
      case Opcode::Global:
        return push_global();
      case Opcode::PersistentId:
        return push({.value = host_.load_persistent(pop().value.items()), .is_internal = true});
      case Opcode::Reduce:
      case Opcode::NewObject:
        return call(opcode == Opcode::NewObject);
      case Opcode::Build:
        return build();
      default:
        fail("the pickle has the opcode {:#04x}, which TorchScript does not write", static_cast<uint8_t>(opcode));
    }
  }

  std::string_view take(size_t count) {
    MODELRUN_CHECK(count <= rest_.size(), "the pickle is truncated");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <class T>
  T read() {
    T value;
    take(sizeof(T)).copy(reinterpret_cast<char*>(&value), sizeof(T));
    return value;
  }

  int64_t read_long() {
    const std::string_view bytes = take(read<uint8_t>());
    MODELRUN_CHECK(bytes.size() <= sizeof(int64_t), "the pickle holds an int of more than 64 bits");
    int64_t value = !bytes.empty() && static_cast<int8_t>(bytes.back()) < 0 ? -1 : 0;
    std::memcpy(&value, bytes.data(), bytes.size());
    return value;
  }

  std::string_view read_line() {
    const std::string_view line = take(rest_.find('\n'));
    take(1);
    return line;
  }

  void push(Item item) { stack_.push_back(std::make_shared<Item>(std::move(item))); }

  void require(size_t count) const {
    MODELRUN_CHECK(stack_.size() - (marks_.empty() ? 0 : marks_.back()) >= count, "the pickle's stack runs out");
  }

  Item& top() {
    require(1);
    return *stack_.back();
  }

  Item pop() {
    top().is_shared = true;
    Item item = top();
    stack_.pop_back();
    return item;
  }

  /// Returns how many items lie above it.
  size_t pop_mark() {
    MODELRUN_CHECK(!marks_.empty(), "the pickle closes a group that it did not open");
    const size_t count = stack_.size() - marks_.back();
    marks_.pop_back();
    return count;
  }

  static void add_part(Item& whole, const Item& part) {
    whole.size = std::min(whole.size + part.size, kMaxExpandedValues + 1);
    whole.depth = std::max(whole.depth, part.depth + 1);
    whole.is_internal |= part.is_internal;
    MODELRUN_CHECK(whole.depth < kMaxNesting, "the pickle's values are nested over {} deep", kMaxNesting);
  }

  ValueList pop_into(Item& whole, size_t count) {
    require(count);
    ValueList values(count);
    while (count-- > 0) {
      Item part = pop();
      add_part(whole, part);
      values[count] = std::move(part.value);
    }
    return values;
  }

  /// The item below the top `count`, which are about to go into it.
  Item& container_below(size_t count) {
    require(count + 1);
    Item& container = *stack_[stack_.size() - count - 1];
    MODELRUN_CHECK(!container.is_shared, "the pickle has a value that holds itself, or changes after its use");
    return container;
  }

  void push_sequence(size_t count, Value (*make)(ValueList)) {
    Item sequence;
    sequence.value = make(pop_into(sequence, count));
    push(std::move(sequence));
  }

  void append(size_t count) {
    Item& list = container_below(count);
    for (Value& value : pop_into(list, count)) list.value.to_list().items.push_back(std::move(value));
  }

  void set_items(size_t count) {
    MODELRUN_CHECK(count % 2 == 0, "the pickle has a key with no value");
    Item& dict = container_below(count);
    for (size_t index = stack_.size() - count; index < stack_.size(); index += 2) count_visits(*stack_[index]);
    ValueList parts = pop_into(dict, count);
    for (size_t index = 0; index < count; index += 2)
      dict.value.to_dict().set(std::move(parts[index]), std::move(parts[index + 1]));
  }

  void remember(size_t index) {
    require(1);
    memo_[index] = stack_.back();
  }

  void recall(size_t index) {
    const auto found = memo_.find(index);
    MODELRUN_CHECK(found != memo_.end(), "the pickle refers to entry {} before it is made", index);
    found->second->is_shared = true;
    stack_.push_back(found->second);
  }

  void push_global() {
    std::string name(read_line());
    name.append(".").append(read_line());
    MODELRUN_CHECK(name.size() <= kMaxNameBytes, "the pickle has a name of more than {} bytes", kMaxNameBytes);
    host_.check_global(name);
    push({.value = Value::opaque(make_ref<PickleGlobal>(std::move(name))), .is_internal = true});
  }

  void call(bool only_instantiates) {
    Item result = pop();
    const Value callee = pop().value;
    const std::string& global = callee.to_opaque<PickleGlobal>().name;
    // An enum's member is written with its bare value in place of a tuple.
    const auto arguments = result.value.is_tuple() ? result.value.items() : std::span<const Value>(&result.value, 1);
    Value value = only_instantiates ? host_.instantiate(global) : host_.call(global, arguments);
    // A container may be one of the arguments, handed back with its type.
    const bool is_container = value.is_list() || value.is_dict() || value.is_tuple();
    if (!is_container) result = {};
    result.depth = std::max(result.depth - 1, 0);
    result.is_shared = !only_instantiates;
    result.value = std::move(value);
    push(std::move(result));
  }

  static const Value& plain(const Item& item) {
    MODELRUN_CHECK(!item.is_internal, "the pickle holds a global or a storage as a value");
    return item.value;
  }

  /// For a value that is about to be walked whole: a key to hash, or a state to check.
  void count_visits(const Item& item) {
    visits_ += item.size;
    MODELRUN_CHECK(visits_ <= kMaxExpandedValues, "the pickle describes more than {} values", kMaxExpandedValues);
  }

  void build() {
    Item& object = container_below(1);
    const Item state = pop();
    count_visits(state);
    // The state's own level stands for the object's.
    object.depth = state.depth;
    object.is_shared = true;
    host_.set_state(object.value.to_object(), plain(state));
  }

  std::string_view rest_;
  PickleHost& host_;
  std::vector<std::shared_ptr<Item>> stack_;
  std::vector<size_t> marks_;
  std::unordered_map<size_t, std::shared_ptr<Item>> memo_;
  uint64_t visits_ = 0;
};

}  // namespace

void PickleHost::check_global(const std::string& global) {
  fail("the pickle names {}, which is no part of TorchScript, and is never run", quote(global));
}

Value PickleHost::call(const std::string& global, std::span<const Value> /*arguments*/) {
  fail("the pickle calls {}, which cannot be called", quote(global));
}

Value PickleHost::instantiate(const std::string& global) { fail("the pickle uses {} as a class", quote(global)); }

void PickleHost::set_state(Object& /*object*/, const Value& /*state*/) { fail("the pickle holds an object"); }

Value PickleHost::load_persistent(std::span<const Value> /*id*/) { fail("the pickle holds a storage"); }

Value unpickle(std::string_view bytes, PickleHost& host) { return Unpickler(bytes, host).run(); }

}  // namespace modelrun::torchscript
