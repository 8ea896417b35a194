#include "inject/python/frame_homes.h"

#include "inject/python/fingerprints.h"
#include "inject/session/threads.h"

namespace gpuprof::python {
namespace {

// A frame's home is seldom more than one step along its list.
constexpr int kMaxSteps = 8;

// From here to its top, the thread's stack can be read. Its bounds include what is not mapped yet.
GPROF_THREAD_LOCAL uint64_t lowest_read_on_stack = UINT64_MAX;

constinit std::atomic<bool> has_had_subinterpreters{false};

bool IsWithin(uint64_t address, size_t size, uint64_t start, uint64_t bytes) {
  return address - start < bytes && size <= bytes - (address - start);
}

}  // namespace

// A state that another thread has deleted is still given out as this thread's. That of a
// subinterpreter may even be unmapped.
bool FrameHomes::AreKnownFor(const Layout& layout, uint64_t thread_state, Memory& memory) {
  if (thread_state == 0 || thread_state != AddressOf(layout.this_thread_state())) return false;
  if (layout.newest_interpreter() != layout.main_interpreter()) has_had_subinterpreters = true;
  const uint64_t handle = thread_state + layout.thread_handle;
  return (has_had_subinterpreters ? memory.Get(handle) : Peek(handle)) == pthread_self();
}

FrameHomes::FrameHomes(const Layout& layout, uint64_t own_thread_state, Memory& memory)
    : layout_(layout), thread_state_(own_thread_state), memory_(memory) {
  if (layout.minor < 11) return;
  chunk_ = Peek(own_thread_state + layout.thread_chunk);
  exception_ = Peek(own_thread_state + layout.thread_exceptions);
}

bool FrameHomes::Hold(uint64_t address, size_t size) {
  // Before 3.11 a frame is an object, which is whole for as long as it is linked.
  if (layout_.minor < 11) return true;
  return IsInChunk(address, size) || IsOnStack(address, size) || IsInGenerator(address) ||
         IsBaseFrame(layout_, thread_state_, address);
}

bool FrameHomes::IsOnStack(uint64_t address, size_t size) {
  if (this_thread.slot == nullptr) return false;
  const StackBounds stack = this_thread.slot->stack;
  if (!IsWithin(address, size, stack.low, stack.high - stack.low)) return false;
  if (address >= lowest_read_on_stack) return true;
  if (memory_.View(address, size) == nullptr) return false;
  lowest_read_on_stack = address;
  return true;
}

bool FrameHomes::IsInChunk(uint64_t address, size_t size) {
  constexpr uint32_t kPreviousChunk = 0, kChunkBytes = 8;
  uint64_t chunk = chunk_;
  for (int i = 0; chunk != 0 && i < kMaxSteps; ++i, chunk = Peek(chunk + kPreviousChunk)) {
    if (!IsWithin(address, size, chunk, Peek(chunk + kChunkBytes))) continue;
    chunk_ = chunk;
    return true;
  }
  return false;
}

bool FrameHomes::IsInGenerator(uint64_t frame) {
  constexpr uint32_t kPreviousItem = 8, kFromItemToFrame = 32;
  uint64_t item = exception_;
  for (int i = 0; item != 0 && i < kMaxSteps; ++i, item = Peek(item + kPreviousItem)) {
    if (frame != item + kFromItemToFrame) continue;
    exception_ = item;
    return true;
  }
  return false;
}

}  // namespace gpuprof::python
