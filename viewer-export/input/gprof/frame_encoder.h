#pragma once

#include <array>
#include <deque>
#include <map>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "collector/format/packed_column.h"
#include "viewer-export/input/trace_writer.h"

namespace gpuprof {

// All that the events of a trace refer to, by the writer's ids. Entry 0 of each stands for none.
struct WriterTables {
  struct Node {
    StackId caller;
    uint32_t module;
    uint64_t address;

    auto operator<=>(const Node&) const = default;
  };

  std::deque<std::string> labels{1}, modules{1};  // Encoded.
  std::vector<Node> nodes{1};
};

// Encodes the events of one frame. A frame stands alone, so it repeats what they refer to.
class FrameEncoder {
 public:
  explicit FrameEncoder(const WriterTables& tables) : tables_(tables) {}

  void Add(TraceWriter::Track track, format::Kind kind, TraceWriter::LabelId label, HostTime time,
           std::span<const FieldValue> values);
  size_t MostBytes() const { return definitions_.size() + most_column_bytes_; }
  // The fields of a Frame message. Call it once.
  std::string Finish();

 private:
  struct Column {
    format::PackedColumn numbers;
    uint64_t previous = 0;
  };
  struct Track {
    Tid tid{};
    format::PackedColumn shapes;
    Column times;
    std::array<Column, format::kMaxFields> columns;
  };

  // Each gives the index within the frame, and defines what is new to it.
  uint32_t IndexOf(TraceWriter::LabelId label);
  uint32_t IndexOf(StackId stack);
  uint32_t ModuleIndex(uint32_t module);
  uint32_t ShapeIndex(format::Kind kind, TraceWriter::LabelId label, uint16_t fields);

  const WriterTables& tables_;
  std::string definitions_;  // The labels and modules.
  std::unordered_map<uint64_t, uint32_t> labels_, modules_, stacks_, shapes_;
  format::PackedColumn distances_, node_modules_, addresses_;
  format::PackedColumn shape_kinds_, shape_labels_, shape_fields_;
  std::deque<Track> tracks_;
  std::map<TraceWriter::Track, Track*> tracks_by_key_;
  size_t most_column_bytes_ = 0;
};

}  // namespace gpuprof
