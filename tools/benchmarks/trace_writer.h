// Writes a generated trace quickly. Every frame defines all labels, shapes and stacks.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <map>
#include <memory>
#include <string>
#include <utility>

#include "collector/format/framing.h"
#include "collector/format/trace.pb.h"
#include "viewer-export/base/output.h"

namespace gpuprof::benchmarks {

// What the events of all ranks refer to.
class Definitions {
 public:
  struct Shape {
    uint32_t index, fields;
    bool on_gpu;
  };

  Definitions() {
    frame_.add_modules()->set_path("/home/user/solver/solver");
    *symbols_.mutable_module() = frame_.modules(0);
    symbols_.add_texts("/home/user/solver/solver.cu");
  }

  Shape AddShape(pb::Kind kind, const pb::Label& label, std::initializer_list<pb::Field> fields) {
    uint32_t bits = 0;
    for (const pb::Field field : fields) bits |= 1U << field;
    *frame_.add_labels() = label;
    pb::Shapes& shapes = *frame_.mutable_shapes();
    shapes.add_kind(kind);
    shapes.add_label(frame_.labels_size());
    shapes.add_fields(bits);
    return {static_cast<uint32_t>(shapes.kind_size()), bits,
            kind == pb::KERNEL || kind == pb::MEMCPY};
  }

  // Returns the stack that has `function` inside `caller`, which is 0 for none.
  uint64_t AddStack(uint64_t caller, const std::string& function, uint32_t line) {
    pb::Stacks& nodes = *frame_.mutable_stacks();
    const uint64_t node = nodes.address_size() + 1, address = 0x1000 + 16 * node;
    nodes.add_parent_distance(node - caller);
    nodes.add_module(1);
    nodes.add_address(address);
    symbols_.add_texts(function);
    pb::ResolvedAddress& resolved = *symbols_.add_addresses();
    resolved.set_address(address);
    resolved.add_function(symbols_.texts_size());
    resolved.add_file(1);
    resolved.add_line(line);
    return node;
  }

  const pb::Frame& Tables() const { return frame_; }
  const pb::Symbols& Symbols() const { return symbols_; }

 private:
  pb::Frame frame_;
  pb::Symbols symbols_;
};

class TraceWriter {
 public:
  TraceWriter(const std::string& path, const Definitions& definitions, pb::Process process)
      : output_(FileOutput(path)), definitions_(definitions), process_(std::move(process)) {
    *output_ << format::EncodeFileHeader();
    frame_ = definitions.Tables();
  }

  // `values` are in the order of their fields' numbers. `track` tells apart a thread's tracks.
  void Add(uint32_t tid, int track, const Definitions::Shape& shape, uint64_t time,
           std::initializer_list<uint64_t> values) {
    Track& open = tracks_[{tid, track}];
    if (open.message == nullptr) (open.message = frame_.add_tracks())->set_tid(tid);
    open.message->add_shape(shape.index);
    open.message->add_time_delta(time - std::exchange(open.time, time));
    uint32_t rest = shape.fields;
    for (const uint64_t value : values) {
      const auto field = static_cast<pb::Field>(std::countr_zero(rest));
      rest &= rest - 1;
      auto& [column, previous] = open.columns[field];
      if (column == nullptr) (column = open.message->add_columns())->set_field(field);
      if (field == pb::ID || field == pb::SEQ) {
        column->add_deltas(value - std::exchange(previous, value));
      } else {
        column->add_values(value);
      }
      if (shape.on_gpu && field == pb::DURATION) open.time += value;
    }
  }

  void EndFrame(uint64_t time) {
    if (sequence_ < 2 || sequence_ % 16 == 0) *frame_.mutable_process() = process_;
    frame_.set_alive_at(time);
    frame_.set_wall_offset(process_.wall_offset());
    *output_ << framer_.Wrap(frame_.SerializeAsString(), sequence_++);
    frame_.clear_process();
    frame_.clear_tracks();
    tracks_.clear();
  }

  // As a process that exited and was packed.
  void Finish(uint64_t time) {
    EndFrame(time);
    frame_.Clear();
    *frame_.mutable_process() = process_;
    *frame_.add_symbols() = definitions_.Symbols();
    frame_.mutable_end()->set_reason(pb::End::EXIT);
    frame_.mutable_end()->set_time(time);
    EndFrame(time);
    output_->Finish();
  }

 private:
  struct Track {
    pb::Track* message = nullptr;
    uint64_t time = 0;
    std::array<std::pair<pb::Column*, uint64_t>, pb::Field_ARRAYSIZE> columns{};
  };

  std::unique_ptr<Output> output_;
  const Definitions& definitions_;
  pb::Process process_;
  pb::Frame frame_;
  std::map<std::pair<uint32_t, int>, Track> tracks_;
  format::Framer framer_;
  uint32_t sequence_ = 0;
};

}  // namespace gpuprof::benchmarks
