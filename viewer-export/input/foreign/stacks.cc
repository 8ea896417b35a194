#include "viewer-export/input/foreign/stacks.h"

#include <algorithm>
#include <charconv>
#include <string>

#include "collector/format/schema.h"

namespace gpuprof::foreign {
namespace {

constexpr std::string_view kScopes = "ranges and operators";
constexpr std::string_view kTorch = ".../site-packages/torch";

bool HasWord(std::string_view words, std::string_view word) {
  return words.find(" " + std::string(word) + " ") != std::string_view::npos;
}

// PyTorch cuts from each path the folder that it was imported from, which is what tells a library
// from the user's code. So the common libraries are known by name.
std::string WithLibraryFolder(std::string_view file) {
  constexpr std::string_view kPackages =
      " PIL _pytest accelerate apex datasets deepspeed einops flash_attn flashinfer functorch "
      "ipykernel IPython lightning lightning_fabric numpy pandas pluggy pytorch_lightning scipy "
      "sympy torch torchaudio torchrec torchvision tornado tqdm transformer_engine triton "
      "typing_extensions ";
  constexpr std::string_view kStandard =
      " _collections_abc _weakrefset abc asyncio collections concurrent contextlib copy copyreg "
      "ctypes dataclasses enum functools importlib inspect json logging multiprocessing os pathlib "
      "pickle posixpath queue random re runpy selectors socket subprocess threading typing "
      "warnings weakref ";
  const std::string_view top = file.substr(0, file.find_first_of("/."));
  const std::string_view folder = HasWord(kPackages, top)   ? ".../site-packages/"
                                  : HasWord(kStandard, top) ? ".../lib/python3/"
                                                            : "";
  return std::string(folder).append(file);
}

}  // namespace

FrameRef Stacks::Intern(const Frame& frame) {
  const SourceFrame& source = frame.source;
  const auto [found, is_new] = frame_refs_.try_emplace(
      {frame.module.Id(), source.function.Id(), source.file.Id(), source.line, frame.gap},
      static_cast<FrameRef>(frames_.size()));
  if (is_new) frames_.push_back(frame);
  return found->second;
}

FrameRef Stacks::Python(std::string_view file, std::string_view function, uint32_t line) {
  return Intern({.source = {Name(function), Name(file), line}});
}

FrameRef Stacks::Native(std::string_view module, const SourceFrame& source) {
  // A module whose name starts with a bracket would be shown in place of its functions.
  if (module.starts_with('[')) module = "/lib/system";
  return Intern({Name(module.empty() ? "unknown" : module), source});
}

FrameRef Stacks::Gap(uint64_t address) { return Intern({.gap = address}); }

FrameRef Stacks::Scope(Name name) {
  FrameRef& frame = scopes_[name];
  if (frame == FrameRef::kNone) {
    constexpr std::string_view kStep = "ProfilerStep";  // All steps are one place in the code.
    frame = Native(kScopes, {name.View().starts_with(kStep) ? Name(kStep) : name});
  }
  return frame;
}

FrameRef Stacks::OfTorch(std::string_view text) {
  // Such a name holds an object's address, so it is not interned.
  if (text.empty() || text.starts_with("<built-in ")) return FrameRef::kNone;
  FrameRef& frame = torch_frames_[Name(text)];
  if (frame != FrameRef::kNone) return frame;
  const size_t close = text.find("): "), open = text.rfind('(', close);
  uint32_t line = 0;
  if (close == text.npos || open == text.npos ||
      std::from_chars(&text[open + 1], &text[close], line).ptr != &text[close]) {
    return frame = Native(kTorch, {Name(text)});  // Such as "nn.Module: Linear_0".
  }
  return frame = Python(WithLibraryFolder(text.substr(0, open)), text.substr(close + 3), line);
}

FrameRef Stacks::OfExport(std::string_view module, const SourceFrame& source) {
  const std::string_view function = source.function.View(), file = source.file.View();
  if (function == "[truncated]") return Gap(format::kDepthLimitFrame);
  if (function == "[unwind failed]") return Gap(format::kUnwindFailedFrame);
  if (function == "[inferred]") return Gap(format::kInferredCallersFrame);
  if (function == "[no stack]") return FrameRef::kNone;
  if (!file.empty() && module == file) return Python(file, function, source.line);
  return Native(module, source);
}

StackRef Stacks::Add(StackRef caller, FrameRef frame) {
  const uint32_t depth = (*this)[caller].depth;
  if (frame == FrameRef::kNone || depth == StackTable::kMaxDepth) return caller;
  uint32_t& node = node_refs_.At(uint64_t{Raw(caller)} << 32 | Raw(frame));
  if (node == 0) {
    node = nodes_.size();
    nodes_.push_back({caller, frame, depth + 1});
  }
  return StackRef{node};
}

StackRef Stacks::AsBackward(StackRef stack) {
  if (const uint32_t known = backward_.At(Raw(stack))) return StackRef{known};
  const Node node = (*this)[stack];
  const StackRef moved = stack == StackRef::kNone ? Add(stack, Native(kTorch, {Name("[backward]")}))
                                                  : Add(AsBackward(node.caller), node.frame);
  backward_.At(Raw(stack)) = Raw(moved);
  return moved;
}

}  // namespace gpuprof::foreign
