// einsum, and the other products that are built from bmm and broadcasting.
#include <modelrun/tensor_math.h>

#include "core/base/check.h"
#include "core/base/function_ref.h"
#include "core/dispatch/builtin.h"
#include "core/tensor/layout.h"
#include "ops/linalg/matmul.h"

namespace modelrun {
namespace {

/// Each dimension of an einsum has a label: a letter's code, or -1, -2 and so on from the right of an ellipsis.
constexpr int64_t kEllipsis = '.';
/// What a product has summed stays as a dimension of size 1.
constexpr int64_t kSummed = INT64_MIN;

bool contains(const Shape& values, int64_t value) { return std::ranges::find(values, value) != values.end(); }
int64_t position_of(const Shape& values, int64_t value) { return std::ranges::find(values, value) - values.begin(); }

Shape parse_subscripts(std::string_view text) {
  Shape labels;
  for (size_t i = 0; i < text.size(); ++i) {
    const char letter = text[i];
    if (letter == ' ') continue;
    if (letter == kEllipsis) {
      MODELRUN_CHECK(text.substr(i, 3) == "..." && !contains(labels, kEllipsis),
                     "einsum(): found '.' in {:?} that is not part of its one ellipsis", text);
      i += 2;
    } else {
      MODELRUN_CHECK((letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z'),
                     "einsum(): invalid subscript in {:?}, subscripts must be in [a-zA-Z]", text);
    }
    labels.push_back(letter);
  }
  return labels;
}

Shape expand_ellipsis(Shape labels, int64_t dimensions) {
  if (!contains(labels, kEllipsis)) return labels;
  const int64_t at = position_of(labels, kEllipsis);
  labels.erase_at(at);
  for (int64_t label = -1; label >= -dimensions; --label) labels.insert_at(at, label);
  return labels;
}

/// A tensor with a different label on each dimension.
struct Operand {
  Tensor tensor;
  Shape labels;

  /// 1 for a label that it lacks.
  int64_t size_of(int64_t label) const { return contains(labels, label) ? tensor.size(position_of(labels, label)) : 1; }
  Shape sizes_of(const Shape& wanted) const {
    Shape sizes;
    for (const int64_t label : wanted) sizes.push_back(size_of(label));
    return sizes;
  }
  /// A view with the wanted dimensions, which must include all of its own that are not of size 1.
  Tensor arranged(const Shape& wanted) const {
    Shape strides;
    for (const int64_t label : wanted)
      strides.push_back(size_of(label) != 1 ? tensor.stride(position_of(labels, label)) : 1);
    const Shape sizes = sizes_of(wanted);
    return sizes == tensor.sizes() && wanted == labels ? tensor : tensor.as_strided(sizes, strides);
  }
  /// Sums over the dimensions whose labels are not to be kept.
  void sum_unless(FunctionRef<bool(int64_t)> is_kept) {
    Shape dims;
    for (int64_t dim = 0; dim < tensor.dim(); ++dim)
      if (labels[dim] != kSummed && !is_kept(labels[dim])) dims.push_back(dim);
    if (!dims.empty()) tensor = op<"aten::sum.dim_IntList">(tensor, dims, true);
  }
};

/// Takes the diagonal wherever a label repeats.
Operand make_operand(Tensor tensor, Shape labels) {
  for (int64_t dim = 0; dim < std::ssize(labels); ++dim) {
    const int64_t label = labels[dim];
    const int64_t first = position_of(labels, label);
    if (first == dim) continue;
    MODELRUN_CHECK(tensor.size(first) == tensor.size(dim),
                   "einsum(): subscript {} is repeated for an operand but the sizes don't match, {} != {}",
                   static_cast<char>(label), tensor.size(dim), tensor.size(first));
    tensor = op<"aten::movedim.int">(op<"aten::diagonal">(tensor, 0, first, dim), -1, first);
    labels.erase_at(dim--);
  }
  return {std::move(tensor), std::move(labels)};
}

Shape concatenated(Shape first, const Shape& second, const Shape& third) {
  first.append(second);
  first.append(third);
  return first;
}

/// Multiplies two operands, and sums over the labels that nothing else needs. The rest come in the order of `ranking`.
Operand contract(Operand left, Operand right, const Shape& ranking, FunctionRef<bool(int64_t)> is_needed) {
  const auto is_kept = [&](int64_t label, const Operand& own, const Operand& other) {
    return is_needed(label) || own.size_of(label) == 1 || other.size_of(label) != 1;
  };
  left.sum_unless([&](int64_t label) { return is_kept(label, left, right); });
  right.sum_unless([&](int64_t label) { return is_kept(label, right, left); });
  Shape labels, kept, sizes, batch, rows, columns;
  bool sums = false;
  for (const int64_t label : ranking) {
    const bool in_left = left.size_of(label) != 1, in_right = right.size_of(label) != 1;
    if (!in_left && !in_right) continue;
    const bool is_summed = in_left && in_right && !is_needed(label);
    sums = sums || is_summed;
    if (!is_summed) (in_left && in_right ? batch : in_left ? rows : columns).push_back(std::ssize(labels));
    labels.push_back(label);
    kept.push_back(is_summed ? kSummed : label);
    sizes.push_back(is_summed ? 1 : (in_left ? left : right).size_of(label));
  }
  if (!sums) return {left.arranged(labels) * right.arranged(labels), labels};
  // The result is laid out as PyTorch's is: as a batch of matrices, with the factors exchanged if that saves permuting.
  if (!rows.empty() && !columns.empty() && columns.back() < rows.front()) std::swap(rows, columns);
  Shape strides = Shape::filled(labels.size(), 1);
  const Shape order = concatenated(batch, rows, columns);
  for (size_t place = 0; place < order.size(); ++place) strides[order[place]] = std::ssize(order) - place;
  return {op<"modelrun::contract">(left.arranged(labels), right.arranged(labels), sizes, strides), kept};
}

/// The output's labels, and then the others.
Shape rank_labels(Shape output, std::span<const Operand> operands) {
  for (const Operand& operand : operands) {
    for (const int64_t label : operand.labels) {
      if (!contains(output, label)) output.push_back(label);
    }
  }
  return output;
}

/// The two operands whose product saves the most memory, and of those the cheapest to multiply.
std::pair<int64_t, int64_t> best_pair(std::span<const Operand> operands, const Shape& ranking, const Shape& output) {
  std::pair<int64_t, int64_t> best{0, 1};
  std::pair<double, double> lowest{INFINITY, INFINITY};
  for (int64_t second = 1; second < std::ssize(operands); ++second) {
    for (int64_t first = 0; first < second; ++first) {
      double kept = 1, products = 1;
      for (const int64_t label : ranking) {
        const int64_t in_first = operands[first].size_of(label), in_second = operands[second].size_of(label);
        const auto holders =
            std::ranges::count_if(operands, [&](const Operand& each) { return each.size_of(label) != 1; });
        const auto size = static_cast<double>(std::max(in_first, in_second));
        products *= size;
        if (contains(output, label) || holders > (in_first != 1 ? 1 : 0) + (in_second != 1 ? 1 : 0)) kept *= size;
      }
      const std::pair cost{kept - static_cast<double>(operands[first].tensor.numel() + operands[second].tensor.numel()),
                           products};
      if (cost < lowest) best = {first, second};
      lowest = std::min(lowest, cost);
    }
  }
  return best;
}

struct Equation {
  CachedVector<Operand> operands;
  Shape output;
};

void check_broadcasts(std::span<const Operand> operands) {
  Shape labels, sizes;
  for (const Operand& operand : operands) {
    for (const int64_t label : operand.labels) {
      const int64_t size = operand.size_of(label);
      if (size == 1) continue;
      if (!contains(labels, label)) {
        labels.push_back(label);
        sizes.push_back(size);
      }
      MODELRUN_CHECK(size == sizes[position_of(labels, label)],
                     "einsum(): subscript {} has size {} which does not broadcast with previously seen size {}",
                     label < 0 ? std::string("...") : std::string(1, static_cast<char>(label)), size,
                     sizes[position_of(labels, label)]);
    }
  }
}

Equation parse_equation(std::string_view text, const TensorList& tensors) {
  const size_t arrow = text.find("->");
  std::string_view inputs = text.substr(0, arrow);
  MODELRUN_CHECK(std::ranges::count(inputs, ',') + 1 == std::ssize(tensors),
                 "einsum(): the equation {:?} does not describe {} operands", text, tensors.size());
  Equation equation;
  std::array<int64_t, 'z' + 1> uses{};
  int64_t widest_ellipsis = 0;
  for (const Tensor& tensor : tensors) {
    const std::string_view subscripts = inputs.substr(0, inputs.find(','));
    inputs.remove_prefix(std::min(subscripts.size() + 1, inputs.size()));
    const Shape written = parse_subscripts(subscripts);
    for (const int64_t label : written) ++uses[label];
    const int64_t ellipsis = contains(written, kEllipsis) ? tensor.dim() + 1 - std::ssize(written) : 0;
    const Shape labels = expand_ellipsis(written, ellipsis);
    MODELRUN_CHECK(std::ssize(labels) == tensor.dim(),
                   "einsum(): the number of subscripts in {:?} does not match the number of dimensions ({})",
                   subscripts, tensor.dim());
    widest_ellipsis = std::max(widest_ellipsis, ellipsis);
    equation.operands.push_back(make_operand(tensor, labels));
  }
  check_broadcasts(equation.operands);

  Shape output{kEllipsis};
  if (arrow == std::string_view::npos) {
    for (int64_t label = 'A'; label <= 'z'; ++label)
      if (uses[label] == 1) output.push_back(label);
  } else {
    output = parse_subscripts(text.substr(arrow + 2));
  }
  for (const int64_t label : output) {
    MODELRUN_CHECK(label == kEllipsis || (uses[label] > 0 && std::ranges::count(output, label) == 1),
                   "einsum(): output subscript {} appears more than once, or in no input operand",
                   static_cast<char>(label));
  }
  equation.output = expand_ellipsis(output, widest_ellipsis);
  return equation;
}

/// Without a `path`, a greedy search finds one. It lists pairs of positions, as opt_einsum does: each pair is removed,
/// and its product goes to the end.
Tensor einsum(std::string_view text, const TensorList& tensors, const std::optional<Shape>& path) {
  Equation equation = parse_equation(text, tensors);
  CachedVector<Operand>& operands = equation.operands;
  MODELRUN_CHECK(!path || operands.size() == 1 || path->size() == 2 * (operands.size() - 1),
                 "einsum(): expected a contraction path of {} pairs, but got {}", operands.size() - 1, *path);
  const auto is_needed = [&](int64_t label) {
    return contains(equation.output, label) ||
           std::ranges::any_of(operands, [&](const Operand& other) { return other.size_of(label) != 1; });
  };
  const Shape ranking = rank_labels(equation.output, operands);
  // With mixed dtypes the order decides what is promoted, and what is refused. The search is cubic.
  constexpr size_t kMaxOperandsSearched = 32;
  const bool is_free =
      tensors.size() <= kMaxOperandsSearched && std::ranges::all_of(tensors, [&](const Tensor& each) {
        return each.dtype() == tensors[0].dtype() && (is_floating(each.dtype()) || is_complex(each.dtype()));
      });
  for (size_t step = 0; operands.size() > 1; step += 2) {
    int64_t first = path ? std::min((*path)[step], (*path)[step + 1]) : 0;
    int64_t second = path ? std::max((*path)[step], (*path)[step + 1]) : 1;
    if (!path && is_free && operands.size() > 2)
      std::tie(first, second) = best_pair(operands, ranking, equation.output);
    MODELRUN_CHECK(first >= 0 && first < second && second < std::ssize(operands),
                   "einsum(): invalid contraction ({}, {})", first, second);
    Operand left = std::move(operands[first]), right = std::move(operands[second]);
    operands.erase(operands.begin() + second);
    operands.erase(operands.begin() + first);
    Operand product = contract(std::move(left), std::move(right), ranking, is_needed);
    operands.insert(path ? operands.end() : operands.begin(), std::move(product));
  }
  operands[0].sum_unless([&](int64_t label) { return contains(equation.output, label); });
  const Tensor result = operands[0].arranged(equation.output);
  return result.is_same(tensors[0]) ? result.as_strided(result.sizes(), result.strides()) : result;
}

Tensor tensordot(const Tensor& first, const Tensor& second, const Shape& first_dims, const Shape& second_dims) {
  MODELRUN_CHECK(first_dims.size() == second_dims.size(), "both dimension lists should have same length");
  MODELRUN_CHECK(product_dtype(first.dtype(), second.dtype()), "both inputs should have same dtype");
  Operand left{first}, right{second};
  for (int64_t dim = 0; dim < first.dim() + second.dim(); ++dim)
    (dim < first.dim() ? left : right).labels.push_back(dim);
  Shape output = concatenated(left.labels, right.labels, {});
  for (size_t i = 0; i < first_dims.size(); ++i) {
    const int64_t size = first.size(first_dims[i]), other_size = second.size(second_dims[i]);
    MODELRUN_CHECK(
        size == other_size || size == 1 || other_size == 1,
        "contracted dimensions need to match, but first has size {} in dim {} and second has size {} in dim {}", size,
        first_dims[i], other_size, second_dims[i]);
    if (size != other_size) {
      // Unlike einsum's sums, this one does not widen integers.
      Tensor& longer = (size == 1 ? right : left).tensor;
      longer =
          op<"aten::sum.dim_IntList">(longer, Shape{(size == 1 ? second_dims : first_dims)[i]}, true, longer.dtype());
    }
    const int64_t label = wrap_dim(first_dims[i], first.dim());
    const int64_t replaced = std::exchange(right.labels[wrap_dim(second_dims[i], second.dim())], label);
    for (const int64_t summed : {label, replaced}) {
      MODELRUN_CHECK(contains(output, summed), "a dimension appears multiple times in the list of dims");
      output.erase_at(position_of(output, summed));
    }
  }
  const Shape ranking = rank_labels(output, std::array{left, right});
  return contract(left, right, ranking, [&](int64_t label) { return contains(output, label); })
      .arranged(output)
      .contiguous();
}

Tensor kron(const Tensor& left, const Tensor& right) {
  Shape left_sizes, right_sizes, sizes;
  for (int64_t dim = -std::max(left.dim(), right.dim()); dim < 0; ++dim) {
    const int64_t outer = -dim <= left.dim() ? left.size(dim) : 1, inner = -dim <= right.dim() ? right.size(dim) : 1;
    left_sizes.append({outer, 1});
    right_sizes.append({1, inner});
    sizes.push_back(checked_mul(outer, inner));
  }
  return (left.reshape(left_sizes) * right.reshape(right_sizes)).reshape(sizes);
}

}  // namespace

MODELRUN_BUILTIN_OPERATORS() {
  register_op("aten::einsum(str equation, Tensor[] tensors, *, int[]? path=None) -> Tensor", einsum,
              {.may_alias = true, .any_device = true});
  register_op("aten::tensordot(Tensor self, Tensor other, int[] dims_self, int[] dims_other) -> Tensor", tensordot,
              kAnyDevice);
  register_op("aten::kron(Tensor self, Tensor other) -> Tensor", kron, kAnyDevice);
}

}  // namespace modelrun
