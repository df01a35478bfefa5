#pragma once

#include <modelrun/package.h>

#include <set>

namespace modelrun::python {

/// A float tensor of a package that layers read and nothing else touches, so that it may be stored in another form.
struct LayerWeight {
  enum class Kind : uint8_t { Product, Embedding, Convolution, TransposedConvolution };

  /// The first of its dotted paths.
  std::string name;
  Tensor tensor;
  std::set<Kind> kinds;
  /// Whether it is a matrix of [inputs, outputs].
  bool is_transposed = false;
  /// Every attribute that holds it, and the nodes that read them.
  std::vector<std::pair<Object*, size_t>> slots;
  std::vector<const ir::Node*> reads;
};

/// The operands of modelrun::dequantize. Floats have no scales.
struct StoredForm {
  std::string format;
  Tensor values;
  Tensor scales;
};

/// In an order that depends on the package alone.
std::vector<LayerWeight> find_layer_weights(const Package& package);

/// Stores weights, by their places in that order, in new forms. The attribute NAME gains NAME_scales and NAME_format.
void store_weights(Package& package, const std::map<size_t, StoredForm>& forms);

/// What kind of layer an operator is if its operand `index` is the weight, and whether that is [inputs, outputs].
std::optional<std::pair<LayerWeight::Kind, bool>> layer_of(std::string_view name, size_t index);

}  // namespace modelrun::python
