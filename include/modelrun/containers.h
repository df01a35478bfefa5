#pragma once

#include <modelrun/value.h>

namespace modelrun {

class MODELRUN_API List final : public RefCounted {
 public:
  explicit List(ValueList initial = {}) : items(std::move(initial)) {}

  size_t size() const { return items.size(); }
  /// Throws when out of range.
  const Value& operator[](size_t index) const;
  auto begin() const { return items.begin(); }
  auto end() const { return items.end(); }

  ValueList items;
};

class MODELRUN_API Tuple final : public RefCounted {
 public:
  explicit Tuple(ValueList initial, Type named_type = {}) : items(std::move(initial)), type(std::move(named_type)) {}

  size_t size() const { return items.size(); }
  /// Throws when out of range.
  const Value& operator[](size_t index) const;
  auto begin() const { return items.begin(); }
  auto end() const { return items.end(); }

  const ValueList items;
  /// A named tuple's type, which has its name and fields. Any for a plain tuple.
  const Type type;
};

/// A hash map that keeps the order of insertion, as Python's does.
class MODELRUN_API Dict final : public RefCounted {
 public:
  using Entry = std::pair<Value, Value>;

  Dict();
  ~Dict() override;

  size_t size() const;
  /// Null if absent. Valid until the dict changes.
  const Value* find(const Value& key) const;
  /// Throws "KeyError: ..." if absent.
  const Value& at(const Value& key) const;
  /// Throws for a key that Python could not hash.
  void set(Value key, Value value);
  /// Returns whether the key was there.
  bool erase(const Value& key);
  /// Removes and returns the newest entry. Throws if there is none.
  Entry pop_last();
  void clear();
  /// A snapshot, in order.
  CachedVector<Entry> entries() const;

 private:
  struct Table;
  Ref<Table> table_;
};

/// The layout that all objects of one module class, script class or enum share.
struct MODELRUN_API Class {
  enum class Kind : uint8_t {
    Module,
    Script,
    Enum,  ///< Its attributes are `name` and `value`.
  };
  enum class Role : uint8_t {
    Plain,  ///< Also submodules, and tensors that are neither parameters nor buffers.
    Parameter,
    Buffer,
    Constant,  ///< Its value is compiled into the methods, so it can be read but not set.
  };
  struct Attribute {
    std::string name;
    Type type;
    Role role = Role::Plain;
  };

  std::string name;
  Kind kind = Kind::Module;
  std::vector<Attribute> attributes;
  /// Each is the package's function "<class name>.<method>".
  std::vector<std::string> methods;

  std::optional<size_t> find_attribute(std::string_view attribute) const;
};

class MODELRUN_API Object final : public RefCounted {
 public:
  /// Every attribute starts as None.
  explicit Object(std::shared_ptr<const Class> of_class);

  /// Throws if the class has no such attribute.
  Value& attribute(std::string_view name);

  const std::shared_ptr<const Class> type;
  /// One for each of the class's attributes.
  ValueList slots;
};

/// A function as a value.
class MODELRUN_API Callable : public RefCounted {
 public:
  virtual Value call(std::span<const Value> arguments) const = 0;
};

}  // namespace modelrun
