#pragma once

#include <modelrun/operator.h>

#include <array>
#include <string>

/// How the bytes of a fuzzer's input describe calls of operators.
///
/// Every field has a fixed place, so changing a byte changes one thing about one argument. Zero always means the
/// choice that the operator is likeliest to accept, and larger numbers are more and more hostile.
namespace modelrun::fuzz {

struct ArgumentRecipe {
  enum Source : uint8_t { kPlain, kFresh, kLatest, kEarlier, kNone, kWrongType, kSourceCount };

  uint8_t source;
  /// Whether the program gets the value as an attribute, a constant, an argument or a literal.
  uint8_t placement;
  /// Of a tensor. Other types read these bytes in their own way.
  uint8_t dtype;
  uint8_t rank;
  std::array<uint8_t, 5> sizes;
  uint8_t layout;
  uint8_t contents;
  /// Of a list.
  uint8_t length;
};

struct CallRecipe {
  enum Setting : uint8_t { kAlone, kInBranch, kInLoop, kIntoState, kDifferentiated, kSettingCount };

  struct Header {
    /// A hash of the name, so that inputs keep their meaning when operators are added.
    uint32_t operator_hash;
    /// What the tensors have unless their own recipes say otherwise.
    uint8_t size;
    uint8_t rank;
    uint8_t dtype;
    uint8_t setting;
    /// Which false type the program declares for its values, if any.
    uint8_t lie;
    uint8_t extra_arguments;
    std::array<uint8_t, 2> attributes;
  };

  /// The plainest call of `op`.
  static CallRecipe of(const Operator& op);
  /// Takes a call from the front of `bytes`. Missing bytes are zeros.
  static CallRecipe read(std::string_view& bytes);
  std::string bytes() const;

  /// What argument `index` is declared as, also among a variadic operator's extra ones.
  const Argument& declared(size_t index) const;
  /// A new value for argument `index`. It may be one that no package could hold.
  Value make_argument(size_t index) const;
  /// For the operators that read their node's attributes.
  std::vector<NodeAttribute> make_attributes() const;

  const Operator* op = nullptr;
  Header header{};
  std::vector<ArgumentRecipe> arguments;
};

}  // namespace modelrun::fuzz
