#include "io/argument_types.h"

#include <cmath>

#include "display/text.h"
#include "io/elements.h"
#include "io/nesting.h"

namespace modelrun::cli {
namespace {

/// NumPy's `same_kind` rule allows a cast to the same kind or a later one.
int kind_order(DType dtype) {
  if (dtype == DType::Bool) return 0;
  if (dtype == DType::UInt8) return 1;
  if (is_integral(dtype)) return 2;
  return is_floating(dtype) ? 3 : 4;
}

Tensor cast_without_overflow(const Tensor& tensor, DType dtype, const std::string& name) {
  if (tensor.dtype() == dtype) return tensor;
  Tensor cast = tensor.to(dtype);
  const auto check = [&](int64_t index, bool overflows) {
    if (!overflows) return;
    const Shape place = coordinates_of(index, tensor.sizes());
    fail("argument '{}' expects {}, but its {} value {} at {} overflows that", name, dtype_name(dtype),
         dtype_name(tensor.dtype()), element_at(tensor, place).str(), place.str());
  };
  const auto became_infinite = [](double before, double after) { return std::isfinite(before) && std::isinf(after); };
  if (is_complex(dtype)) {
    for_each_pair<std::complex<double>>(tensor, cast, [&](int64_t index, auto before, auto after) {
      check(index, became_infinite(before.real(), after.real()) || became_infinite(before.imag(), after.imag()));
    });
  } else {
    for_each_pair<double>(tensor, cast, [&](int64_t index, double before, double after) {
      check(index, is_floating(dtype) ? became_infinite(before, after) : before != after);
    });
  }
  return cast;
}

Value to_lists(const Tensor& tensor) {
  if (tensor.dim() == 0) return tensor.item();
  ValueList items;
  for (int64_t index = 0; index < tensor.size(0); ++index) items.push_back(to_lists(tensor.select(0, index)));
  return Value::list(std::move(items));
}

bool is_number_type(const Type& type) {
  const TypeKind kind = type.kind();
  return kind == TypeKind::Bool || kind == TypeKind::Int || kind == TypeKind::Float || kind == TypeKind::Complex ||
         kind == TypeKind::Number;
}

/// The rank of the arrays that could stand for `type`: 0 for `int`, 2 for `float[][]`.
std::optional<int64_t> rank_as_numbers(const Type& type) {
  if (type.kind() != TypeKind::List) return is_number_type(type) ? std::optional<int64_t>(0) : std::nullopt;
  const std::optional<int64_t> inner = rank_as_numbers(type.elements()[0]);
  return inner ? std::optional(*inner + 1) : std::nullopt;
}

class Converter {
 public:
  Converter(const Module& module, const Function& method, size_t argument, const TensorSource& source)
      : module_(module), method_(method), argument_(argument), source_(source) {
    for (const InputRule& rule : method.input_rules) {
      if (rule.argument == argument && rule.kind == InputRule::Kind::Tensor) {
        tensor_rules_.emplace(item_name(method, argument, rule.path), &rule);
      }
    }
  }

  Value convert(const Value& value, const Type& type) {
    if (value.is_none()) return value;
    if (type.kind() == TypeKind::Optional) return convert(value, type.elements()[0]);
    if (value.is_tensor()) {
      const Tensor& tensor = value.to_tensor();
      // A tiny file can declare any number of empty rows.
      const bool has_empty_rows = tensor.numel() == 0 && tensor.dim() > 1;
      if (rank_as_numbers(type) == tensor.dim() && !has_empty_rows)
        return convert(to_lists(source_.files.read(tensor)), type);
      return convert_tensor(tensor, false);
    }
    if (type.kind() == TypeKind::Tensor || tensor_rules_.contains(name())) {
      const std::optional<Tensor> tensor = tensor_from_numbers(value);
      return tensor ? convert_tensor(*tensor, true) : value;
    }
    if (type.kind() == TypeKind::Float && value.is_int()) return value.to_double();
    if (type.kind() == TypeKind::Device && value.is_string()) return value.to_device();
    if (value.is_list()) return convert_items(value.items(), type);
    if (value.is_dict()) return convert_dict(value.to_dict(), type);
    return value;
  }

