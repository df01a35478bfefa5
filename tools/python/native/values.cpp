#include "values.h"

#include <algorithm>
#include <map>

#include "dlpack_tensors.h"
#include "numpy_arrays.h"

namespace modelrun::python {
namespace {

constexpr int kMaxNesting = 200;

void check_nesting(int depth) {
  if (depth > kMaxNesting) throw Error("Containers are nested more than " + std::to_string(kMaxNesting) + " deep");
}

std::string python_type_name(nb::handle object) {
  const nb::object module = nb::getattr(object.type(), "__module__", nb::none());
  const std::string name(text_of(object.type().attr("__name__")));
  return module.equal(nb::str("torch")) ? "torch." + name : name;
}

std::string printed(nb::handle object) { return std::string(text_of(nb::str(object))); }

Type without_optional(const Type& type) { return type.kind() == TypeKind::Optional ? type.elements()[0] : type; }

const Type& element_type(const Type& container, size_t index) {
  static const Type kAny;
  if (container.kind() == TypeKind::List) return container.elements()[0];
  const bool has_members = container.kind() == TypeKind::Tuple || container.kind() == TypeKind::Dict;
  return has_members && index < container.elements().size() ? container.elements()[index] : kAny;
}

Value read_int(nb::handle object) {
  int overflow = 0;
  const int64_t value = PyLong_AsLongLongAndOverflow(object.ptr(), &overflow);
  if (overflow != 0) throw Error("An int argument does not fit in 64 bits");
  return value;
}

/// PyTorch's constants, which are recognised by name so that torch is never imported.
std::optional<Value> read_torch_constant(nb::handle object) {
  const std::string type = python_type_name(object);
  if (type == "torch.dtype") return parse_dtype(printed(object));
  if (type == "torch.device") return Device(printed(object));
  if (type != "torch.memory_format" && type != "torch.layout") return std::nullopt;
  constexpr std::pair<std::string_view, int> kCodes[] = {{"torch.strided", 0},
                                                         {"torch.contiguous_format", 0},
                                                         {"torch.preserve_format", 1},
                                                         {"torch.channels_last", 2},
                                                         {"torch.channels_last_3d", 3}};
  const std::string name = printed(object);
  for (const auto& [known, code] : kCodes) {
    if (known == name) return code;
  }
  throw Error("modelrun has only strided tensors, and no " + name);
}

class ValueReader {
 public:
  explicit ValueReader(bool* wants_gradients) : wants_gradients_(wants_gradients) {}

  Value read(nb::handle object, const Type& declared, int depth) {
    if (is_numpy_array(object)) return from_numpy(object);
    if (object.is_none()) return {};
    const Type expected = without_optional(declared);
    if (is_numpy_scalar(object)) {
      const Tensor tensor = from_numpy(object);
      return expected.kind() == TypeKind::Tensor ? Value(tensor) : Value(tensor.item());
    }
    PyObject* raw = object.ptr();
    // A scripted method takes a member of an enum by its name.
    if (expected.kind() == TypeKind::String && !PyUnicode_Check(raw) && nb::hasattr(object, "_name_")) {
      return text_of(object.attr("_name_"));
    }
    if (PyBool_Check(raw)) return raw == Py_True;
    if (PyLong_Check(raw)) return read_int(object);
    if (PyFloat_Check(raw)) return PyFloat_AsDouble(raw);
    if (PyUnicode_Check(raw)) {
      return expected.kind() == TypeKind::Device ? Value(Device(text_of(object))) : Value(text_of(object));
    }
    if (PyList_Check(raw) || PyTuple_Check(raw) || PyDict_Check(raw)) return read_container(object, expected, depth);
    return read_rare(object, expected, depth);
  }

