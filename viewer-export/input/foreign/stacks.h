#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string_view>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "collector/format/index_map.h"
#include "viewer-export/model/source_frame.h"

namespace gpuprof::foreign {

enum class FrameRef : uint32_t { kNone = 0 };
enum class StackRef : uint32_t { kNone = 0 };

// The distinct frames and stacks of one file, which names them all itself.
class Stacks {
 public:
  struct Frame {
    Name module;  // The binary. Empty for Python, and for a frame that stands for a gap.
    SourceFrame source;
    std::optional<uint64_t> gap;  // An address without a module, as in trace.proto.
  };
  struct Node {
    StackRef caller;
    FrameRef frame;
    uint32_t depth;
  };

  FrameRef Python(std::string_view file, std::string_view function, uint32_t line);
  FrameRef Native(std::string_view module, const SourceFrame& source);
  FrameRef Gap(uint64_t address);
  // A range or an operator, which stands in for source lines where a file has none.
  FrameRef Scope(Name name);
  // From PyTorch's "file(line): function". kNone for a function that is built into Python.
  FrameRef OfTorch(std::string_view text);
  // From a frame as our own exports write it, which may be one that stands for a gap.
  FrameRef OfExport(std::string_view module, const SourceFrame& source);

  // Returns `caller` for no frame. Past the greatest depth, the outer frames are kept.
  StackRef Add(StackRef caller, FrameRef frame);
  // The frames of `stack`, inside a root that says that they are a forward pass's.
  StackRef AsBackward(StackRef stack);

  const Node& operator[](StackRef stack) const { return nodes_[Raw(stack)]; }
  const Frame& operator[](FrameRef frame) const { return frames_[Raw(frame)]; }

 private:
  FrameRef Intern(const Frame& frame);

  std::vector<Frame> frames_{1};
  std::vector<Node> nodes_{1};
  std::map<std::tuple<uint64_t, uint64_t, uint64_t, uint32_t, std::optional<uint64_t>>, FrameRef>
      frame_refs_;
  std::unordered_map<Name, FrameRef> scopes_, torch_frames_;
  format::IndexMap node_refs_, backward_;
};

}  // namespace gpuprof::foreign
