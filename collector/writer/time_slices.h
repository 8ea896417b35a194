// The writer reads one channel after another. If a flight recorder cut the trace between two of
// them, it would keep the past of one thread and lose the present of another. So where the rings
// hold a good part of GPROF_MAX_SIZE, they are read in *slices*, each up to one moment in all
// channels. For the writer thread alone.
#pragma once

#include <optional>
#include <span>

#include "collector/channel/channel.h"
#include "collector/format/frame_builder.h"

namespace gpuprof {

// How far the writer has read a channel.
struct Reading {
  Channel* channel;
  format::Cursor cursor;
  uint64_t head;
  uint64_t slice_end;

  format::ChannelView View() const {
    format::ChannelHeader& header = channel->Header();
    return {{header.Ring(), header.ring_words}, {header.Dictionary(), header.dictionary_words}};
  }
};

// Sets each slice_end, so that the slice has about `bytes` at most. Returns the time of its latest
// record, or nothing if it reaches every head.
std::optional<uint64_t> ChooseSlice(std::span<Reading> readings, uint64_t bytes,
                                    const format::ClockMap& clock);

}  // namespace gpuprof
