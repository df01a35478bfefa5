#include "loader/torchscript/pickle/objects.h"

#include <algorithm>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "loader/torchscript/compiler/quantized.h"
#include "loader/torchscript/limits.h"
#include "loader/torchscript/pickle/tensors.h"
#include "loader/torchscript/pickle/unpickler.h"

namespace modelrun::torchscript {
namespace {

constexpr std::string_view kRebuildTensor = "torch._utils._rebuild_tensor_v2";
constexpr std::string_view kRebuildQuantized = "torch._utils._rebuild_qtensor";
constexpr std::string_view kRestoreTypeTag = "torch.jit._pickle.restore_type_tag";
constexpr std::string_view kOrderedDict = "collections.OrderedDict";
constexpr std::string_view kDevice = "torch.device";
constexpr std::string_view kComplex = "builtins.complex";

/// Each hands back its one argument, and tells its type.
constexpr std::pair<std::string_view, std::string_view> kListBuilders[] = {
    {"torch.jit._pickle.build_intlist", "List[int]"},
    {"torch.jit._pickle.build_doublelist", "List[float]"},
    {"torch.jit._pickle.build_boollist", "List[bool]"},
    {"torch.jit._pickle.build_tensorlist", "List[Tensor]"},
};

/// By how a global's name begins.
constexpr std::pair<std::string_view, std::string_view> kRefusals[] = {
    {"__torch__.torch.classes.xnnpack.",
     "it is mobile-optimised, with weights packed for XNNPACK: use the model as it was before optimize_for_mobile()"},
    {"__torch__.torch.classes.vulkan.",
     "it is mobile-optimised, with weights packed for Vulkan: use the model as it was before optimize_for_mobile()"},
    {"__torch__.torch.classes.metal.",
     "it is mobile-optimised, with weights packed for Metal: use the model as it was before optimize_for_mobile()"},
    {"__torch__.torch.classes.quantized.", kOtherQuantization},
    {"torch.Q", kOtherQuantization},
    {"__torch__.torch.classes.", "it holds an object of a C++ class"},
    {"torch._utils._rebuild_sparse", "it holds a sparse tensor"},
};

const std::string_view* find_list_type(std::string_view global) {
  const auto* found = std::ranges::find(kListBuilders, global, [](const auto& entry) { return entry.first; });
  return found == std::end(kListBuilders) ? nullptr : &found->second;
}

}  // namespace

class ObjectReader::Host final : public PickleHost {
 public:
  Host(ObjectReader& reader, const std::string& name)
      : reader_(reader), definitions_(reader.definitions_), tensors_(reader.archive_, name + "/") {}

  void check_global(const std::string& global) override {
    const bool is_known = global == kRebuildTensor || global == kRebuildQuantized ||
                          global == "torch.per_tensor_affine" || global == "torch.per_channel_affine" ||
                          global == kRestoreTypeTag || global == kOrderedDict || global == kDevice ||
                          global == kComplex || find_list_type(global) != nullptr || storage_dtype(global) ||
                          definitions_.find_class(global) != nullptr;
    if (is_known) return;
    for (const auto& [start, reason] : kRefusals) MODELRUN_CHECK(!global.starts_with(start), "{} ({})", reason, global);
    MODELRUN_CHECK(!global.starts_with("torch.") || !global.ends_with("Storage"),
                   "it holds a tensor of a dtype that modelrun lacks ({})", global);
    PickleHost::check_global(global);
  }

  Value call(const std::string& global, std::span<const Value> arguments) override {
    if (global == kRebuildTensor) return TensorReader::tensor(arguments);
    if (global == kRebuildQuantized) return tensors_.quantized_tensor(arguments);
    if (global == kOrderedDict && arguments.empty()) return Value::dict();
    if (global == kComplex && arguments.size() == 2)
      return std::complex(arguments[0].to_double(), arguments[1].to_double());
    if (global == kDevice && arguments.size() == 1) return arguments[0].to_device();
    if (global == kRestoreTypeTag && arguments.size() == 2) return tagged(arguments[0], arguments[1]);
    if (const std::string_view* type = find_list_type(global); type != nullptr && arguments.size() == 1)
      return tagged(arguments[0], *type);
    ClassDefinition* definition = definitions_.find_class(global);
    if (definition == nullptr || definition->kind != ClassDefinition::Kind::Enum || arguments.size() != 1)
      return PickleHost::call(global, arguments);
    const Dict& members = definitions_.use(*definition).members.to_dict();
    definitions_.spend(static_cast<int64_t>(members.size() / 16));
    for (const auto& [name, member] : members.entries()) {
      if (values_equal(member.to_object().attribute("value"), arguments[0])) return member;
    }
    fail("the enum '{}' has no member of that value", global);
  }

