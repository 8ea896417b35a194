// Any trace may come to need the flight recorder, so that reads every record. Most of them cannot
// matter to it: a begin that soon ends, or an event that neither begins nor ends anything. This
// passes over those without decoding them. Any other record is passed on, after the begins that
// are open before it.
//
// For the writer thread alone. Throws std::bad_alloc.
#pragma once

#include <array>
#include <bit>
#include <vector>

#include "collector/format/frame_builder.h"

namespace gpuprof {

class PairFilter {
 public:
  // Takes the records from `from` to `until`, which a FrameBuilder has accepted. Returns those that
  // matter, in order, which is valid until the next call.
  std::span<const format::Cursor> Filter(format::ChannelView channel, format::Cursor from,
                                         uint64_t until);

  // How many records it has taken in all, without changes of owner.
  uint64_t Records() const { return records_; }

 private:
  struct Domain {
    uint32_t label = 0;
    uint64_t hash = 0;
  };

  uint64_t Word(uint64_t position) const {
    return channel_.ring[position & (channel_.ring.size() - 1)];
  }
  format::RecordHeader HeaderAt(uint64_t position) const {
    return std::bit_cast<format::RecordHeader>(Word(position));
  }
  uint64_t IdAt(uint64_t position) const;
  uint64_t DomainOfLabel(uint32_t label);
  bool CancelsBegin(uint64_t position);

  format::ChannelView channel_;
  std::vector<format::Cursor> passed_;
  std::vector<uint64_t> begins_;  // The positions of those that an end may yet cancel.
  std::array<Domain, 64> domains_;
  uint64_t records_ = 0;
};

}  // namespace gpuprof
