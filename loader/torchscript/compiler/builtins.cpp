// Python's built-in functions, and TorchScript's own.

#include <algorithm>

#include "core/base/check.h"
#include "core/syntax/literal.h"
#include "loader/torchscript/compiler/function_compiler.h"
#include "loader/torchscript/compiler/types.h"

namespace modelrun::torchscript {
namespace {

constexpr std::pair<std::string_view, std::string_view> kOperatorsByPath[] = {
    {"int", "aten::Int"},
    {"float", "aten::Float"},
    {"bool", "aten::Bool"},
    {"complex", "aten::Complex"},
    {"str", "aten::str"},
    {"len", "aten::len"},
    {"list", "aten::list"},
    {"dict", "aten::dict"},
    {"sorted", "aten::sorted"},
    {"print", "prim::Print"},
    {"abs", "prim::abs"},
    {"min", "prim::min"},
    {"max", "prim::max"},
    {"torch.autograd.grad", "aten::grad"},
    {"torch.autograd.backward", "aten::backward"},
};

}  // namespace

std::string operator_name(std::string_view path) {
  const auto* listed = std::ranges::find(kOperatorsByPath, path, [](const auto& entry) { return entry.first; });
  if (listed != std::end(kOperatorsByPath)) return std::string(listed->second);
  const size_t dot = path.rfind('.');
  if (dot == std::string_view::npos) return "";
  const std::string_view owner = path.substr(0, dot);
  if (owner != "torch" && !owner.starts_with("ops.")) return "";
  return fmt::format("{}::{}", owner == "torch" ? "aten" : owner.substr(owner.find('.') + 1), path.substr(dot + 1));
}

ir::Variable* FunctionCompiler::device(const std::string& name) {
  // A trace records the device that it ran on, which stands for the module's.
  if (builder_.origin.is_traced || definitions_.is_saved_device(name))
    return builder_.emit("modelrun::device", {}, TypeKind::Device);
  const std::optional<Value> known = convert_literal(name, TypeKind::Device);
  return known ? builder_.constant(*known) : builder_.emit("aten::device", {builder_.constant(name)}, TypeKind::Device);
}

ir::Variable* FunctionCompiler::to_list(ir::Variable* tensor, const Type* hint) {
  constexpr TypeKind kElementCodes[] = {TypeKind::Int, TypeKind::Float, TypeKind::Bool, TypeKind::Complex};
  MODELRUN_CHECK(hint != nullptr, "tolist() needs an annotation");
  int64_t dim = 0;
  const Type* element = hint;
  for (; element->kind() == TypeKind::List; element = element->elements().data()) ++dim;
  const auto* code = std::ranges::find(kElementCodes, element->kind());
  MODELRUN_CHECK(code != std::end(kElementCodes), "tolist() cannot give a '{}'", hint->python_str());
  return builder_.emit(
      "prim::tolist",
      {convert(builder_, tensor, TypeKind::Tensor), builder_.constant(dim), builder_.constant(code - kElementCodes)},
      *hint);
}

ir::Variable* FunctionCompiler::call_builtin(const Expression& expression) {
  const Expression& callee = expression.parts[0];
  const auto given = std::span(expression.parts).subspan(1);
  if (given.size() == 1 && given[0].literal.is_string() && callee.dotted_name() == "torch.device")
    return device(given[0].literal.to_string());
  if (callee.kind != Expression::Kind::Name || scope_->find(callee.name).meaning != nullptr) return nullptr;
  const auto is = [&](std::string_view name, size_t count) { return callee.name == name && given.size() == count; };

  if (callee.name == "isinstance") return condition_of(expression).value;
  if (is("uninitialized", 1)) return builder_.uninitialized(definitions_.type_of(given[0]));
  if (is("getattr", 2)) return attribute(value_of(given[0]), given[1].literal.to_string());
  if (is("unchecked_cast", 2)) {
    const Type type = definitions_.type_of(given[0]);
    return builder_.cast(value_of(given[1]), type.kind() == TypeKind::Variable ? Type() : type);
  }
  if (is("annotate", 2)) {
    const Type type = definitions_.type_of(given[0]);
    return builder_.cast(convert(builder_, value_of(given[1], &type), type), type);
  }
  if (is("int", 1) || is("float", 1) || is("bool", 1) || is("str", 1)) {
    ir::Variable* value = value_of(given[0]);
    if (value->type == definitions_.type_of(callee)) return value;
    return emit_operator(builder_, operator_name(callee.name), {value});
  }
  if ((callee.name == "fork" || callee.name == "awaitable") && !given.empty()) {
    // The oldest files name the function and its arguments, in place of a closure.
    return as_one_value(call(given[0], given.subspan(1), nullptr, 1));
  }
  return nullptr;
}

}  // namespace modelrun::torchscript
