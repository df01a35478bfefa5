#include "backends/gpu/gpu_backend.h"
#include "backends/gpu/kernels/map.h"
#include "backends/gpu/stream.h"
#include "backends/gpu/through_cpu.h"
#include "backends/gpu/walks.h"

namespace modelrun::gpu {
namespace {

using Program = CachedVector<MapStep>;

/// Empty if the steps keep more results at once than there are registers.
std::optional<Program> assign_registers(std::span<const Step> steps) {
  std::array<size_t, kMaxProgramSteps> last_use{};
  for (size_t number = 0; number < steps.size(); ++number) {
    for (const uint8_t slot : std::span(steps[number].operands).first(traits_of(steps[number].function).arity)) {
      if (slot >= kMaxProgramInputs) last_use[slot - kMaxProgramInputs] = number;
    }
  }
  Program program;
  std::array<size_t, kMapRegisters> busy_until{};
  for (size_t number = 0; number < steps.size(); ++number) {
    const Step& step = steps[number];
    MapStep mapped{.function = step.function, .arity = static_cast<uint8_t>(traits_of(step.function).arity)};
    for (size_t k = 0; k < mapped.arity; ++k) {
      const uint8_t slot = step.operands[k];
      mapped.sources[k] = slot < kMaxProgramInputs ? slot : result_of(program[slot - kMaxProgramInputs].target);
    }
    auto* vacant = std::ranges::find_if(busy_until, [&](size_t until) { return until <= number; });
    if (vacant == busy_until.end()) return std::nullopt;
    *vacant = last_use[number];
    mapped.target = static_cast<uint8_t>(vacant - busy_until.begin());
    program.push_back(mapped);
  }
  return program;
}

WalkedOperand broadcast_to(const Shape& sizes, const Tensor& tensor, const Stream& stream) {
  WalkedOperand operand{stream.array(tensor), Shape::filled(sizes.size(), 0)};
  const size_t added = sizes.size() - tensor.sizes().size();
  for (size_t dim = added; dim < sizes.size(); ++dim) {
    if (tensor.sizes()[dim - added] != 1) operand.strides[dim] = tensor.strides()[dim - added];
  }
  return operand;
}

/// `operands` are the output and then the inputs.
template <class V>
void launch_map(Stream& stream, Map<V>& kernel, const Walk& walk, std::span<const Strided> operands) {
  kernel.walk = walk;
  kernel.row_length = walk.sizes[0];
  kernel.walk.sizes[0] = static_cast<uint32_t>(divide_up(kernel.row_length, kQuad));
  kernel.count = place_count(kernel.walk);
  kernel.fault = stream.fault();
  kernel.out = operands[0];
  std::ranges::copy(operands.subspan(1), kernel.inputs);
  stream.launch(kernel);
}

void run_program(const Program& program, DType compute, std::span<const Operand> inputs, const Tensor& out) {
  if (out.numel() == 0) return;
  with_stream(out.device(), [&](Stream& stream) {
    CachedVector<WalkedOperand> operands{{stream.array(out), out.strides()}};
    for (const Operand& input : inputs) {
      operands.push_back(input.tensor != nullptr ? broadcast_to(out.sizes(), *input.tensor, stream)
                                                 : WalkedOperand{{}, Shape::filled(out.dim(), 0)});
    }
    dispatch<float, int64_t, double>(compute, [&]<class V>() {
      Map<V> kernel{.step_count = static_cast<int>(program.size())};
      std::ranges::copy(program, kernel.steps);
      for (size_t k = 0; k < inputs.size(); ++k) {
        if (inputs[k].tensor == nullptr) kernel.numbers[k] = inputs[k].number.to<V>();
      }
      for_each_walk(out.sizes(), operands,
                    [&](Walk walk, std::span<Strided> strided) { launch_map(stream, kernel, walk, strided); });
    });
  });
}

/// Reads contiguous rows of narrow elements as words of 8 bytes, where every row is made of whole ones.
void widen_to_words(Walk& walk, std::span<Strided> operands) {
  const int64_t per_word = int64_t{sizeof(int64_t)} / operands[0].array.element_bytes;
  const auto is_whole = [&](int64_t elements) { return elements % per_word == 0; };
  const auto has_words = [&](const Strided& operand) {
    return operand.strides[0] == 1 && reinterpret_cast<uintptr_t>(operand.array.data) % sizeof(int64_t) == 0 &&
           std::ranges::all_of(std::span(operand.strides).subspan(1), is_whole);
  };
  if (!is_whole(walk.sizes[0]) || !std::ranges::all_of(operands, has_words)) return;
  walk.sizes[0] /= per_word;
  for (Strided& operand : operands) {
    operand.array = {operand.array.data, DType::Int64, sizeof(int64_t)};
    for (int64_t& stride : std::span(operand.strides).subspan(1)) stride /= per_word;
  }
}

/// Between tensors of one dtype, as integers, so that every bit is kept.
void copy_bits(Stream& stream, const Tensor& source, const Tensor& out) {
  Shape sizes = out.sizes();
  WalkedOperand operands[] = {{stream.array(out), out.strides()}, broadcast_to(sizes, source, stream)};
  const int64_t parts = is_complex(out.dtype()) ? 2 : 1;
  const auto bytes = static_cast<uint8_t>(out.element_size() / parts);
  constexpr DType kIntegers[] = {DType::UInt8, DType::Int16, DType::Int32, DType::Int64};
  sizes.push_back(parts);
  for (WalkedOperand& operand : operands) {
    operand.array = {operand.array.data, kIntegers[std::countr_zero(bytes)], bytes};
    for (int64_t& stride : operand.strides) stride *= parts;
    operand.strides.push_back(1);
  }
  Map<int64_t> kernel;
  for_each_walk(sizes, operands, [&](Walk walk, std::span<Strided> strided) {
    widen_to_words(walk, strided);
    launch_map(stream, kernel, walk, strided);
  });
}

class GpuElementwise final : public ElementwiseKernels {
 public:
  void evaluate(std::span<const Step> steps, DType compute, std::span<const Operand> inputs,
                const Tensor& out) const override {
    const auto holds_complex = [](const Operand& input) {
      return input.tensor != nullptr && is_complex(input.tensor->dtype());
    };
    if (is_complex(compute) || is_complex(out.dtype()) || std::ranges::any_of(inputs, holds_complex)) {
      ThroughCpu trip;
      CachedVector<Operand> on_host(inputs.begin(), inputs.end());
      for (Operand& input : on_host) {
        if (input.tensor != nullptr) input.tensor = &trip.read(*input.tensor);
      }
      trip.kernels().elementwise().evaluate(steps, compute, on_host, trip.written(out));
      trip.finish();
    } else if (const std::optional<Program> program = assign_registers(steps)) {
      run_program(*program, compute, inputs, out);
    } else {
      evaluate_step_by_step(steps, compute, inputs, out);
    }
  }

