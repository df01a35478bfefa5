#include <modelrun/libtorch/operators.h>

#include <map>
#include <mutex>
#include <set>

using modelrun::libtorch::translated;

namespace {

/// The one object for `key`, made on first use. Never destroyed, so that references to it may be kept anywhere.
template <class T, class Key, class Make>
const T& interned(const Key& key, const Make& make) {
  static std::mutex mutex;
  static auto* const objects = new std::map<Key, T>;
  const std::scoped_lock lock(mutex);
  const auto found = objects->find(key);
  return (found != objects->end() ? found : objects->emplace(key, make()).first)->second;
}

}  // namespace

namespace c10 {

Argument::Argument(const modelrun::Argument& native)
    : name_(native.name), type_(native.type), kwarg_only_(native.keyword_only) {
  if (native.default_value) default_value_ = IValue::from_native(*native.default_value, native.type);
}

FunctionSchema::FunctionSchema(const modelrun::Schema& native)
    : native_(native),
      arguments_(native.arguments.begin(), native.arguments.end()),
      returns_(native.returns.begin(), native.returns.end()) {}

const FunctionSchema& FunctionSchema::of(const modelrun::Schema& native) {
  return interned<FunctionSchema>(native.str(), [&] { return FunctionSchema(native); });
}

std::optional<int> FunctionSchema::argumentIndexWithName(std::string_view name) const {
  const auto found = std::ranges::find(arguments_, name, &Argument::name);
  return found == arguments_.end() ? std::nullopt : std::optional<int>(found - arguments_.begin());
}

Symbol Symbol::fromQualString(const std::string& name) {
  TORCH_CHECK(name.find("::") != std::string::npos,
              "all symbols must have a namespace, <namespace>::<string>, but found: ", name);
  return Symbol(&interned<std::string>(name, [&] { return name; }));
}

void OperatorHandle::callBoxed(Stack& stack) const {
  const modelrun::Schema& declared = native_->schema();
  const size_t count = declared.variadic_arguments ? stack.size() : std::min(stack.size(), declared.arguments.size());
  const ArrayRef<IValue> arguments = torch::jit::last(stack, count);
  modelrun::ValueList sent;
  for (const IValue& argument : arguments) sent.push_back(argument.native());
  const modelrun::Value returned = translated([&] { return (*native_)(sent); });
  for (size_t index = 0; index < count; ++index) arguments[index].take_changes(sent[index]);
  torch::jit::drop(stack, count);
  for (size_t index = 0; index < declared.returns.size(); ++index) {
    stack.push_back(IValue::from_native(declared.returns.size() == 1 ? returned : returned.items()[index],
                                        declared.returns[index].type));
  }
}

Dispatcher& Dispatcher::singleton() {
  static Dispatcher only;
  return only;
}

std::optional<OperatorHandle> Dispatcher::findSchema(const OperatorName& name) const {
  const modelrun::Operator* found = modelrun::find_operator(name.name + "." + name.overload_name);
  return found == nullptr ? std::nullopt : std::optional(OperatorHandle(*found));
}

OperatorHandle Dispatcher::findSchemaOrThrow(const char* name, const char* overload_name) const {
  const std::optional<OperatorHandle> found = findSchema({name, overload_name});
  TORCH_CHECK(found, "Could not find schema for ", name, ".", overload_name);
  return *found;
}

}  // namespace c10

namespace torch::jit {

const std::vector<std::shared_ptr<Operator>>& getAllOperatorsFor(Symbol name) {
  const std::vector<const modelrun::Operator*> overloads = modelrun::find_overloads(name.toQualString());
  return interned<std::vector<std::shared_ptr<Operator>>>(overloads, [&] {
    std::vector<std::shared_ptr<Operator>> operators;
    operators.reserve(overloads.size());
    for (const modelrun::Operator* each : overloads)
      operators.push_back(std::make_shared<Operator>(c10::OperatorHandle(*each)));
    return operators;
  });
}

std::shared_ptr<Operator> findOperatorFor(const c10::OperatorName& name) {
  const std::optional<c10::OperatorHandle> found = c10::Dispatcher::singleton().findSchema(name);
  return found ? std::make_shared<Operator>(*found) : nullptr;
}

}  // namespace torch::jit
