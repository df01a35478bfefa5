#pragma once

#include <modelrun/ir.h>

#include <unordered_map>

namespace modelrun::ir {

/// What each name means at one point of the text: its latest definition in a block that is still open.
class ScopedNames {
 public:
  void define(Variable* variable) {
    Variable*& meaning = meanings_[variable->name];
    hidden_.emplace_back(&meaning, std::exchange(meaning, variable));
  }
  /// Null if the name means nothing here.
  Variable* find(std::string_view name) const {
    const auto found = meanings_.find(name);
    return found == meanings_.end() ? nullptr : found->second;
  }
  bool was_ever_defined(std::string_view name) const { return meanings_.contains(name); }

  /// Returns the mark to give to close_block().
  size_t open_block() const { return hidden_.size(); }
  void close_block(size_t mark) {
    for (; hidden_.size() > mark; hidden_.pop_back()) *hidden_.back().first = hidden_.back().second;
  }

 private:
  // The keys view the variables' own names.
  std::unordered_map<std::string_view, Variable*> meanings_;
  std::vector<std::pair<Variable**, Variable*>> hidden_;
};

}  // namespace modelrun::ir