  Value instantiate(const std::string& global) override {
    ClassDefinition* definition = definitions_.find_class(global);
    if (definition == nullptr || !definitions_.use(*definition).layout ||
        definition->kind == ClassDefinition::Kind::Enum)
      return PickleHost::instantiate(global);
    slots_ += definition->slots.size();
    MODELRUN_CHECK(slots_ <= kMaxAttributes, "its objects have more than {} attributes in all", kMaxAttributes);
    const Ref<Object>& object = reader_.objects_.emplace_back(make_ref<Object>(definition->layout));
    for (const auto& [slot, value] : definition->constants) object->slots[slot] = value;
    return object;
  }

  void set_state(Object& object, const Value& given) override {
    ClassDefinition& definition = *definitions_.find_class(object.type->name);
    Value state = given;
    if (definition.name.starts_with(kQuantizedModule) && given.items().size() == 2) {
      const auto [values, scales] = tensors_.as_stored(given.items()[0]);
      state = Value::tuple({values, scales, given.items()[1]});
    }
    if (const auto method = definition.methods.find("__setstate__"); method != definition.methods.end()) {
      const Schema& signature = definitions_.signature(definitions_.use(method->second));
      MODELRUN_CHECK(signature.arguments.size() == 2, "'{}' does not take one state", method->second.name);
      reader_.pending_.push_back(
          {Ref<Object>::share(object),
           conform(state, definitions_.runtime_type(signature.arguments[1].type), definition, "state")});
      return;
    }
    for (const auto& [name, value] : state.to_dict().entries()) {
      const auto slot = definition.slots.find(name.to_string());
      MODELRUN_CHECK(slot != definition.slots.end() && !definition.constants.contains(slot->second),
                     "the class '{}' does not declare the attribute {}", definition.name, name.repr());
      object.slots[slot->second] = conform(value, object.type->attributes[slot->second].type, definition, slot->first);
    }
  }

  Value load_persistent(std::span<const Value> id) override {
    Value storage = tensors_.storage(id);
    if (const std::string& device = id[3].to_string(); device != "cpu" && device.size() <= kMaxNameBytes)
      definitions_.note_saved_device(device);
    return storage;
  }

 private:
  Value tagged(const Value& container, Value annotation) {
    MODELRUN_CHECK(container.is_list() || container.is_dict(), "the pickle gives a type to what is no container");
    definitions_.tag(container, std::move(annotation));
    return container;
  }

  /// A pickle holds named tuples as plain ones.
  static Value conform(const Value& value, const Type& type, const ClassDefinition& owner, std::string_view name) {
    std::optional<Value> converted = convert_literal(value, type);
    MODELRUN_CHECK(converted, "the {} of a '{}' is not of its type, '{}'", name, owner.name, type.python_str());
    return std::move(*converted);
  }

  ObjectReader& reader_;
  Definitions& definitions_;
  TensorReader tensors_;
  size_t slots_ = 0;
};

void ObjectReader::read_constants() {
  Host host(*this, "constants");
  const std::string bytes = archive_.read_program("constants.pkl");
  Value constants = unpickle(bytes, host);
  MODELRUN_CHECK(constants.is_tuple(), "its constants are not a tuple");
  definitions_.set_constants(std::move(constants), bytes.size());
}

Ref<Object> ObjectReader::read_module() {
  Host host(*this, "data");
  const Value module = unpickle(archive_.read_program("data.pkl"), host);
  MODELRUN_CHECK(module.is_object() && module.to_object().type->kind == Class::Kind::Module,
                 "it does not hold a module");
  return Ref<Object>::share(module.to_object());
}

void ObjectReader::check_objects() const {
  for (const Ref<Object>& object : objects_) {
    for (size_t slot = 0; slot < object->slots.size(); ++slot) {
      const Class::Attribute& attribute = object->type->attributes[slot];
      // Only None can be wrong: the rest was checked as it was stored, or by the compiler.
      MODELRUN_CHECK(!object->slots[slot].is_none() || attribute.type.accepts({}),
                     "the attribute '{}' of a '{}' is never set", attribute.name, object->type->name);
    }
  }
}

}  // namespace modelrun::torchscript
