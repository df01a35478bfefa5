#include "ops/fused/fallback.h"

#include "core/base/check.h"

namespace modelrun {

ValueList Fallback::registers_for(Call call, size_t count) const {
  ValueList registers(constants.begin(), constants.end());
  for (size_t i = 0; i < count; ++i) registers[i] = call[i];
  return registers;
}

Value Fallback::run(ValueList registers, size_t first) const {
  for (const Step& step : std::span(steps).subspan(first)) {
    const Operands operands = step.view(step.last_uses);
    try {
      step.op->run(Call(registers.data(), operands));
    } catch (const Error& error) {
      // The VM names a lone step's line and operands itself.
      if (steps.size() == 1) throw;
      std::string given;
      for (const uint32_t index : step.operands) given += (given.empty() ? "" : ", ") + registers[index].repr();
      fail("{}\n  in operator {}({}){}, fused with its neighbours", error.what(), step.op->schema().full_name(), given,
           step.source);
    }
    for (size_t i = 0; i < step.operands.size(); ++i) {
      if (((step.last_uses >> i) & 1U) != 0) registers[step.operands[i]] = Value();
    }
  }
  return std::move(registers[steps.back().results[0]]);
}

}  // namespace modelrun
