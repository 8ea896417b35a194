#include "collector/base/own_stack.h"

#include <atomic>
#include <new>

#include "collector/base/own_thread.h"
#include "collector/base/pending_signals.h"

namespace gpuprof {
namespace {

constexpr size_t kStackBytes = 256 << 10;

// This lies just above the stack that it describes. Stacks are reused, and never freed.
struct alignas(16) Stack {
  std::atomic<bool> in_use{true};
  Stack* next = nullptr;
};

constinit std::atomic<Stack*> stacks{nullptr};
GPROF_THREAD_LOCAL bool is_on_own_stack = false;

Stack* TakeStack() {
  for (Stack* stack = stacks; stack != nullptr; stack = stack->next) {
    if (!stack->in_use.exchange(true)) return stack;
  }
  auto* guard = static_cast<char*>(MapMemory(arch::kLargestPage + kStackBytes));
  if (guard == nullptr) return nullptr;
  Syscall(SYS_mprotect, guard, arch::kLargestPage, PROT_NONE);
  auto* stack = new (guard + arch::kLargestPage + kStackBytes - sizeof(Stack)) Stack;
  stack->next = stacks;
  while (!stacks.compare_exchange_weak(stack->next, stack)) {
  }
  return stack;
}

}  // namespace

void CallOnOwnStack(void (*body)(void*), void* argument) {
  if (is_on_own_stack || OwnThread::IsCurrent()) return body(argument);
  const SignalBlock block(kAllSignals);
  Stack* stack = TakeStack();
  if (stack == nullptr) return body(argument);
  is_on_own_stack = true;
  arch::CallOnStack(argument, body, stack);
  is_on_own_stack = false;
  stack->in_use = false;
  LeaveSignalsToTheirThread(block.Previous());
}

}  // namespace gpuprof
