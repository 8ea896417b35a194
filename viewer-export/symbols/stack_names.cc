#include "viewer-export/symbols/stack_names.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "viewer-export/symbols/code_origin.h"
#include "viewer-export/symbols/demangle.h"

namespace gpuprof {
namespace {

constexpr std::string_view kInferredFrame = "[inferred]";
constexpr std::string_view kProfilerFrame = "[profiler]";
constexpr std::string_view kUnknownCode = "[unknown code]";

std::string_view MarkerName(uint64_t address) {
  if (address == format::kDepthLimitFrame) return "[truncated]";
  if (address == format::kInferredCallersFrame) return kInferredFrame;
  return address == format::kUnwindFailedFrame ? "[unwind failed]" : "[inferred step]";
}

// Generated code that has no name takes that of its nearest known caller, which tells one
// library's kernels from another's. Its frames in a row become one. `frames` is outermost first.
void NameGeneratedCode(Stack& frames) {
  const auto is_unknown = [](const StackFrame& frame) {
    return frame.is_placeholder && frame.function.View() == kUnknownCode;
  };
  if (std::ranges::none_of(frames, is_unknown)) return;
  frames.erase(std::unique(frames.begin(), frames.end(),
                           [&](auto& a, auto& b) { return is_unknown(a) && is_unknown(b); }),
               frames.end());
  const StackFrame* caller = nullptr;
  for (StackFrame& frame : frames) {
    if (!frame.is_placeholder && (frame.is_named || caller == nullptr)) caller = &frame;
    if (caller == nullptr || !is_unknown(frame)) continue;
    frame.function = Name(fmt::format("[JIT code under {}]", FunctionName(*caller).View()));
  }
}

// Whether `function` is the entry point of `call`, which may have a version or stream suffix.
bool IsEntryPoint(std::string_view function, std::string_view call) {
  if (call.empty() || !function.starts_with(call)) return false;
  const std::string_view suffix = function.substr(call.size());
  return suffix.empty() || suffix.starts_with("_v") || suffix.starts_with("_pt");
}

// For each kernel nvcc generates a host function of the same name, which is not the user's either.
void DisownKernelStub(Stack& stack, Name kernel) {
  const auto frame = std::find_if(stack.rbegin(), stack.rend(),
                                  [](const StackFrame& f) { return f.is_user_code; });
  if (kernel.Empty() || frame == stack.rend()) return;
  const auto base_name = [](std::string_view name) { return name.substr(0, name.find('<')); };
  if (base_name(frame->function.View()) == base_name(PlainFunctionName(kernel.View()))) {
    frame->is_user_code = false;
  }
}

// A forked worker still has the frames in which its parent started it, and never runs them.
void DisownParentsFrames(Stack& stack) {
  const auto start = std::find_if(stack.rbegin(), stack.rend(), [](const StackFrame& frame) {
    return frame.is_python && frame.function.View().ends_with("_bootstrap") &&
           frame.file.View().ends_with("/multiprocessing/process.py");
  });
  std::for_each(start, stack.rend(), [](StackFrame& frame) { frame.is_user_code = false; });
}

std::string_view FileName(const StackFrame& frame) {
  const std::string_view file = frame.file.View();
  return file.substr(file.rfind('/') + 1);
}

std::string WithLine(const StackFrame& frame) {
  return fmt::format("{} ({}:{})", frame.function.View(), FileName(frame), frame.line);
}

bool HasLine(const StackFrame& frame) { return !frame.file.Empty() && frame.line != 0; }

std::string Describe(const StackFrame& frame) {
  const std::string text = HasLine(frame) ? WithLine(frame) : std::string(frame.function.View());
  return frame.is_inferred ? fmt::format("{} {}", text, kInferredFrame) : text;
}

}  // namespace

Name NameWithLine(const StackFrame& frame) {
  return frame.is_python && !frame.file.Empty() ? Name(WithLine(frame)) : frame.function;
}

Name FunctionName(const StackFrame& frame) {
  if (!frame.is_python || frame.file.Empty()) return frame.function;
  return Name(fmt::format("{} ({})", frame.function.View(), FileName(frame)));
}

Stack StackNames::OfSample(StackId stack) {
  Stack frames = Expand(stack);
  if (frames.empty())
    frames.push_back(Placeholder(stack == StackId::kNone ? kNoStackFrame : kProfilerFrame));
  return frames;
}

Stack StackNames::OfCall(StackId stack, const Label& call) {
  Stack frames = Expand(stack);
  if (call.IsWait()) {
    frames.push_back({{call.name}});
    return frames;
  }
  // A static CUDA runtime is part of the program's binary, and shows only by its entry point.
  const auto entry = std::find_if(frames.rbegin(), frames.rend(), [&](const StackFrame& frame) {
    return IsEntryPoint(frame.function.View(), call.name.View());
  });
  if (entry != frames.rend()) frames.erase(entry.base() - 1, frames.end());
  while (!frames.empty() && frames.back().is_inside_cuda) frames.pop_back();
  DisownKernelStub(frames, call.kernel);
  frames.push_back({{call.name}});
  return frames;
}

Stack StackNames::Expand(StackId stack) {
  Stack frames;
  const auto lock = table_.Lock();
  for (bool inferred = false; stack != StackId::kNone; stack = table_[stack].caller) {
    const auto [module, address] = table_.Locations()[table_[stack].location];
    // Otherwise it would seem to be the program that reads the clock.
    if (module != nullptr && module->is_profiler && !frames.empty() &&
        frames.back().function.View().ends_with("clock_gettime")) {
      frames = {Placeholder(kProfilerFrame)};
    }
    const Stack& here = FramesAt(table_[stack].location);
    for (size_t i = here.size(); i-- > 0;) frames.emplace_back(here[i]).is_inferred = inferred;
    inferred = inferred || (module == nullptr && address == format::kInferredCallersFrame);
  }
  // Without Python frames to stand for them, the interpreter's are all there is to see.
  if (!options_.interpreter_frames && std::ranges::any_of(frames, &StackFrame::is_python)) {
    std::erase_if(frames, [](const StackFrame& frame) { return frame.is_interpreter; });
  }
  std::ranges::reverse(frames);
  DisownParentsFrames(frames);
  DisownGeneratedStrings(frames);
  NameGeneratedCode(frames);
  return frames;
}

const Stack& StackNames::FramesAt(uint32_t location) {
  if (location >= locations_.size()) locations_.resize(table_.Locations().size());
  std::optional<Stack>& known = locations_[location];
  if (known) return *known;

  Stack& frames = known.emplace();
  const auto [module, address] = table_.Locations()[location];
  if (module == nullptr && address > format::kInferredStepFrame) {
    frames.push_back(GeneratedFrame(address));
  } else if (module == nullptr) {
    if (address != format::kInferredStepFrame || options_.inferred_steps) {
      frames.push_back(Placeholder(MarkerName(address)));
    }
  } else if (module->function) {
    frames.push_back(
        {{Name(module->function.value_or("")), Name(module->path), static_cast<uint32_t>(address)},
         IsUserScript(module->path, options_.user_code)});
    frames.back().is_named = frames.back().is_python = true;
    if (!frames.back().is_user_code) frames.back().library = LibraryOfScript(module->path);
  } else if (module->path.starts_with('[')) {
    frames.push_back(Placeholder(module->path));
  } else if (!module->is_profiler) {
    // Templates and inline functions of the system's are part of the binary that has them.
    const bool is_users = IsUserCode(*module, {}, options_.user_code);
    const CodeLibrary library = is_users ? CodeLibrary() : LibraryOfBinary(module->path);
    for (const SourceFrame& frame : Resolve(*module, address)) {
      if (frame.function.View() == kPltStub) continue;
      frames.push_back({frame, IsUserCode(*module, frame, options_.user_code),
                        IsInsideCuda(*module, frame), frame.IsNamed(), false, false,
                        IsInterpreter(*module, frame)});
      if (!frames.back().is_user_code) frames.back().library = library;
    }
  }
  for (StackFrame& frame : frames) frame.location = location;
  return frames;
}

SourceFrames StackNames::Resolve(const Module& module, uint64_t address) {
  if (!packed_) packed_ = source_.ReadSymbols();
  const SourceFrames* packed = FindResolved(*packed_, module, address);
  // A user who says where symbols are may have better ones than were packed.
  if (packed != nullptr && !symbolizer_.HasUserPaths()) return *packed;
  const SourceFrames* found = symbolizer_.Resolve(module, address);
  if (packed != nullptr && (found == nullptr || !IsMoreDetailed(*found, *packed))) return *packed;
  if (found != nullptr) return *found;
  if (!recorded_) recorded_ = source_.ReadFunctions();
  notes_.Add(NoteKind::kSymbolsMissing, symbolizer_.Problem(module, *recorded_));
  return {{RecordedName(*recorded_, module, address)}};
}

StackFrame StackNames::GeneratedFrame(uint64_t address) {
  if (!recorded_) recorded_ = source_.ReadFunctions();
  const Name name = GeneratedCodeName(*recorded_, address);
  if (name.Empty()) return Placeholder(kUnknownCode);
  StackFrame frame{{name}};
  frame.is_named = true;
  // With `-X perf`, Python puts a trampoline of this name under each of its frames.
  frame.is_interpreter = name.View().starts_with("py::");
  return frame;
}

Site SiteOf(const Stack& stack, size_t skip) {
  if (stack.size() <= skip) return {Name(kNoStackFrame), Name(kNoStackFrame), 0, true, false};
  const auto innermost = stack.rbegin() + skip;
  const auto find = [&](auto test) { return std::find_if(innermost, stack.rend(), test); };
  // Every thread begins in the C runtime, and every wait ends there. Python's own code is as little
  // help, and shows where a stack has no script's frame, as at exit.
  const auto is_runtime = [](const StackFrame& f) {
    return f.library.kind == CodeLibrary::Kind::kSystem || f.is_interpreter ||
           f.function.View() == "_start";
  };
  auto frame = find([](auto& f) { return f.is_user_code; });
  if (frame == stack.rend()) frame = find([&](auto& f) { return f.is_named && !is_runtime(f); });
  if (frame == stack.rend()) {
    frame = find([&](auto& f) { return f.library.kind > CodeLibrary::Kind::kSystem; });
    if (frame != stack.rend()) {
      const Name text(fmt::format("[in {}]", frame->library.name.View()));
      return {text, text};
    }
    frame = find([](auto& f) { return f.is_named; });
  }
  // A comprehension or a lambda has a frame of its own, and is a part of its caller's line.
  while (frame != stack.rend() && frame->is_python) {
    const auto caller = std::find_if(frame + 1, stack.rend(), [](auto& f) { return f.is_python; });
    if (caller == stack.rend() || caller->line != frame->line || caller->file != frame->file) break;
    frame = caller;
  }
  StackFrame chosen = frame == stack.rend() ? *innermost : *frame;
  const Name text(Describe(chosen));
  if (!HasLine(chosen)) return {text, text, 0, chosen.is_placeholder, text.View() != kNoStackFrame};
  // Any one line can stand for them all.
  const uint32_t line = std::exchange(chosen.line, 1);
  return {text, Name(Describe(chosen)), line};
}

Name CallersOf(const Stack& stack, const Site& site) {
  constexpr size_t kMostCallers = 3;
  std::string text;
  size_t count = 0;
  const StackFrame* inner = nullptr;
  for (auto frame = stack.rbegin(); frame != stack.rend() && count < kMostCallers; ++frame) {
    if (!frame->is_user_code || !HasLine(*frame) || frame->is_inferred) continue;
    if (inner == nullptr && frame->line != site.line) break;
    // A comprehension is a part of its caller's line, and recursion says nothing new.
    if (inner != nullptr && (frame->line != inner->line || frame->file != inner->file)) {
      text += WithLine(*frame) + '\0';
      ++count;
    }
    inner = &*frame;
  }
  return Name(text);
}

Name CalleeOf(const Stack& stack) {
  const auto own =
      std::find_if(stack.rbegin(), stack.rend(), [](auto& f) { return f.is_user_code; });
  const auto called = std::find_if(own.base(), stack.end(), [](auto& f) { return f.is_python; });
  if (own == stack.rend() || called == stack.end()) return {};
  return NameWithLine(*std::find_if(stack.rbegin(), own, [&](const StackFrame& frame) {
    return frame.is_python && frame.library == called->library;
  }));
}

Name UserFrames(const Stack& stack, size_t depth, size_t skip) {
  std::string text;
  for (auto frame = stack.rbegin(); frame != stack.rend() && depth > 0; ++frame) {
    if (!frame->is_user_code) continue;
    text.insert(0, Describe(*frame) + (text.empty() ? "" : " > "));
    --depth;
  }
  return text.empty() ? SiteOf(stack, skip).text : Name(text);
}

}  // namespace gpuprof
