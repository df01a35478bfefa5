#include "runtime/vm/failure.h"

#include <fmt/ranges.h>

#include "core/base/check.h"
#include "core/base/utf8.h"
#include "core/value/value_repr.h"
#include "runtime/module/stored_values.h"
#include "runtime/vm/interpreter.h"
#include "runtime/vm/linker.h"

namespace modelrun {
namespace {

constexpr int kMaxFramesShown = 12;
constexpr size_t kMaxOperandsShown = 16;
constexpr size_t kMaxOperandLength = 120;

/// An Error on its way out through nested calls.
struct LocatedError final : Error {
  LocatedError(const std::string& message, int frame_count, bool names_a_module, bool was_raised)
      : Error(message), frames(frame_count), names_module(names_a_module), is_raised(was_raised) {}
  int frames;
  bool names_module;
  bool is_raised;
};

std::string describe_operand(const Value& operand) {
  std::string text = abridged_repr(operand, kMaxOperandLength);
  if (text.size() <= kMaxOperandLength) return text;
  size_t end = kMaxOperandLength;
  while (end > 0 && is_utf8_continuation(text[end])) --end;
  return text.substr(0, end) + "...";
}

std::string describe_call(const ir::Node& node, Call call) {
  std::vector<std::string> operands;
  for (size_t index = 0; index < std::min(call.argument_count(), kMaxOperandsShown); ++index) {
    operands.push_back(describe_operand(call[index]));
  }
  if (call.argument_count() > kMaxOperandsShown) operands.emplace_back("...");
  return fmt::format("{}{}{}({})", node.kind, node.overload.empty() ? "" : ".", node.overload,
                     fmt::join(operands, ", "));
}

std::string path_of(const Value& self) {
  const Environment* environment = current_environment();
  if (!is_module(self) || environment == nullptr || environment->root == nullptr) return "";
  for (const NamedModule& module : named_modules(*environment->program, *environment->root)) {
    if (module.object.get() == self.identity()) return module.path;
  }
  return "";
}

}  // namespace

std::string describe_place(const ir::Location* location) {
  if (location == nullptr) return "";
  return (location->scope.empty() ? "" : fmt::format(" in submodule {}", location->scope)) +
         (location->file.empty() ? "" : fmt::format(" at {}:{}", location->file, location->line));
}

void rethrow_located(const std::exception& cause, const ir::Node& node, Call call, const Value& self) {
  const auto* inner = dynamic_cast<const LocatedError*>(&cause);
  std::string message = dynamic_cast<const std::bad_alloc*>(&cause) != nullptr ? "out of memory" : cause.what();
  int frames = inner != nullptr ? inner->frames : 0;
  bool names_module = inner != nullptr && inner->names_module;
  if (inner == nullptr && !is_structural(node) && node.kind != "prim::RaiseException" &&
      node.kind != "modelrun::check") {
    message += "\n  in operator " + describe_call(node, call);
  }
  if (!names_module && frames < kMaxFramesShown) {
    const std::string path = join_path(path_of(self), node.location ? node.location->scope : "");
    names_module = !path.empty();
    if (names_module) message += fmt::format("\n  in submodule {}", path);
  }
  for (const ir::Location* location = node.location.get(); location != nullptr; location = location->caller.get()) {
    if (location->file.empty()) continue;
    if (frames < kMaxFramesShown)
      message += fmt::format("\n  {} {}:{}", frames == 0 ? "at" : "called from", location->file, location->line);
    if (frames++ == kMaxFramesShown) message += "\n  ...";
  }
  const bool is_raised = inner != nullptr
                             ? inner->is_raised
                             : node.kind == "prim::RaiseException" || node.kind.starts_with("aten::_assert_async");
  throw LocatedError(printable_lines(message), node.location ? frames : frames + 1, names_module, is_raised);
}

bool is_raised_by_program(const std::exception& error) {
  const auto* located = dynamic_cast<const LocatedError*>(&error);
  return located != nullptr && located->is_raised;
}

}  // namespace modelrun
