// Reading the body of a class into its layout.

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "loader/torchscript/compiler/definitions.h"
#include "loader/torchscript/compiler/types.h"
#include "loader/torchscript/limits.h"

namespace modelrun::torchscript {
namespace {

std::vector<std::string> names_in(const Expression& list) {
  std::vector<std::string> names;
  names.reserve(list.parts.size());
  for (const Expression& item : list.parts) names.push_back(item.literal.to_string());
  return names;
}

void add_attribute(ClassDefinition& definition, std::string_view name, Type declared, Type at_run_time,
                   Class::Role role) {
  MODELRUN_CHECK(definition.slots.emplace(name, definition.slots.size()).second,
                 "the class '{}' has two attributes called '{}'", definition.name, name);
  definition.attribute_types.push_back(std::move(declared));
  definition.layout->attributes.push_back({std::string(name), std::move(at_run_time), role});
}

}  // namespace

ClassDefinition& Definitions::use(ClassDefinition& definition) {
  if (definition.layout || definition.kind == ClassDefinition::Kind::Interface ||
      definition.kind == ClassDefinition::Kind::NamedTuple)
    return definition;
  const DepthGuard guard(depth_, kMaxTypeDepth);
  definition.layout =
      std::make_shared<Class>(Class{.name = definition.name,
                                    .kind = definition.kind == ClassDefinition::Kind::Module ? Class::Kind::Module
                                            : definition.kind == ClassDefinition::Kind::Enum ? Class::Kind::Enum
                                                                                             : Class::Kind::Script});
  package_.classes.push_back(definition.layout);
  definition.kind == ClassDefinition::Kind::Enum ? read_members(definition) : read_attributes(definition);
  for (const Statement& member : definition.syntax->body) {
    if (member.kind != Statement::Kind::Function) continue;
    FunctionDefinition& method = definition.methods.find(member.name)->second;
    // Only saving and loading call these two.
    if (method.syntax != &member || member.name == "__getstate__" || member.name == "__setstate__") continue;
    definition.layout->methods.emplace_back(member.name);
    use(method);
  }
  return definition;
}

void Definitions::read_attributes(ClassDefinition& definition) {
  std::map<std::string, Class::Role, std::less<>> roles;
  const auto add = [&](std::string_view name, const Type& type) {
    const auto role = roles.find(name);
    add_attribute(definition, name, type, runtime_type(type), role == roles.end() ? Class::Role::Plain : role->second);
  };
  for (const Statement& member : definition.syntax->body) {
    if (member.kind != Statement::Kind::Assign) continue;
    const Expression& target = *member.target;
    if (member.annotation && member.value) {
      const Type type = runtime_type(type_of(*member.annotation));
      const std::optional<Value> written = evaluate(*member.value);
      // Methods have the value compiled in, so one that cannot be read is merely not offered to callers.
      const std::optional<Value> value = written ? convert_literal(*written, type) : std::nullopt;
      if (!value) continue;
      definition.constants[definition.slots.size()] = *value;
      add_attribute(definition, target.name, type, type, Class::Role::Constant);
    } else if (member.annotation) {
      add(target.name, type_of(*member.annotation));
    } else if (target.kind == Expression::Kind::Subscript && target.parts[0].is_name("__annotations__")) {
      add(target.parts[1].literal.to_string(), type_of(*member.value));
    } else if (target.is_name("__parameters__") || target.is_name("__buffers__")) {
      for (std::string& name : names_in(*member.value))
        roles[std::move(name)] = target.is_name("__buffers__") ? Class::Role::Buffer : Class::Role::Parameter;
    } else if (target.is_name("__forward_pre_hooks__")) {
      definition.pre_hooks = names_in(*member.value);
    } else if (target.is_name("__forward_hooks__")) {
      definition.hooks = names_in(*member.value);
    }
  }
}

void Definitions::read_members(ClassDefinition& definition) {
  std::vector<std::pair<std::string_view, Value>> members;
  for (const Statement& member : definition.syntax->body) {
    if (member.kind != Statement::Kind::Assign || !member.value) continue;
    const std::optional<Value> value = evaluate(*member.value);
    MODELRUN_CHECK(value && (value->is_scalar() || value->is_string()) &&
                       (members.empty() || value->kind() == members[0].second.kind()),
                   "the values of the enum '{}' are not all ints, floats or strings", definition.name);
    members.emplace_back(member.target->name, *value);
  }
  const Type value_type = members.empty() ? Type() : Type::of(members[0].second);
  add_attribute(definition, "name", TypeKind::String, TypeKind::String, Class::Role::Plain);
  add_attribute(definition, "value", value_type, value_type, Class::Role::Plain);
  definition.members = Value::dict();
  for (const auto& [name, value] : members) {
    Ref<Object> object = make_ref<Object>(definition.layout);
    object->slots = {name, value};
    definition.members.to_dict().set(name, std::move(object));
  }
}

const Type& Definitions::type_of_class(ClassDefinition& definition) {
  if (definition.type) return *definition.type;
  if (definition.kind != ClassDefinition::Kind::NamedTuple)
    return definition.type.emplace(Type::of_class(definition.name));
  std::vector<std::string> fields;
  std::vector<Type> elements;
  for (const Statement& member : definition.syntax->body) {
    if (member.kind != Statement::Kind::Assign || !member.annotation) continue;
    fields.emplace_back(member.target->name);
    elements.push_back(type_of(*member.annotation));
  }
  return definition.type.emplace(Type::named_tuple(definition.name, std::move(fields), std::move(elements)));
}

}  // namespace modelrun::torchscript