 private:
  Value read_rare(nb::handle object, const Type& expected, int depth) {
    if (nb::isinstance<TensorHandle>(object)) {
      const auto& handle = nb::cast<const TensorHandle&>(object);
      if (wants_gradients_ != nullptr && handle.tensor.requires_grad()) *wants_gradients_ = true;
      return handle.writable ? handle.tensor : handle.tensor.clone();
    }
    if (nb::isinstance<ObjectHandle>(object)) return nb::cast<const ObjectHandle&>(object).value;
    if (const std::optional<DType> dtype = numpy_dtype(object)) return *dtype;
    if (nb::hasattr(object, "__dlpack__")) return from_dlpack(object);
    if (PyComplex_Check(object.ptr())) {
      return std::complex<double>(PyComplex_RealAsDouble(object.ptr()), PyComplex_ImagAsDouble(object.ptr()));
    }
    if (std::optional<Value> constant = read_torch_constant(object)) return *constant;
    if (nb::isinstance(object, nb::module_::import_("collections.abc").attr("Mapping"))) {
      return read_container(object, expected, depth);
    }
    if (nb::hasattr(object, "__dataclass_fields__")) {
      nb::dict fields;
      for (const nb::handle name : object.attr("__dataclass_fields__")) fields[name] = object.attr(name);
      return read_container(fields, expected, depth);
    }
    throw Error("Cannot pass a value of type '" + python_type_name(object) +
                "': arguments are NumPy arrays, DLPack tensors, numbers, strings, and lists, tuples and dicts of them");
  }

  Value read_container(nb::handle object, const Type& expected, int depth) {
    check_nesting(depth);
    if (const auto seen = seen_.find(object.ptr()); seen != seen_.end()) return seen->second.second;
    const bool is_sequence = PyList_Check(object.ptr()) || PyTuple_Check(object.ptr());
    Value value = is_sequence ? read_sequence(object, expected, depth + 1) : read_mapping(object, expected, depth + 1);
    if (depth > 0) seen_.try_emplace(object.ptr(), nb::borrow(object), value);
    return value;
  }

  Value read_sequence(nb::handle object, const Type& expected, int depth) {
    ValueList items;
    for (const nb::handle item : object) items.push_back(read(item, element_type(expected, items.size()), depth));
    if (expected.kind() == TypeKind::Tuple && expected.elements().size() == items.size()) {
      return make_ref<Tuple>(std::move(items), expected.fields().empty() ? Type() : expected);
    }
    const bool as_list = PyList_Check(object.ptr()) || expected.kind() == TypeKind::List;
    return as_list ? Value::list(std::move(items)) : Value::tuple(std::move(items));
  }

  Value read_mapping(nb::handle object, const Type& expected, int depth) {
    Value dict = Value::dict();
    for (const nb::handle entry : checked(PyMapping_Items(object.ptr()))) {
      dict.to_dict().set(read(entry[0], element_type(expected, 0), depth),
                         read(entry[1], element_type(expected, 1), depth));
    }
    return dict;
  }

  bool* wants_gradients_;
  /// Containers that appear twice stay one container. Holding them keeps their addresses from being reused.
  std::map<PyObject*, std::pair<nb::object, Value>> seen_;
};

class ValueWriter {
 public:
  ValueWriter(Shared shared, bool keeps_gradients) : shared_(shared), keeps_gradients_(keeps_gradients) {}

  /// `exclusive` says that only the value being converted leads here.
  nb::object write(const Value& value, bool exclusive, int depth) {
    exclusive = exclusive && (value.identity() == nullptr || value.identity()->is_unique());
    switch (value.kind()) {
      case Value::Kind::None:
        return nb::none();
      case Value::Kind::Bool:
        return nb::bool_(value.to_bool());
      case Value::Kind::Int:
        return nb::int_(value.to_int());
      case Value::Kind::Float:
        return nb::float_(value.to_double());
      case Value::Kind::Complex:
        return checked(PyComplex_FromDoubles(value.to_complex().real(), value.to_complex().imag()));
      case Value::Kind::Device:
        return to_text(value.to_device().str());
      case Value::Kind::String:
        return to_text(value.to_string());
      case Value::Kind::Tensor:
        return write_tensor(value.to_tensor(), exclusive && value.to_tensor().storage()->is_unique());
      case Value::Kind::List:
      case Value::Kind::Tuple:
      case Value::Kind::Dict:
        return write_container(value, exclusive, depth);
      default:
        return nb::cast(ObjectHandle{value});
    }
  }

