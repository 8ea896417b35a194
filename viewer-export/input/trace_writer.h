// Writes a .gprof trace offline: for an importer, a generator or a test. The library has a writer
// of its own, which works from rings and must survive a kill.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "collector/format/schema.h"
#include "viewer-export/base/output.h"
#include "viewer-export/model/label.h"
#include "viewer-export/model/process.h"
#include "viewer-export/model/source_frame.h"

namespace gpuprof {

struct FieldValue {
  FieldValue(format::AnyField auto which, auto number)
      : field(Raw(which)), value(static_cast<uint64_t>(number)) {}

  uint8_t field;
  uint64_t value;  // That of a stack is one of the writer's StackIds.
};

// Memory grows with distinct labels and stacks. One thread at a time.
class TraceWriter {
 public:
  enum class LabelId : uint32_t { kNone = 0 };

  // A thread's events are in order within a track, and a reader takes a frame's tracks in the order
  // in which they began. Samples and other events that come in an order of their own go in tracks
  // with other numbers. GPU operations have no thread.
  struct Track {
    Tid tid{};
    uint32_t number = 0;

    auto operator<=>(const Track&) const = default;
  };

  // `output` must outlive this.
  TraceWriter(Output& output, const Process& process);
  ~TraceWriter();

  // Equal values get equal ids, which last for the whole trace.
  LabelId AddLabel(const Label& label);
  // The stack that has this frame inside `caller`. `module` may be null, as in trace.proto.
  StackId AddFrame(StackId caller, const Module* module, uint64_t address);
  // The same for a frame that needs no binary to be named.
  StackId AddFrame(StackId caller, const Module& module, const SourceFrame& frame);

  void Add(Track track, format::Kind kind, LabelId label, HostTime time,
           std::span<const FieldValue> values);
  void Add(Track track, format::Kind kind, LabelId label, HostTime time,
           std::initializer_list<FieldValue> values = {}) {
    Add(track, kind, label, time, std::span(values));
  }

  // A notice says that events are missing, and a remark says anything else.
  void AddNotice(const std::string& text);
  void AddRemark(const std::string& text);
  void AddLoss(format::Loss reason, uint64_t count);

  // Frames also end by themselves, before they grow too large.
  void EndFrame(HostTime alive_at);
  // Ends the last frame, and finishes the output. Without an ending, the trace reads as cut short.
  void Finish(std::optional<format::Ending> ending, HostTime time);

 private:
  class Encoder;
  std::unique_ptr<Encoder> encoder_;
};

}  // namespace gpuprof
