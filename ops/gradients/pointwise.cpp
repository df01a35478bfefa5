#include "ops/gradients/pointwise.h"

#include "core/base/check.h"
#include "core/tensor/layout.h"
#include "ops/fused/pointwise_chain.h"
#include "ops/gradients/support.h"

namespace modelrun::autograd {
namespace {

Lazy conjugated(const Lazy& x) { return x && is_complex(x.dtype()) ? lazy<"aten::conj_physical">(x) : x; }

/// Sets the arguments' gradients. A product that is summed over a broadcast is never formed.
void set_gradients(Backward& b, const std::vector<Lazy>& gradients) {
  const auto summed_factors = [&](size_t index) {
    return gradients[index].sizes() != b.sizes(index) ? gradients[index].factors() : std::nullopt;
  };
  std::vector<std::optional<std::pair<Lazy, Lazy>>> factors(gradients.size());
  std::vector<Lazy> results;
  for (size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index]) continue;
    factors[index] = summed_factors(index);
    if (factors[index]) results.push_back(factors[index]->first);
    results.push_back(factors[index] ? factors[index]->second : gradients[index]);
  }
  Lazy::evaluate(results, true);
  for (size_t index = 0; index < gradients.size(); ++index) {
    if (!gradients[index]) continue;
    const DType dtype = gradients[index].dtype();
    b.set(index, factors[index] ? summed_product(factors[index]->first.tensor().to(dtype),
                                                 factors[index]->second.tensor().to(dtype), b.form(index))
                                : gradients[index].tensor());
  }
}

struct PointwiseGradient {
  Slope slope;
  bool is_holomorphic;

  Lazy operator()(Point point) const {
    if (!is_holomorphic) return slope(point);
    point.g = conjugated(point.g);
    return conjugated(slope(point));
  }

  void operator()(Backward& b) const {
    std::vector<Lazy> values(b.argument_count() + 1);
    const auto argument = [&](size_t place) { return values[place] ? values[place] : values[place] = b[place]; };
    const auto result = [&] { return values.back() ? values.back() : values.back() = b.result(); };
    const Lazy incoming = b.take_grad();
    std::vector<Lazy> gradients(b.argument_count());
    for (size_t index = 0; index < gradients.size(); ++index) {
      if (b.wants(index)) gradients[index] = (*this)(Point{b.op(), index, incoming, argument, result});
    }
    set_gradients(b, gradients);
  }
};

using Link = Fallback::Step;

/// For each link, the operands that depend on one of the chain's `wanted` arguments.
std::vector<uint64_t> wanted_operands(std::span<const Link> links, uint64_t wanted) {
  std::vector<uint64_t> sets;
  for (const Link& link : links) {
    uint64_t set = 0;
    for (size_t index = 0; index < link.operands.size(); ++index)
      set |= (wanted & bit(link.operands[index])) != 0 ? bit(index) : 0;
    wanted |= set != 0 ? bit(link.results[0]) : 0;
    sets.push_back(set);
  }
  return sets;
}

/// What the links' formulas read. The values inside a chain are computed again from its arguments.
uint64_t saves_for_chain(Call call, uint64_t wanted) {
  const std::span<const Link> links = call[0].to_opaque<PointwiseChain>().links();
  const std::vector<uint64_t> operands = wanted_operands(links, wanted);
  uint64_t read = 0;
  for (size_t place = links.size(); place-- > 0;) {
    const Link& link = links[place];
    uint64_t own = operands[place] != 0 ? find_rule(*link.op)->saves(call, operands[place]) : 0;
    // The last result is not kept either, since the program may go on to overwrite it.
    if ((own & kResults) != 0 || (read & bit(link.results[0])) != 0) own = ~uint64_t{0};
    for (size_t index = 0; index < link.operands.size(); ++index)
      read |= (own & bit(index)) != 0 ? bit(link.operands[index]) : 0;
  }
  return read;
}

void differentiate_chain(Backward& b) {
  const std::span<const Link> links = b[0].to_opaque<PointwiseChain>().links();
  const size_t count = b.argument_count();
  std::vector<Lazy> gradients(count + links.size());
  {
    std::vector<Lazy> values(gradients.size());
    const std::function<Lazy(size_t)> value_of = [&](size_t number) {
      if (values[number]) return values[number];
      if (number < count) return values[number] = b[number];
      std::vector<Lazy> operands;
      for (const uint32_t operand : links[number - count].operands) operands.push_back(value_of(operand));
      return values[number] = Lazy::call(*links[number - count].op, std::move(operands));
    };
    uint64_t wanted = 0;
    for (size_t index = 0; index < count; ++index) wanted |= b.wants(index) ? bit(index) : 0;
    const std::vector<uint64_t> operands = wanted_operands(links, wanted);
    gradients.back() = b.take_grad();
    for (size_t place = links.size(); place-- > 0;) {
      const Link& link = links[place];
      const Lazy incoming = std::exchange(gradients[link.results[0]], Lazy());
      const PointwiseGradient& formula = *find_rule(*link.op)->formula.target<PointwiseGradient>();
      const auto argument = [&](size_t index) { return value_of(link.operands[index]); };
      const auto result = [&] { return value_of(link.results[0]); };
      for (size_t index = 0; index < link.operands.size(); ++index) {
        if ((operands[place] & bit(index)) == 0) continue;
        const Lazy part = formula(Point{*link.op, index, incoming, argument, result});
        MODELRUN_CHECK(part, "the operator {}{} has no gradient", link.op->schema().full_name(), link.source);
        Lazy& total = gradients[link.operands[index]];
        total = total ? total + part : part;
      }
    }
  }
  gradients.resize(count);
  set_gradients(b, gradients);
}

}  // namespace

Lazy Point::operator[](size_t place) const {
  Lazy x = argument(place);
  if (!x.is_tensor() || x.dtype() == g.dtype() || x.dtype() == DType::Bool) return x;
  return promote_types(x.dtype(), g.dtype()) == g.dtype() ? Lazy(x.tensor().to(g.dtype())) : x;
}

void define_pointwise(Names names, Saves saves, Slope slope, bool is_holomorphic) {
  define_nonholomorphic(names, saves, PointwiseGradient{slope, is_holomorphic});
}

bool has_pointwise_gradient(const Operator& op) {
  const Rule* rule = find_rule(op);
  return rule != nullptr && rule->formula.target<PointwiseGradient>() != nullptr;
}

MODELRUN_GRADIENTS() { define_nonholomorphic({"modelrun::pointwise_chain"}, saves_for_chain, differentiate_chain); }

}  // namespace modelrun::autograd
