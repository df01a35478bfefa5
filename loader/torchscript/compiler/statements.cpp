// Blocks, assignments and the other statements that do not branch.

#include "core/base/check.h"
#include "loader/torchscript/compiler/function_compiler.h"

namespace modelrun::torchscript {

void FunctionCompiler::compile_block(std::span<const Statement> statements) {
  for (size_t index = 0; index < statements.size(); ++index) {
    const auto place = locate(statements[index].offset);
    const auto compile_rest = [&] { compile_block(statements.subspan(index)); };
    if (scope_->may_exit) {
      if (!scope_->always_leaves) {
        defer_failure(
            [&] { compile_if({exit_is_below(Exit::Continue)}, compile_rest, [&] { scope_->always_leaves = true; }); });
      }
      return;
    }
    if (!defer_failure([&] { compile_statement(statements[index]); })) return;
  }
}

void FunctionCompiler::compile_statement(const Statement& statement) {
  using Kind = Statement::Kind;
  definitions_.spend(1);
  switch (statement.kind) {
    case Kind::Pass:
      return;
    case Kind::Expression:
      if (statement.value->kind == Expression::Kind::Call) return static_cast<void>(call(*statement.value, nullptr, 0));
      return static_cast<void>(meaning_of(*statement.value));
    case Kind::Assign:
      return compile_assignment(statement);
    case Kind::If:
      return compile_if(
          condition_of(*statement.value), [&] { compile_block(statement.body); },
          [&] { compile_block(statement.alternative); });
    case Kind::While:
    case Kind::For:
      return compile_loop(statement);
    case Kind::With:
      return compile_with(statement);
    case Kind::Return: {
      const Type& type = signature_.returns[0].type;
      bind(kResult, convert(builder_, value_of(*statement.value, &type), type));
      return leave(Exit::Return);
    }
    case Kind::Break:
    case Kind::Continue:
      MODELRUN_CHECK(loop_depth_ > 0, "'break' or 'continue' is outside a loop");
      return leave(statement.kind == Kind::Break ? Exit::Break : Exit::Continue);
    case Kind::Function:
      return scope_->assign(statement.name, {.closure = &statement});
    case Kind::Class:
      fail("a class is defined inside a function");
  }
}

void FunctionCompiler::bind(std::string_view name, ir::Variable* value) {
  if (value->name.empty() && !name.starts_with('_') && !name.ends_with('.')) value->name = name;
  scope_->assign(name, {value});
}

void FunctionCompiler::compile_assignment(const Statement& statement) {
  MODELRUN_CHECK(statement.value, "a variable is declared with no value");
  const Expression& target = *statement.target;
  const Expression& source = *statement.value;
  if (statement.annotation) {
    const Type type = definitions_.type_of(*statement.annotation);
    return assign(target, builder_.cast(convert(builder_, value_of(source, &type), type), type));
  }
  if (target.kind == Expression::Kind::Name) {
    Meaning meaning = meaning_of(source);
    return meaning.value != nullptr ? bind(target.name, meaning.value)
                                    : scope_->assign(target.name, std::move(meaning));
  }
  if (target.kind != Expression::Kind::Tuple) return assign(target, value_of(source));
  // Several values go to as many names with no tuple between.
  Variables values;
  if (source.kind == Expression::Kind::Call) {
    values = call(source, nullptr, target.has_trailing_comma ? 1 : target.parts.size());
    if (values.size() == 1) return assign(target, values[0]);
  } else if (source.kind == Expression::Kind::Tuple) {
    for (const Expression& part : source.parts) values.push_back(value_of(part));
  } else {
    return assign(target, value_of(source));
  }
  MODELRUN_CHECK(values.size() == target.parts.size(), "{} values are assigned to {} names", values.size(),
                 target.parts.size());
  for (size_t index = 0; index < values.size(); ++index) assign(target.parts[index], values[index]);
}

void FunctionCompiler::assign(const Expression& target, ir::Variable* value) {
  using Kind = Expression::Kind;
  if (target.kind == Kind::Name) return bind(target.name, value);
  if (target.kind == Kind::Tuple) {
    const Variables items = builder_.unpack(value, target.parts.size());
    for (size_t index = 0; index < items.size(); ++index) assign(target.parts[index], items[index]);
    return;
  }
  if (target.kind == Kind::Subscript) {
    call_operator("aten::_set_item", {{value_of(target.parts[0]), value_of(target.parts[1]), value}}, 0);
    return;
  }
  // A name that is no identifier is assigned as `getattr(self, "0") = value`.
  const bool is_quoted = target.is_call_of("getattr") && target.parts.size() == 3;
  MODELRUN_CHECK(target.kind == Kind::Attribute || is_quoted, "the left side of an assignment cannot be assigned");
  ir::Variable* object = value_of(target.parts[is_quoted ? 1 : 0]);
  const std::string_view name = is_quoted ? target.parts[2].literal.to_string() : target.name;
  const ClassDefinition& owner = definitions_.use(definitions_.class_of(object->type));
  const auto slot = owner.slots.find(name);
  MODELRUN_CHECK(
      slot != owner.slots.end() && owner.kind != ClassDefinition::Kind::Enum && !owner.constants.contains(slot->second),
      "'{}' has no attribute '{}' that can be assigned", owner.name, name);
  builder_.append(ir::kinds::kSetAttr, {object, convert(builder_, value, owner.attribute_types[slot->second])})
      ->set_attribute("name", name);
}

void FunctionCompiler::compile_with(const Statement& statement) {
  ir::Variable* manager = value_of(*statement.value);
  if (manager->type.name() == "__torch__.torch.amp.autocast_mode.autocast") {
    // Autocast for a GPU changes nothing on the CPU, whose results a module gives on every device.
    const std::function<ir::Variable*()> conditions[] = {
        [&] { return convert(builder_, attribute(manager, "_enabled"), TypeKind::Bool); },
        [&] { return emit_operator(builder_, "aten::eq", {attribute(manager, "device"), builder_.constant("cpu")}); }};
    builder_.raise_if(conditions, "torch.autocast for the CPU is not supported in TorchScript");
  }
  ir::Variable* entered = call_method(manager, "__enter__", {});
  if (statement.target) assign(*statement.target, entered);
  compile_block(statement.body);
  const std::vector<Expression> no_exception(3, Expression{.offset = statement.offset});
  call_method(manager, "__exit__", no_exception);
}

}  // namespace modelrun::torchscript