 private:
  std::string name() const { return item_name(method_, argument_, path_); }

  Value convert_item(const Value& key, const Value& item, const Type& type) {
    path_.push_back(key);
    Value converted = convert(item, type);
    path_.pop_back();
    return converted;
  }

  /// JSON has no dtypes, so its numbers become whatever can hold them, and its floats float32 as in torch.tensor().
  Tensor convert_tensor(const Tensor& tensor, bool from_json) const {
    const auto found = tensor_rules_.find(name());
    const InputRule* rule = found != tensor_rules_.end() ? found->second : nullptr;
    DType dtype = tensor.dtype();
    if (rule != nullptr) {
      dtype = expected_dtype(module_, *rule);
    } else if (is_floating(dtype) && module_.dtype() && is_floating(*module_.dtype())) {
      dtype = *module_.dtype();
    } else if (is_floating(dtype) && from_json) {
      dtype = DType::Float32;
    }
    const bool are_integers = is_integral(dtype) && is_integral(tensor.dtype());
    if (kind_order(tensor.dtype()) > kind_order(dtype) && !(from_json && are_integers)) {
      fail("argument '{}' expects {}, but found {}, which cannot be cast to it without loss", name(), dtype_name(dtype),
           dtype_name(tensor.dtype()));
    }
    const std::optional<Rows> rows = source_.choose_rows ? source_.choose_rows(tensor.sizes(), rule) : std::nullopt;
    return cast_without_overflow(source_.files.read(tensor, rows), dtype, name()).to(module_.device());
  }

  Value convert_items(std::span<const Value> items, const Type& type) {
    const bool is_tuple = type.kind() == TypeKind::Tuple && type.elements().size() == items.size();
    ValueList converted;
    for (size_t index = 0; index < items.size(); ++index) {
      const Type element = is_tuple                        ? type.elements()[index]
                           : type.kind() == TypeKind::List ? type.elements()[0]
                                                           : Type();
      converted.push_back(convert_item(index, items[index], element));
    }
    if (!is_tuple) return Value::list(std::move(converted));
    return make_ref<Tuple>(std::move(converted), type.fields().empty() ? Type() : type);
  }

  Value convert_dict(const Dict& dict, const Type& type) {
    if (type.kind() != TypeKind::Dict && dict.size() > 0) {
      // Items that were named one by one, as in `--input pair.0=a.npy`, make a sequence.
      ValueList items;
      for (size_t index = 0; index < dict.size(); ++index) {
        const Value* item = dict.find(std::to_string(index));
        if (item == nullptr && index < type.fields().size()) item = dict.find(type.fields()[index]);
        if (item != nullptr) items.push_back(*item);
      }
      if (items.size() == dict.size()) return convert_items(items, type);
    }
    const bool is_typed = type.kind() == TypeKind::Dict;
    const bool has_int_keys = is_typed && type.elements()[0].kind() == TypeKind::Int;
    std::vector<std::pair<Value, Value>> entries;
    for (const auto& [key, item] : dict.entries()) {
      const std::optional<int64_t> number = has_int_keys ? parse_integer(name_of(key)) : std::nullopt;
      entries.emplace_back(number ? Value(*number) : key,
                           convert_item(key, item, is_typed ? type.elements()[1] : Type()));
    }
    return Value::dict(entries);
  }

  const Module& module_;
  const Function& method_;
  size_t argument_;
  const TensorSource& source_;
  std::map<std::string, const InputRule*> tensor_rules_;
  std::vector<Value> path_;
};

}  // namespace

DType expected_dtype(const Module& module, const InputRule& rule) {
  const std::optional<DType> converted = module.dtype();
  return is_floating(rule.dtype) && converted && is_floating(*converted) ? *converted : rule.dtype;
}

std::string item_name(const Function& method, size_t argument, const std::vector<Value>& path) {
  std::string name = method.schema.arguments.at(argument).name;
  for (const Value& key : path) name += "." + name_of(key);
  return name;
}

Value convert_argument(const Module& module, const Function& method, size_t argument, const Value& value,
                       const TensorSource& source) {
  return Converter(module, method, argument, source).convert(value, method.schema.arguments[argument].type);
}

}  // namespace modelrun::cli