 private:
  nb::object write_tensor(const Tensor& tensor, bool exclusive) const {
    if (keeps_gradients_ && tensor.requires_grad()) return nb::cast(TensorHandle{tensor, false});
    if (!exclusive && shared_ == Shared::Copied) return write_tensor(tensor.detach().clone(), true);
    const bool writable = (exclusive || shared_ == Shared::Writable) && !tensor.storage()->refuses_writes();
    // Detached, so that an array does not keep the record of its computation alive.
    const Tensor plain = tensor.state().autograd ? tensor.detach() : tensor;
    return numpy_can_view(plain) ? numpy_view(plain, writable) : nb::cast(TensorHandle{plain, writable});
  }

  nb::object write_container(const Value& value, bool exclusive, int depth) {
    check_nesting(depth);
    if (const auto seen = seen_.find(value.identity()); seen != seen_.end()) return seen->second;
    nb::object result = value.is_dict() ? write_dict(value.to_dict(), exclusive, depth + 1)
                                        : write_sequence(value, exclusive, depth + 1);
    if (!exclusive) seen_.emplace(value.identity(), result);
    return result;
  }

  nb::object write_sequence(const Value& value, bool exclusive, int depth) {
    nb::list items;
    for (const Value& item : value.items()) items.append(write(item, exclusive, depth));
    if (value.is_list()) return items;
    const Type& type = value.to_tuple().type;
    if (type.fields().empty()) return nb::tuple(items);
    nb::list fields;
    for (const std::string& field : type.fields()) fields.append(to_text(field));
    return nb::module_::import_("modelrun._named_tuples").attr("make")(to_text(type.name()), nb::tuple(fields), items);
  }

  nb::object write_dict(const Dict& dict, bool exclusive, int depth) {
    CachedVector<Dict::Entry> entries = dict.entries();
    const bool has_fields = !entries.empty() && std::ranges::all_of(entries, [](const Dict::Entry& entry) {
      return entry.first.is_string();
    });
    nb::object result = has_fields ? nb::module_::import_("modelrun._fields").attr("make")() : nb::dict();
    for (auto& [key, snapshot] : entries) {
      // The snapshot's own reference would make the item look shared.
      snapshot = Value();
      result[write(key, false, depth)] = write(dict.at(key), exclusive, depth);
    }
    return result;
  }

  Shared shared_;
  bool keeps_gradients_;
  std::map<const RefCounted*, nb::object> seen_;
};

}  // namespace

Value to_value(nb::handle object, const Type& expected, bool* wants_gradients) {
  return ValueReader(wants_gradients).read(object, expected, 0);
}

std::optional<DType> to_dtype(nb::handle object) {
  if (nb::isinstance<nb::str>(object)) {
    const std::string_view name = text_of(object);
    return name.starts_with("cpu") || name.starts_with("cuda") ? std::nullopt : std::optional(parse_dtype(name));
  }
  return python_type_name(object) == "torch.dtype" ? parse_dtype(printed(object)) : numpy_dtype(object);
}

nb::object to_python(const Value& value, Shared shared, bool keeps_gradients) {
  return ValueWriter(shared, keeps_gradients).write(value, true, 0);
}

void bind_object(nb::module_& module) {
  nb::class_<ObjectHandle>(module, "Object", "An instance of a script class or enum, which methods can take back.")
      .def("__getattr__",
           [](const ObjectHandle& self, const nb::str& name) {
             if (!self.value.is_object() || !self.value.to_object().type->find_attribute(text_of(name))) {
               throw nb::attribute_error(name.c_str());
             }
             const Value attribute = self.value.to_object().attribute(text_of(name));
             return to_python(attribute, Shared::ReadOnly);
           })
      .def(
          "__eq__",
          [](const ObjectHandle& self, const ObjectHandle& other) { return values_equal(self.value, other.value); },
          nb::is_operator())
      .def("__repr__", [](const ObjectHandle& self) { return to_text(self.value.repr()); });
}

}  // namespace modelrun::python
