#pragma once

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "viewer-export/model/event_source.h"

namespace gpuprof {

// Adds a frame's stacks to `stacks`, and returns the id of each of its nodes, with none at index 0.
// Throws MalformedMessage.
std::vector<StackId> DecodeStacks(std::string_view frame_message, StackTable& stacks);

// Turns the frames of one trace into events.
class EventDecoder {
 public:
  EventDecoder(TraceClock clock, EventSink& sink, Groups groups = {})
      : clock_(std::move(clock)), sink_(sink), groups_(std::move(groups)) {}

  // Returns false if the message is malformed; its earlier events have been delivered by then.
  bool Decode(std::string_view frame_message);

 private:
  struct Shape {
    format::Kind kind;
    bool is_needed;
    uint16_t fields;
    const Label* label;
    const GroupRanks* peers;  // Null unless its peer is to be translated.
  };
  struct KnownLabel {
    const Label* label = nullptr;
    const GroupRanks* peers = nullptr;
  };

  KnownLabel Intern(std::string_view label_message);
  // Gives a transfer's label its communicator's id in the job.
  const GroupRanks* Translate(Label& label) const;
  void ReadShapes(std::string_view frame_message);
  void ReadTrack(std::string_view message);

  TraceClock clock_;
  EventSink& sink_;
  Groups groups_;
  std::unordered_map<std::string, KnownLabel> labels_by_message_;

  // Of the current frame.
  std::vector<Shape> shapes_;
  std::vector<StackId> stack_ids_;
};

}  // namespace gpuprof
