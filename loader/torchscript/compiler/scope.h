#pragma once

#include <modelrun/ir.h>

#include "loader/torchscript/parser/syntax_tree.h"

namespace modelrun::torchscript {

/// What a name or an expression stands for. With none of the three, it is a name that branches left in disagreement.
struct Meaning {
  ir::Variable* value = nullptr;
  /// Of a function, a class, an operator or a namespace: "torch.add".
  std::string path;
  /// A nested `def`, which is what PyTorch forks.
  const Statement* closure = nullptr;
};

/// The narrower types that names are known to have, as after `if x is not None`.
using Refinements = std::map<std::string_view, Type>;

/// The names that one block assigns.
struct Scope {
  /// The innermost assignment to a name, and what is known of its type since.
  struct Found {
    const Meaning* meaning = nullptr;
    const Type* refined = nullptr;
  };

  Found find(std::string_view name) const {
    Found found;
    for (const Scope* scope = this; scope != nullptr && found.meaning == nullptr; scope = scope->parent) {
      const auto refined = scope->refinements.find(name);
      if (found.refined == nullptr && refined != scope->refinements.end()) found.refined = &refined->second;
      if (const auto assigned = scope->names.find(name); assigned != scope->names.end())
        found.meaning = &assigned->second;
    }
    return found;
  }

  void assign(std::string_view name, Meaning meaning) {
    refinements.erase(name);
    names[name] = std::move(meaning);
  }

  const Scope* parent = nullptr;
  Refinements refinements;
  std::map<std::string_view, Meaning> names;

  /// Every path through the block raises, returns, breaks or continues.
  bool always_leaves = false;
  /// Some path returns, breaks or continues.
  bool may_exit = false;
  /// It calls an operator that is not registered, so that its types are guesses.
  bool has_guesses = false;
};

}  // namespace modelrun::torchscript
