// The interface of an input. All that lies above it knows events, and no file format.
#pragma once

#include <cstdint>
#include <deque>

#include "viewer-export/base/archive.h"
#include "viewer-export/base/notes.h"
#include "viewer-export/model/event.h"
#include "viewer-export/model/source_frame.h"
#include "viewer-export/model/stack_table.h"
#include "viewer-export/model/trace.h"

namespace gpuprof {

// Takes the events of one trace. Those of one thread come in order.
class EventSink {
 public:
  virtual ~EventSink() = default;

  virtual void OnEvent(const Event& event) = 0;
  // Events of any thread are missing at this point.
  virtual void OnLostEvents() = 0;
  // A source asks this of each kind and label that it has. It may still deliver those not needed.
  virtual bool Needs(format::Kind /*kind*/, const Label& /*label*/) { return true; }

  // What the events refer to. The source fills them, with each distinct value once.
  std::deque<Label> labels;
  StackTable stacks;
};

struct TraceLosses {
  uint64_t dropped = 0;  // Events that the process could not record.
  uint64_t damaged_bytes = 0;
};

// The events of one process. Every pass over it sees the same ones, and any thread may make one.
// `trace` is the Trace that holds the source.
class EventSource {
 public:
  virtual ~EventSource() = default;

  // Reads no further than the answers need.
  virtual Survey TakeSurvey(const Trace& trace, Survey::Questions questions) const = 0;
  // Damage is no error: the source delivers what it can, and notes what the trace lacks.
  virtual TraceLosses Read(const Trace& trace, EventSink& sink, Notes& notes) const = 0;
  // The names that the trace holds for its own addresses.
  virtual ResolvedAddresses ReadSymbols() const = 0;
  // Lesser names, for binaries that are gone. It may take a pass over the whole trace.
  virtual RecordedFunctions ReadFunctions() const { return {}; }
  // For another process of the team, which sees the same files.
  virtual void Serialise(Archive& archive) = 0;
};

}  // namespace gpuprof
