#include "runtime/vm/object_kernels.h"

#include "core/base/check.h"
#include "runtime/vm/interpreter.h"
#include "runtime/vm/write_log.h"

namespace modelrun {
namespace {

class ScriptFunction final : public Callable {
 public:
  ScriptFunction(const Routine& routine, const Environment& environment)
      : routine_(routine),
        program_(environment.program->shared_from_this()),
        constants_(Ref<List>::share(*environment.constants)) {}

  Value call(std::span<const Value> arguments) const override {
    const Environment* outer = current_environment();
    const EnvironmentScope scope({program_.get(), constants_.get(), outer != nullptr ? outer->root : nullptr});
    return interpret(routine_.code(), arguments);
  }

 private:
  const Routine& routine_;
  std::shared_ptr<const Program> program_;
  Ref<List> constants_;
};

ValueList arguments_from(Call call, size_t first) {
  ValueList arguments;
  arguments.reserve(call.argument_count());
  for (size_t index = first; index < call.argument_count(); ++index) arguments.push_back(call[index]);
  return arguments;
}

Value& slot_of(Object& object, const std::string& name) {
  const std::optional<size_t> slot = current_environment()->program->find_slot(*object.type, name);
  return slot ? object.slots[*slot] : object.attribute(name);
}

}  // namespace

Kernel object_kernel(const ir::Node& node) {
  if (node.kind == ir::kinds::kCallFunction) {
    return [](Call call) { call.result() = call[0].to_function().call(arguments_from(call, 1)); };
  }
  if (node.kind == ir::kinds::kCreateObject) {
    return [name = node.outputs[0]->type.name()](Call call) {
      call.result() = make_ref<Object>(current_environment()->program->find_class(name));
    };
  }
  if (node.kind == ir::kinds::kConstant && node.find_attribute("pool") != nullptr) {
    return [index = node.attribute("pool").to_int()](Call call) {
      call.result() = (*current_environment()->constants)[index];
    };
  }
  const std::string& name = node.attribute("name").to_string();
  if (node.kind == ir::kinds::kConstant) {
    return [&name](Call call) {
      const Environment& environment = *current_environment();
      call.result() = Ref<Callable>(make_ref<ScriptFunction>(environment.program->routine(name), environment));
    };
  }
  if (node.kind == ir::kinds::kGetAttr)
    return [&name](Call call) { call.result() = slot_of(call[0].to_object(), name); };
  if (node.kind == ir::kinds::kSetAttr) {
    return [&name, owner = node.inputs[0]->type](Call call) {
      Object& object = call[0].to_object();
      // Which attributes can change, and so what is locked and what is frozen, was decided from the declared class.
      MODELRUN_CHECK(owner.kind() != TypeKind::Class || owner.name() == object.type->name,
                     "cannot assign '{}' of a {} that was declared as a {}", name, object.type->name, owner.name());
      Value& slot = slot_of(object, name);
      if (WriteLog* log = WriteLog::current()) log->add_assignment(object, slot);
      slot = call[1];
    };
  }
  return [&name](Call call) {
    const Class& owner = *call[0].to_object().type;
    const Routine* method = current_environment()->program->find_method(owner, name);
    MODELRUN_CHECK(method != nullptr, "'{}' has no method '{}'", owner.name, name);
    call.result() = interpret(method->code(), arguments_from(call, 0));
  };
}

}  // namespace modelrun
