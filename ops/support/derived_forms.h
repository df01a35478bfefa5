#pragma once

#include "core/dispatch/builtin.h"

/// Operators that PyTorch defines in terms of another, registered together with it.
namespace modelrun {

/// For an operator of any device whose result may share memory with an argument although its schema does not say so.
inline constexpr OperatorOptions kUnmarkedView{.may_alias = true, .any_device = true};

struct ViewForms {
  /// `view_copy`, which returns contiguous copies.
  bool copy = false;
  /// `squeeze_`, which makes its argument the view.
  bool in_place = false;
  /// Of every form.
  Trait traits = Trait::None;

  constexpr ViewForms with(Trait added) const { return {copy, in_place, traits | added}; }
};
inline constexpr ViewForms kWithCopy{.copy = true};
inline constexpr ViewForms kAllForms{.copy = true, .in_place = true};

/// Registers an operator that returns a view of its first argument, or a list of them.
const Operator& register_view(std::string_view schema, const Kernel& kernel, const ViewForms& forms = {});

/// Registers an operator that writes its first argument, such as `scatter_`, and beside it the one without the
/// underscore, which does the same to a copy.
void register_update(std::string_view in_place_schema, const Kernel& kernel,
                     const OperatorOptions& options = kAnyDevice);

/// The kernel of an operator that runs `in_place` on a copy of its first argument.
Kernel on_a_copy(const Operator& in_place);

}  // namespace modelrun
