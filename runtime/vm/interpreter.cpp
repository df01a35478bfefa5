#include "runtime/vm/interpreter.h"

#include <ctime>

#include "core/autograd/record.h"
#include "core/base/check.h"
#include "core/base/machine.h"
#include "core/dispatch/context.h"
#include "core/dispatch/dispatch.h"
#include "runtime/vm/code.h"
#include "runtime/vm/failure.h"
#include "runtime/vm/write_log.h"

namespace modelrun {
namespace {

constexpr int kMaxCallDepth = 1000;
/// Calls nested less deeply than this fit any stack, and an operator fits the reserve.
constexpr int kShallowCall = 8;
constexpr size_t kStackReserve = size_t{256} << 10U;
constexpr uint32_t kTurnsBetweenPolls = 64;

constinit thread_local const Environment* thread_environment = nullptr;
constinit thread_local int64_t last_poll_tick = 0;

/// check_interrupt() at most once for each tick of the kernel's clock, which is far cheaper to read than to ask.
void poll_interrupt() {
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (std::exchange(last_poll_tick, now.tv_nsec) != now.tv_nsec) check_interrupt();
}

/// The registers of one running function, leased from its Code.
class Frame {
 public:
  Frame(const Code& code, Context& context) : code_(code), context_(context) {
    const int depth = context.call_depth;
    MODELRUN_CHECK(depth < kShallowCall || (depth < kMaxCallDepth && unused_stack().value_or(SIZE_MAX) > kStackReserve),
                   "RecursionError: maximum recursion depth exceeded");
    for (std::atomic<Value*>& spare : code.spare_registers) {
      if (spare.load(std::memory_order_relaxed) != nullptr)
        registers_.reset(spare.exchange(nullptr, std::memory_order_acquire));
      if (registers_) break;
    }
    if (!registers_) {
      count_event(&Counters::system_allocations);
      registers_ = std::make_unique<Value[]>(code.first_constant + code.constants.size());
      std::ranges::copy(code.constants, registers() + code.first_constant);
    }
    ++context.call_depth;
  }
  Frame(const Frame&) = delete;
  Frame& operator=(const Frame&) = delete;

  ~Frame() {
    --context_.call_depth;
    std::fill_n(registers(), code_.first_constant, Value());
    Value* idle = registers_.release();
    for (std::atomic<Value*>& spare : code_.spare_registers) {
      Value* vacant = nullptr;
      if (spare.compare_exchange_strong(vacant, idle, std::memory_order_release, std::memory_order_relaxed)) return;
    }
    delete[] idle;
  }

  Value* registers() const { return registers_.get(); }

 private:
  const Code& code_;
  Context& context_;
  std::unique_ptr<Value[]> registers_;
};

void run_dispatched(const Instruction& instruction, Call call) {
  const autograd::SourceScope source(instruction.node->location);
  instruction.op->run(call);
}

void run_observed(const Instruction& instruction, Value* registers, Context& context) {
  // The observer is promised the arguments as they were, so no result may take an argument's place.
  Operands operands = instruction.operands;
  operands.last_uses = 0;
  const Call call(registers, operands);
  context.kernel = {};
  context.flops = 0;
  const auto start = std::chrono::steady_clock::now();
  const std::chrono::nanoseconds reported = autograd::observed_backward_time();
  run_dispatched(instruction, call);
  // The steps of a backward pass have been reported one by one.
  const std::chrono::nanoseconds nested = autograd::observed_backward_time() - reported;
  context.options->observer({.op = *instruction.op,
                             .call = call,
                             .location = instruction.node->location.get(),
                             .start = start,
                             .duration = std::chrono::steady_clock::now() - start - nested,
                             .kernel = context.kernel,
                             .flops = context.flops});
}

void run_writing(const Instruction& instruction, Value* registers, Context& context, bool is_observed) {
  const Call call(registers, instruction.operands);
  WriteLog* log = WriteLog::current();
  if (log != nullptr) log->start_operator(*instruction.op, call);
  if (!is_observed) run_dispatched(instruction, call);
  // An observer may throw once the operator is done.
  if (log != nullptr) log->finish_operator();
  if (is_observed) run_observed(instruction, registers, context);
}

/// Leaves `current` at the instruction that threw, if one does.
Value execute(const Code& code, Value* registers, Context& context, const Instruction*& current) {
  const bool is_observed = context.options != nullptr && context.options->observer;
  const bool is_interruptible = context.options != nullptr && (context.deadline || context.options->cancelled);
  const bool is_on_cpu = context.device.is_cpu();
  const Instruction* const first = code.instructions.data();
  uint32_t turns = 0;
  if (is_interruptible && context.call_depth > 1) poll_interrupt();
  for (const Instruction* next = first;;) {
    const Instruction& instruction = *next++;
    const Call call(registers, instruction.operands);
    current = &instruction;
    switch (instruction.opcode) {
      case Opcode::Operator:
        if (is_interruptible) poll_interrupt();
        if (instruction.op->written_arguments() != 0) {
          run_writing(instruction, registers, context, is_observed);
        } else if (is_observed) {
          run_observed(instruction, registers, context);
        } else if (needs_dispatch() || !is_on_cpu) {
          run_dispatched(instruction, call);
        } else {
          instruction.entry(instruction.closure, call);
        }
        break;
      case Opcode::Kernel:
        instruction.entry(instruction.closure, call);
        break;
      case Opcode::Move:
        for (size_t index = 0; index < call.result_count(); ++index) call.result(index) = call[index];
        break;
      case Opcode::Jump:
        next = first + instruction.target;
        continue;
      case Opcode::JumpUnless:
        if (!call[0].to_bool()) next = first + instruction.target;
        continue;
      case Opcode::Loop:
        if (const int64_t turn = call[2].to_int() + 1; call[0].to_bool() && turn < call[1].to_int()) {
          registers[instruction.operands.arguments[2]] = turn;
          next = first + instruction.target;
          if (is_interruptible && ++turns % kTurnsBetweenPolls == 0) poll_interrupt();
        }
        continue;
      case Opcode::Release:
        break;
      case Opcode::Return:
        return call[0];
    }
    for (const uint32_t index : instruction.releases) registers[index] = Value();
  }
}

}  // namespace

const Environment* current_environment() { return thread_environment; }

EnvironmentScope::EnvironmentScope(const Environment& environment)
    : environment_(environment), previous_(std::exchange(thread_environment, &environment_)) {}

EnvironmentScope::~EnvironmentScope() { thread_environment = previous_; }

Value interpret(const Code& code, std::span<const Value> arguments) {
  MODELRUN_CHECK(arguments.size() == code.argument_count, "a function of {} argument(s) was given {}",
                 code.argument_count, arguments.size());
  Context& context = current_context();
  const Frame frame(code, context);
  std::ranges::copy(arguments, frame.registers());
  const Instruction* current = nullptr;
  try {
    return execute(code, frame.registers(), context, current);
  } catch (const std::exception& cause) {
    if (current == nullptr || current->node == nullptr) throw;
    rethrow_located(cause, *current->node, Call(frame.registers(), current->operands),
                    arguments.empty() ? Value() : arguments[0]);
  }
}

}  // namespace modelrun
