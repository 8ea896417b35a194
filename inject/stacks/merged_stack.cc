#include "inject/stacks/merged_stack.h"

#include <fcntl.h>

#include "collector/format/file.h"
#include "inject/python/fingerprints.h"
#include "inject/python/interpreter.h"
#include "inject/unwind/known_walks.h"
#include "inject/unwind/modules.h"

namespace gpuprof {
namespace {

using format::StackFrame;
using python::Frame;
using python::FrameReader;

constexpr int kMaxThreads = 1024;

constexpr const python::Layout& layout = python::the_layout;

bool IsMarker(StackFrame frame) { return frame <= format::kUnwindFailedFrame; }

bool IsAutogradThread(std::span<const StackFrame> native) {
  uint32_t checked = 0;
  return std::ranges::any_of(native, [&](StackFrame frame) {
    const uint32_t module = frame >> format::kAddressBits;
    return std::exchange(checked, module) != module &&
           ModuleMessage(module).ends_with("/libtorch_python.so");
  });
}

constexpr uint64_t kMayBeAutograd = 1;

// Never returns 0. The native frames' ends count too, since they decide where Python's frames go.
uint64_t DigestOf(std::span<const StackFrame> native, const FrameEnds& ends) {
  uint64_t hash = 0;
  for (size_t i = 0; i < native.size(); ++i) hash = MixWords(hash, native[i], ends[i]);
  return hash << 2 | 2 | (python::IsKnown() && IsAutogradThread(native) ? kMayBeAutograd : 0);
}

uint64_t OwnInnermostFrame() {
  if (!python::IsRunning()) return 0;
  return python::InnermostFrame(layout, reinterpret_cast<uint64_t>(layout.this_thread_state()));
}

// The state of the thread that is in backward() or grad(), or 0 unless there is exactly one.
[[gnu::noinline]] uint64_t ThreadWaitingForAutograd() {
  void* interpreter = layout.main_interpreter();
  if (interpreter == nullptr) return 0;
  FrameReader reader(layout, true);
  uint64_t waiting = 0;
  auto state = reinterpret_cast<uint64_t>(layout.first_thread_state(interpreter));
  for (int i = 0; state != 0 && i < kMaxThreads; ++i, state = reader.NextThreadState(state)) {
    Frame top;
    if (reader.Read(state, {&top, 1}).count == 0) continue;
    const bool waits = top.function == "_engine_run_backward" || top.function == "backward" ||
                       top.function == "grad";
    if (!waits || top.file.find("torch/autograd/") == std::string_view::npos) continue;
    if (waiting != 0) return 0;
    waiting = state;
  }
  return waiting;
}

}  // namespace

uint64_t PythonPlace() {
  const uint64_t frame = OwnInnermostFrame();
  return frame == 0 ? 1 : MixWords(0, frame, python::InstructionOf(layout, frame)) | 1;
}

MergedStack* MergedStack::Create() {
  void* memory = MapMemory(sizeof(MergedStack));
  return memory != nullptr ? new (memory) MergedStack : nullptr;
}

// Returns 0 if memory is out, or if a signal handler has interrupted this function. If it had to
// walk the stack, `depth` says how much of native_ that fills.
[[gnu::always_inline]] inline uint64_t MergedStack::DigestOfNative(StackBounds bounds,
                                                                   size_t& depth) {
  if (known_walks_ == nullptr) [[unlikely]] {
    // As with channels, the first few threads tend to launch the kernels.
    static constinit std::atomic<unsigned> created{0};
    known_walks_ = KnownWalks::Create(created++ < 4 ? 2 << 20 : 64 << 10);
  }
  if (known_walks_ == nullptr || std::exchange(is_recognising_, true)) return 0;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  const uint64_t digest =
      DigestFromHere(bounds, *known_walks_, DigestOf, native_, native_ends_, &depth);
  std::atomic_signal_fence(std::memory_order_seq_cst);
  is_recognising_ = false;
  return digest;
}

void MergedStack::AttachCaller(PendingEvent& event, StackBounds bounds, const Channel& channel) {
  const uint32_t take = takes_.load(std::memory_order_relaxed) + 1;
  takes_.store(take, std::memory_order_relaxed);
  size_t depth = 0;
  const uint64_t native = DigestOfNative(bounds, depth);
  if (native == 0) return AttachTo(event, nullptr, bounds);
  uint64_t frame = OwnInnermostFrame(), waiting = 0;
  if (frame == 0 && (native & kMayBeAutograd) != 0 && python::IsRunning()) {
    waiting = ThreadWaitingForAutograd();
    frame = python::InnermostFrame(layout, waiting);
  }
  const uint64_t key =
      frame == 0 ? native : MixWords(python::FingerprintOfFrames(layout, frame), native, waiting);
  if (channel.AttachKnownStack(event, key)) return;

  FrameEnds* const ends = EndsIfNeeded();
  const bool is_walked = depth != 0 && takes_.load(std::memory_order_relaxed) == take;
  const uint64_t read = AttachOwn(
      event, is_walked ? Native(native_.data(), depth) : UnwindFromHere(bounds, native_, ends),
      false);
  // The key must be of the frames that were read. Another thread may have come or gone meanwhile.
  if (python::InnermostFrame(layout, read) == frame &&
      (frame == 0 || python::WatchCode(layout, frame))) {
    event.SetStackKey(key, takes_, take);
  }
}

void MergedStack::AttachBlocked(PendingEvent& event, pthread_t thread,
                                arch::FrameRegisters registers, StackBounds bounds) {
  const Native native = UnwindBlocked(registers, bounds, native_, &native_ends_);
  void* interpreter = python::IsRunning() && !native.empty() ? layout.main_interpreter() : nullptr;
  const format::File memory(interpreter != nullptr ? open("/proc/self/mem", O_RDONLY | O_CLOEXEC)
                                                   : -1);
  if (!memory) return event.SetStack(native);

  static char room[512 << 10];
  FrameReader& reader = reader_.emplace(layout, memory.Get(), room);
  const uint64_t state = reader.FindThreadState(thread);
  Merge(event, native, state != 0 ? reader.Read(state, python_) : FrameReader::Result{}, false);
}

FrameEnds* MergedStack::EndsIfNeeded() {
  with_python_ = python::IsRunning();
  return with_python_ ? &native_ends_ : nullptr;
}

uint64_t MergedStack::AttachOwn(PendingEvent& event, Native native, bool interrupted) {
  if (!with_python_) {
    event.SetStack(native);
    return 0;
  }
  FrameReader& reader = reader_.emplace(layout, interrupted);
  const auto own = reinterpret_cast<uint64_t>(layout.this_thread_state());
  FrameReader::Result python = own != 0 ? reader.Read(own, python_) : FrameReader::Result{};
  // The waiting thread's frames hold still while this thread does its work. A sample may have
  // interrupted something else, and so cannot rely on that.
  const bool may_infer = python.count == 0 && !interrupted && IsAutogradThread(native);
  const uint64_t waiting = may_infer ? ThreadWaitingForAutograd() : 0;
  if (waiting != 0) python = reader.Read(waiting, python_);
  Merge(event, native, python, waiting != 0);
  return waiting != 0 ? waiting : own;
}

// Before 3.11 each Python frame has one native frame of the evaluator.
void MergedStack::AnchorBySymbol(Native native, std::span<Frame> frames) const {
  const auto is_evaluator = [](StackFrame frame) {
    return layout.evaluator_start <= frame && frame < layout.evaluator_end;
  };
  // The two counts can differ while the innermost frame is being entered or left, so count from the
  // outermost if both stacks reach it.
  const bool whole = !IsMarker(native.back()) && frames.size() < python::kMaxFrames;
  ptrdiff_t surplus = whole ? std::ranges::count_if(native, is_evaluator) - std::ssize(frames) : 0;
  size_t next = 0;
  for (size_t i = 0; i < native.size(); ++i) {
    if (!is_evaluator(native[i]) || surplus-- > 0) continue;
    for (; surplus < 0 && next < frames.size(); ++surplus)
      frames[next++].anchor = native_ends_[i] - 1;
  }
  for (; next < frames.size(); ++next) frames[next].anchor = UINT64_MAX - 1;
}

[[gnu::flatten]] void MergedStack::Merge(PendingEvent& event, Native native,
                                         FrameReader::Result python, bool inferred) {
  if (python.count == 0) return event.SetStack(native);
  if (layout.minor < 11 && !inferred) AnchorBySymbol(native, {python_, python.count});
  size_t depth = 0, next = 0, text_bytes = 0;
  bool cut = false;
  const auto add = [&](StackFrame frame) {
    cut = cut || depth == merged_.size() - 1;
    if (!cut) merged_[depth++] = frame;
  };
  const auto add_python_below = [&](uint64_t address) {
    for (; !cut && next < python.count && python_[next].anchor < address; ++next) {
      const Frame& frame = python_[next];
      text_bytes += frame.function.size() + frame.file.size();
      cut = text_bytes > ScriptFunction::kMaxTextBytes;
      add(format::ScriptFrame(0, frame.line));
      if (cut) return;
      functions_[next] = {frame.function, frame.file, &merged_[depth - 1], frame.is_lasting};
    }
    // Native frames further out would seem to have called the last Python frame that we have.
    cut = cut || (next == python.count && !python.complete);
  };

  for (size_t i = 0; i < native.size(); ++i) {
    if (!inferred && next < python.count && python_[next].anchor < native_ends_[i]) {
      add_python_below(native_ends_[i]);
    }
    add(native[i]);
  }
  if (inferred) add(format::kInferredCallersFrame);
  add_python_below(UINT64_MAX);
  if (cut) merged_[depth++] = format::kDepthLimitFrame;
  event.SetStack({merged_.data(), depth});
  event.SetScriptFunctions({functions_, next});
}

}  // namespace gpuprof
