#include "viewer-export/derive/autograd_threads.h"

#include <algorithm>
#include <cctype>

namespace gpuprof {
namespace {

bool IsInEngine(const StackFrame& frame) {
  return frame.is_inferred || frame.function.View().starts_with("torch::autograd::Engine::thread_");
}

}  // namespace

// Before PyTorch 1.10 a node had only its own name, such as "AddmmBackward" or "MulBackward0".
AutogradThreads::Meaning AutogradThreads::MeaningOf(const Label& label) {
  if (label.index >= meanings_.size()) meanings_.resize(label.index + 1);
  Meaning& meaning = meanings_[label.index];
  if (meaning != Meaning::kUnread) return meaning;
  std::string name(label.name.View());
  if (name.starts_with("autograd::engine::") || name == "torch::autograd::AccumulateGrad" ||
      (label.scope == format::Scope::kOperator && name.ends_with("Backward"))) {
    return meaning = Meaning::kAutogradNode;
  }
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  const bool is_pass = name.find("backward") != name.npos || name.find("bwd") != name.npos;
  return meaning = is_pass ? Meaning::kBackwardPass : Meaning::kNothing;
}

void AutogradThreads::AddRange(const Range& range, bool is_operator) {
  const Meaning meaning = MeaningOf(*range.annotation.label);
  if (is_operator && meaning != Meaning::kAutogradNode) return;
  Thread& thread = threads_[range.first.thread];
  thread.has_ranges = thread.has_ranges || !is_operator;
  thread.is_autograd = thread.is_autograd || meaning == Meaning::kAutogradNode;
  // Under emit_nvtx, the engine's own operators are ranges with such names.
  if (meaning != Meaning::kBackwardPass || thread.is_autograd) return;
  backwards_.Add({range.first.time, range.last.time, range.first.thread});
  has_backwards_ = true;
}

void AutogradThreads::AddLaunch(const Call& launch) {
  Thread& thread = threads_[launch.begin.thread];
  thread.tid = launch.tid;
  thread.has_launches = true;
  if (thread.stack == StackId::kNone) thread.stack = launch.stack;
}

// On the CPU, the nodes run on the thread that calls backward(), which is mostly the main one.
bool AutogradThreads::MayExist(const TraceContext& context) {
  backwards_.Sort();
  const auto with_ranges =
      std::ranges::count_if(threads_, [](auto& t) { return t.second.has_ranges; });
  bool may_exist = false;
  for (auto& [serial, thread] : threads_) {
    thread.is_main = thread.tid == MainThreadOf(context.trace.process.pid);
    const bool may_lend = thread.has_launches && with_ranges > (thread.has_ranges ? 1 : 0);
    may_exist = may_exist || (may_lend && has_backwards_);
    if (!may_lend || thread.is_main) {
      thread.is_autograd = false;
      continue;
    }
    thread.is_autograd = thread.is_autograd ||
                         context.names.OfThread(thread.tid).View().starts_with("pt_autograd") ||
                         (thread.stack != StackId::kNone &&
                          std::ranges::any_of(context.stacks.OfSample(thread.stack), IsInEngine));
    may_exist = may_exist || thread.is_autograd;
  }
  return may_exist;
}

void AutogradThreads::Identify(const Position& launch, Sweep& sweep) {
  Thread& thread = threads_.at(launch.thread);
  ++thread.launches;
  thread.in_backward += sweep.InBackward(launch).has_value();
}

bool AutogradThreads::IsAutograd(ThreadSerial serial) const {
  const Thread& thread = threads_.at(serial);
  return thread.is_autograd || 10 * thread.in_backward > 9 * thread.launches;
}

std::optional<ThreadSerial> AutogradThreads::Sweep::InBackward(const Position& launch) {
  for (; const Backward* next = backwards_.Front(); backwards_.Pop()) {
    if (next->start > launch.time) break;
    Backward& longest = open_.try_emplace(next->thread, *next).first->second;
    if (next->end > longest.end) longest = *next;
  }
  std::erase_if(open_, [&](const auto& open) { return open.second.end <= launch.time; });
  const Backward* latest = nullptr;
  for (const auto& [thread, backward] : open_) {
    if (thread != launch.thread && (latest == nullptr || *latest < backward)) latest = &backward;
  }
  return latest != nullptr ? std::optional(latest->thread) : std::nullopt;
}

}  // namespace gpuprof
