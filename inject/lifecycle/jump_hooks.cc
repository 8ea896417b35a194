// Hooks on longjmp and its kin. A signal handler that jumps out may leave a hook that it had
// interrupted, whose channel would then seem busy for ever, or whose call would seem to go on.
#include <csetjmp>

#include "collector/arch/tail_jump.h"
#include "inject/accounting/thread_account.h"
#include "inject/linking/hook.h"
#include "inject/session/threads.h"

namespace gpuprof {
namespace {

// glibc hides the pointers in a buffer with a secret, which a buffer of our own gives away.
[[gnu::noinline]] uint64_t PointerGuard() {
  jmp_buf own;
  _setjmp(own);  // NOLINT(cert-err52-cpp): nothing jumps here.
  return arch::GuardedStackPointer(reinterpret_cast<const uint64_t*>(own)) ^ arch::StackPointer();
}

bool JumpLeaves(uint64_t frame, const uint64_t* buffer) {
  const uint64_t target = arch::GuardedStackPointer(buffer) ^ PointerGuard();
  stack_t alternate{};
  Syscall(SYS_sigaltstack, nullptr, &alternate);
  const auto is_on_alternate = [&](uint64_t address) {
    return address - reinterpret_cast<uint64_t>(alternate.ss_sp) < alternate.ss_size;
  };
  // A handler that jumps within its own frames stays below the hook, or on the alternate stack.
  return is_on_alternate(target) == is_on_alternate(frame) ? target > frame
                                                           : is_on_alternate(frame);
}

void* Route(NextFunction& next, const uint64_t* buffer) {
  Channel* channel = gate.pid != 0 ? this_thread.events : nullptr;
  if (channel != nullptr && channel->EmittingAt() != 0 &&
      JumpLeaves(channel->EmittingAt(), buffer)) {
    channel->EndEmit();
  }
  if (this_account != nullptr) this_account->call.began.store(0, std::memory_order_relaxed);
  return next.Resolve();
}

}  // namespace
}  // namespace gpuprof

#define GPROF_JUMP_HOOK(name)                                                   \
  GPROF_NEXT_FUNCTION(name)                                                     \
  extern "C" [[gnu::used, gnu::visibility("hidden")]] void* gprof_route_##name( \
      const uint64_t* buffer) {                                                 \
    return gpuprof::Route(next_function_##name, buffer);                        \
  }                                                                             \
  GPROF_ROUTED_FUNCTION(name, gprof_route_##name)

GPROF_JUMP_HOOK(longjmp);
GPROF_JUMP_HOOK(_longjmp);
GPROF_JUMP_HOOK(siglongjmp);
GPROF_JUMP_HOOK(__longjmp_chk);