  void copy(const Tensor& source, const Tensor& out) const override {
    if (source.dtype() == out.dtype()) {
      with_stream(out.device(), [&](Stream& stream) { copy_bits(stream, source, out); });
    } else if (is_complex(source.dtype()) || is_complex(out.dtype())) {
      ThroughCpu trip;
      trip.kernels().elementwise().copy(trip.read(source), trip.written(out));
      trip.finish();
    } else {
      run_program({}, compute_dtype(source.dtype()), std::array{Operand(source)}, out);
    }
  }

  void fill(const Scalar& value, const Tensor& out) const override {
    if (is_complex(out.dtype())) {
      ThroughCpu trip;
      trip.kernels().elementwise().fill(value, trip.written(out));
      return trip.finish();
    }
    const Scalar number = out.dtype() == DType::Bool ? Scalar(value.to_bool()) : value;
    run_program({}, compute_dtype(out.dtype()), std::array{Operand(number)}, out);
  }

 private:
  void evaluate_step_by_step(std::span<const Step> steps, DType compute, std::span<const Operand> inputs,
                             const Tensor& out) const {
    std::array<Tensor, kMaxProgramSteps> results;
    for (size_t number = 0; number < steps.size(); ++number) {
      const Step& step = steps[number];
      CachedVector<Operand> operands;
      for (const uint8_t slot : std::span(step.operands).first(traits_of(step.function).arity)) {
        operands.push_back(slot < kMaxProgramInputs ? inputs[slot] : Operand(results[slot - kMaxProgramInputs]));
      }
      results[number] = number + 1 == steps.size() ? out : empty_like(out, compute);
      evaluate(std::array{Step{step.function}}, compute, operands, results[number]);
    }
  }
};

}  // namespace

const ElementwiseKernels& elementwise_kernels() {
  static const GpuElementwise instance;
  return instance;
}

}  // namespace modelrun::gpu
