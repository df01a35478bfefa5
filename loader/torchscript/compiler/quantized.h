#pragma once

#include <string_view>

/// Dynamically quantized layers. PyTorch implements their packed weights and operators in C++, and a file only names
/// them. Here they are TorchScript of our own, which is compiled as if the archive held it.
namespace modelrun::torchscript {

inline constexpr std::string_view kQuantizedModule = "__torch__.torch.classes.quantized";
inline constexpr std::string_view kRecurrentModule = "__torch__.torch.classes.rnn";

/// The code of one of those two modules, and otherwise empty. The first has a function for each `quantized::` operator.
std::string_view built_in_code(std::string_view module);

}  // namespace modelrun::torchscript
