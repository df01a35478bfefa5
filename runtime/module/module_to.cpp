#include "runtime/module/module_to.h"

#include <modelrun/grad_mode.h>

#include <algorithm>
#include <unordered_set>

#include "core/base/check.h"
#include "runtime/module/stored_values.h"

namespace modelrun {
namespace {

constexpr std::string_view kConstantPrefix = "<constant ";

void replace_values(const std::vector<Place>& places, FunctionRef<Value(const Place&)> replacement_for) {
  const NoGradGuard no_grad;
  std::vector<Value> replacements;
  replacements.reserve(places.size());
  for (const Place& place : places) replacements.push_back(replacement_for(place));
  for (size_t index = 0; index < places.size(); ++index) *places[index].value = std::move(replacements[index]);
}

}  // namespace

std::vector<Place> stored_places(const Program& program, Object& root, List& constants) {
  std::vector<Place> places;
  for (const NamedModule& module : named_modules(program, root)) {
    for (size_t slot = 0; slot < module.object->slots.size(); ++slot) {
      if (is_child_slot(program, *module.object, slot)) continue;
      const Class::Attribute& attribute = module.object->type->attributes[slot];
      places.push_back({join_path(module.path, attribute.name), attribute.role, &module.object->slots[slot],
                        module.object.get(), program.is_assigned(*module.object->type, attribute.name)});
    }
  }
  for (size_t index = 0; index < constants.size(); ++index) {
    places.push_back({fmt::format("{}{}>", kConstantPrefix, index), Class::Role::Plain, &constants.items[index]});
  }
  return places;
}

std::map<std::string, DType> floating_dtypes(const std::vector<Place>& places) {
  std::map<std::string, DType> dtypes;
  for (const Place& place : places) {
    if (place.value->is_tensor() && is_floating(place.value->to_tensor().dtype()))
      dtypes.emplace(place.name, place.value->to_tensor().dtype());
  }
  return dtypes;
}

std::map<std::string, DType> dtypes_below(const std::map<std::string, DType>& dtypes, const std::string& path) {
  const std::string prefix = path.empty() ? "" : path + ".";
  std::map<std::string, DType> below;
  for (const auto& [name, dtype] : dtypes) {
    if (name.starts_with(kConstantPrefix)) {
      below.emplace(name, dtype);
    } else if (name.starts_with(prefix)) {
      below.emplace(name.substr(prefix.size()), dtype);
    }
  }
  return below;
}

DType main_dtype(const std::vector<Place>& places) {
  std::map<DType, double> elements{{DType::Float32, 0.5}};
  for (const Place& place : places) {
    if (place.role != Class::Role::Parameter || !place.value->is_tensor()) continue;
    const Tensor& tensor = place.value->to_tensor();
    if (is_floating(tensor.dtype())) elements[tensor.dtype()] += static_cast<double>(tensor.numel());
  }
  return std::ranges::max_element(elements, {}, [](const auto& entry) { return entry.second; })->first;
}

void convert_places(const std::vector<Place>& places, const std::map<std::string, DType>& package_dtypes, DType dtype) {
  const auto original_dtype = [&](const Place& place) {
    const auto found = package_dtypes.find(place.name);
    return found == package_dtypes.end() || !place.value->is_tensor() ? std::nullopt : std::optional(found->second);
  };
  // Any view of a parameter or buffer goes with it, wherever it is kept, as an LSTM's list of weights must.
  std::set<std::pair<const Storage*, DType>> converted;
  for (const Place& place : places) {
    const bool is_registered = place.role == Class::Role::Parameter || place.role == Class::Role::Buffer;
    if (!is_registered || !original_dtype(place)) continue;
    converted.emplace(place.value->to_tensor().storage().get(), place.value->to_tensor().dtype());
  }
  StorageCopier storages;
  const auto cast = [&](const Tensor& tensor, DType wanted) {
    return wanted == tensor.dtype() ? tensor : storages.copy(tensor, wanted, tensor.device());
  };
  const auto is_converted = [&](const Value& value) {
    return value.is_tensor() && converted.contains({value.to_tensor().storage().get(), value.to_tensor().dtype()});
  };
  ValueCopier copier([&](const Value& value) -> std::optional<Value> {
    if (is_module(value)) return value;
    return is_converted(value) ? std::optional<Value>(cast(value.to_tensor(), dtype)) : std::nullopt;
  });
  replace_values(places, [&](const Place& place) -> Value {
    const std::optional<DType> original = original_dtype(place);
    if (!original || is_converted(*place.value)) return copier.copy(*place.value);
    // Any other tensor is like a literal in the graph: widened for float64, and never narrowed.
    return cast(place.value->to_tensor(), dtype == DType::Float64 ? dtype : *original);
  });
}

void move_places(const std::vector<Place>& places, Device device) {
  StorageCopier storages;
  ValueCopier copier([&](const Value& value) -> std::optional<Value> {
    if (is_module(value)) return value;
    if (!value.is_tensor() || value.to_tensor().device() == device) return std::nullopt;
    return storages.copy(value.to_tensor(), value.to_tensor().dtype(), device);
  });
  replace_values(places, [&](const Place& place) { return copier.copy(*place.value); });
}

}  // namespace modelrun
