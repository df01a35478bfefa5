#include <modelrun/libtorch/module.h>

using modelrun::make_ref;
using modelrun::Ref;
using modelrun::Value;
using modelrun::libtorch::DictState;
using modelrun::libtorch::ListState;
using modelrun::libtorch::translated;

namespace c10 {
namespace {

using NativeKind = modelrun::TypeKind;
using NativeType = modelrun::Type;

/// Deeper containers are refused, which also ends the conversion of one that holds itself.
constexpr int kMaxDepth = 256;

class DepthGuard {
 public:
  DepthGuard() {
    TORCH_CHECK(depth_ < kMaxDepth, "a value may be nested at most ", kMaxDepth, " deep, and may not hold itself");
    ++depth_;
  }
  DepthGuard(const DepthGuard&) = delete;
  DepthGuard& operator=(const DepthGuard&) = delete;
  ~DepthGuard() { --depth_; }

 private:
  static inline constinit thread_local int depth_ = 0;
};

struct HeldModule final : modelrun::RefCounted {
  explicit HeldModule(torch::jit::Module held) : module(std::move(held)) {}
  torch::jit::Module module;
};

/// The type of a container: the declared one if that is of its kind, and otherwise what its contents suggest.
NativeType container_type(const Value& value, const NativeType& declared, NativeKind kind) {
  if (declared.kind() == NativeKind::Optional) return container_type(value, declared.elements()[0], kind);
  const bool is_generic = std::ranges::count(declared.elements(), NativeKind::Variable, &NativeType::kind) > 0;
  return declared.kind() == kind && !is_generic ? declared : NativeType::of(value);
}

void fill(ListState& list, const Value& value) {
  list.items.clear();
  list.items.reserve(value.items().size());
  for (const Value& item : value.items()) list.items.push_back(IValue::from_native(item, list.element_type));
}

void fill(DictState& dict, const Value& value) {
  for (const auto& [key, item] : value.to_dict().entries())
    dict.insert(IValue::from_native(key), IValue::from_native(item, dict.mapped_type), true);
}

modelrun::ValueList native_items(ArrayRef<IValue> items) {
  modelrun::ValueList values;
  values.reserve(items.size());
  for (const IValue& item : items) values.push_back(item.native());
  return values;
}

bool matches(const NativeType& held, const NativeType& wanted) {
  return held.kind() == NativeKind::Any || wanted.kind() == NativeKind::Any || Type(held) == Type(wanted);
}

}  // namespace

IValue::IValue(intrusive_ptr<ivalue::Tuple> tuple) : tag_(Tag::Tuple), shared_(std::move(tuple)) {}
IValue::IValue(intrusive_ptr<ListState> list) : tag_(Tag::List), shared_(std::move(list)) {}
IValue::IValue(intrusive_ptr<DictState> dict) : tag_(Tag::Dict), shared_(std::move(dict)) {}
IValue::IValue(const intrusive_ptr<ivalue::Object>& object) : plain_(object->native()) {}

IValue::IValue(const torch::jit::Module& module)
    : tag_(Tag::Module), plain_(module.native().attr("")), shared_(make_ref<HeldModule>(module)) {}

IValue IValue::from_native(const Value& value, const NativeType& declared) {
  if (value.is_tensor()) return at::Tensor(value.to_tensor());
  if (value.is_none() && declared.kind() == NativeKind::Tensor) return at::Tensor();
  const DepthGuard guard;
  if (value.is_list()) {
    Ref<ListState> list = make_ref<ListState>(container_type(value, declared, NativeKind::List).elements()[0]);
    fill(*list, value);
    return IValue(std::move(list));
  }
  if (value.is_dict()) {
    const NativeType type = container_type(value, declared, NativeKind::Dict);
    Ref<DictState> dict = make_ref<DictState>(type.elements()[0], type.elements()[1]);
    fill(*dict, value);
    return IValue(std::move(dict));
  }
  if (value.is_tuple()) {
    const NativeType type = container_type(value, declared, NativeKind::Tuple);
    ivalue::TupleElements elements;
    elements.reserve(value.items().size());
    for (const Value& item : value.items()) {
      const size_t index = elements.size();
      elements.push_back(from_native(item, index < type.elements().size() ? type.elements()[index] : NativeType()));
    }
    return make_ref<ivalue::Tuple>(std::move(elements), value.to_tuple().type);
  }
  IValue plain;
  plain.plain_ = value;
  return plain;
}

Value IValue::native() const {
  if (isTensor()) return tensor_.native();
  const DepthGuard guard;
  if (isList()) return Value::list(native_items(toListRef()));
  if (isTuple()) return make_ref<modelrun::Tuple>(native_items(toTupleRef().elements()), toTupleRef().named_type());
  if (!isGenericDict()) return plain_;
  Value dict = Value::dict();
  for (const auto& [key, item] : dict_state()->entries) dict.to_dict().set(key.native(), item.native());
  return dict;
}

void IValue::take_changes(const Value& sent) const {
  if (isTuple()) {
    for (size_t index = 0; index < sent.items().size(); ++index)
      toTupleRef().elements()[index].take_changes(sent.items()[index]);
  }
  // Threads may share an argument that the model only reads, so an unchanged one is not written.
  if ((!isList() && !isGenericDict()) || modelrun::libtorch::is_unchanged(native(), sent)) return;
  if (isList()) {
    fill(*list_state(), sent);
    list_state()->changed();
  } else {
    dict_state()->clear();
    fill(*dict_state(), sent);
  }
}

bool IValue::is_list_of(TypeKind kind) const {
  return isList() && Type(static_cast<const ListState&>(*shared_).element_type).kind() == kind;
}

std::string IValue::tagKind() const {
  constexpr std::pair<bool (IValue::*)() const, const char*> kNames[] = {
      {&IValue::isNone, "None"},        {&IValue::isTensor, "Tensor"},
      {&IValue::isBool, "Bool"},        {&IValue::isInt, "Int"},
      {&IValue::isDouble, "Double"},    {&IValue::isComplexDouble, "ComplexDouble"},
      {&IValue::isString, "String"},    {&IValue::isTuple, "Tuple"},
      {&IValue::isList, "GenericList"}, {&IValue::isGenericDict, "GenericDict"},
      {&IValue::isDevice, "Device"}};
  for (const auto& [test, name] : kNames) {
    if ((this->*test)()) return name;
  }
  return "Object";
}

TypePtr IValue::type() const {
  if (isTensor()) return TensorType::get();
  if (isList()) return ListType::create(toList().elementType());
  if (isGenericDict()) return DictType::create(toGenericDict().keyType(), toGenericDict().valueType());
  if (!isTuple()) return Type(NativeType::of(plain_));
  if (toTupleRef().named_type().kind() == NativeKind::Tuple) return Type(toTupleRef().named_type());
  std::vector<TypePtr> elements;
  for (const IValue& element : toTupleRef().elements()) elements.push_back(element.type());
  return TupleType::create(elements);
}

const IValue& IValue::expect(bool holds, const char* kind) const {
  TORCH_CHECK(holds, "Expected ", kind, " but got ", tagKind());
  return *this;
}

bool IValue::toBool() const { return expect(isBool(), "Bool").plain_.to_bool(); }
int64_t IValue::toInt() const { return expect(isInt(), "Int").plain_.to_int(); }
double IValue::toDouble() const { return expect(isDouble(), "Double").plain_.to_double(); }
Scalar IValue::toScalar() const { return Scalar(expect(isScalar(), "Scalar").plain_.to_scalar()); }
Device IValue::toDevice() const { return Device(expect(isDevice(), "Device").plain_.to_device()); }
const std::string& IValue::toStringRef() const { return expect(isString(), "String").plain_.to_string(); }
IValue::String IValue::toString() const { return {expect(isString(), "String").plain_}; }
const at::Tensor& IValue::toTensor() const& { return expect(isTensor(), "Tensor").tensor_; }
ivalue::Tuple& IValue::toTupleRef() const { return static_cast<ivalue::Tuple&>(*expect(isTuple(), "Tuple").shared_); }
intrusive_ptr<ivalue::Tuple> IValue::toTuple() const { return Ref<ivalue::Tuple>::share(toTupleRef()); }
List<IValue> IValue::toList() const { return to<List<IValue>>(); }
ArrayRef<IValue> IValue::toListRef() const { return list_state()->items; }
List<at::Tensor> IValue::toTensorList() const { return to<List<at::Tensor>>(); }
List<bool> IValue::toBoolList() const { return to<List<bool>>(); }
List<int64_t> IValue::toIntList() const { return to<List<int64_t>>(); }
List<double> IValue::toDoubleList() const { return to<List<double>>(); }
std::vector<at::Tensor> IValue::toTensorVector() const { return toTensorList().vec(); }
std::vector<int64_t> IValue::toIntVector() const { return toIntList().vec(); }
std::vector<double> IValue::toDoubleVector() const { return toDoubleList().vec(); }
Dict<IValue, IValue> IValue::toGenericDict() const { return to<Dict<IValue, IValue>>(); }

std::complex<double> IValue::toComplexDouble() const {
  return expect(isComplexDouble(), "ComplexDouble").plain_.to_complex();
}

intrusive_ptr<ivalue::Object> IValue::toObject() const {
  return make_ref<ivalue::Object>(expect(isObject(), "Object").plain_);
}

torch::jit::Module IValue::toModule() const {
  return static_cast<const HeldModule&>(*expect(isModule(), "Module").shared_).module;
}

intrusive_ptr<ListState> IValue::list_state(const NativeType& element) const {
  auto& list = static_cast<ListState&>(*expect(isList(), "GenericList").shared_);
  TORCH_CHECK(matches(list.element_type, element), "Tried to cast a List<", list.element_type.str(), "> to a List<",
              element.str(), ">. Types mismatch.");
  return Ref<ListState>::share(list);
}

intrusive_ptr<DictState> IValue::dict_state(const NativeType& key, const NativeType& mapped) const {
  auto& dict = static_cast<DictState&>(*expect(isGenericDict(), "GenericDict").shared_);
  TORCH_CHECK(matches(dict.key_type, key) && matches(dict.mapped_type, mapped), "Tried to cast a Dict<",
              dict.key_type.str(), ", ", dict.mapped_type.str(), "> to a Dict<", key.str(), ", ", mapped.str(),
              ">. Types mismatch.");
  return Ref<DictState>::share(dict);
}

namespace ivalue {

Tuple::Tuple(TupleElements elements, NativeType named_type)
    : elements_(std::move(elements)), named_type_(std::move(named_type)) {}

Tuple::~Tuple() = default;

intrusive_ptr<Tuple> Tuple::create(ArrayRef<IValue> elements) {
  return make_ref<Tuple>(TupleElements(elements.begin(), elements.end()));
}

std::string Object::name() const { return native_.to_object().type->name; }

IValue Object::getAttr(const std::string& name) const {
  return translated([&] { return IValue::from_native(native_.to_object().attribute(name)); });
}

}  // namespace ivalue
}  // namespace c10
