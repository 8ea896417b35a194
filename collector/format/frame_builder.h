// Turns ring records into a Frame message. The writer uses it on its own rings and recovery on a
// spool's, so it trusts nothing that it reads. One thread at a time; throws std::bad_alloc.
#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "collector/format/index_map.h"
#include "collector/format/packed_column.h"
#include "collector/format/spool_layout.h"

namespace gpuprof::format {

struct ChannelView {
  std::span<const uint64_t> ring;  // Its size is a power of two.
  std::span<const uint64_t> dictionary;
};

struct Entry {
  std::string_view bytes;
  uint32_t name_size;
};

// An entry of a dictionary or of the module table. Empty for a bad reference.
std::optional<Entry> EntryAt(std::span<const uint64_t> table, uint64_t reference);

// Everything in a frame besides its events.
struct FrameFacts {
  std::string_view process;  // The Process message, or empty to omit it and the notices.
  uint64_t alive_at = 0;
  int64_t wall_offset = 0;
  std::optional<Ending> ending;
  uint64_t kept_from = 0;
  uint64_t discarded = 0;
  uint32_t kept_part = 0;
  bool more_is_kept = false;
  std::string_view functions;  // Frame.functions, encoded with their tags.
};

class FrameBuilder {
 public:
  explicit FrameBuilder(const ProcessTables& tables) : tables_(tables) {}

  // Adds the records from `cursor` to `head`, and advances the cursor. Stops early when the frame
  // is Full. Returns false, with the cursor at it, on a record that makes no sense.
  bool Add(ChannelView channel, Cursor& cursor, uint64_t head, const ClockMap& clock);

  bool Full() const { return size_bound_ >= kTargetBytes; }
  bool Empty() const { return size_bound_ == 0; }

  // The frames of native code in its stacks. Some may repeat.
  std::span<const StackFrame> NativeFrames() const { return native_frames_; }

  // The message, valid until the next call. The builder is then empty.
  std::string_view Finish(const FrameFacts& facts);

 private:
  static constexpr size_t kTargetBytes = 2 << 20;
  // Only damaged tables, whose entries overlap, can come to this much.
  static constexpr size_t kDamagedBytes = 3 << 20;

  // Adds records up to a change of owner, and then returns true. Advances `position`.
  bool AddTrack(ChannelView channel, uint64_t& position, uint64_t head, const ClockMap& clock);
  // Adds records for as long as their shapes and stacks are known, and their times are in the
  // segment. The columns must have room. Returns how many words it took.
  uint64_t AddKnown(std::span<const uint64_t> ring, uint64_t start, uint64_t most_words,
                    ClockSegment segment);

  // An entry of channel_shapes_, where it is quicker to find. An empty one fits in no ring.
  struct RecentShape {
    uint64_t header = 0;
    uint32_t index = 0, words = UINT32_MAX;
  };

  // Each returns an index in this frame, or 0 for a bad reference.
  uint32_t NewShape(RecordHeader record, ChannelView channel);
  uint32_t LabelOf(uint32_t reference, ChannelView channel);
  uint32_t NewStack(uint64_t reference, ChannelView channel);
  uint32_t ModuleOf(uint32_t reference);
  uint32_t FunctionOf(uint32_t reference, ChannelView channel);

  void EndTrack(uint64_t tid);
  void AddFacts(const FrameFacts& facts);

  const ProcessTables& tables_;
  size_t size_bound_ = 0;
  std::string message_, finished_;

  // Dictionary references mean something only within their channel.
  IndexMap channel_shapes_, channel_labels_, channel_stacks_, channel_functions_;
  std::array<RecentShape, 256> recent_shapes_;
  IndexMap nodes_, modules_;
  std::vector<StackFrame> native_frames_;
  uint32_t shape_count_ = 0, label_count_ = 0, node_count_ = 0, module_count_ = 0;
  PackedColumn shape_kinds_, shape_labels_, shape_fields_;
  PackedColumn node_distances_, node_modules_, node_addresses_;

  PackedColumn track_shapes_, track_times_;
  std::array<PackedColumn, kMaxFields> track_fields_;
  std::array<uint64_t, kMaxFields> previous_fields_{};
  uint64_t previous_time_ = 0;
};

}  // namespace gpuprof::format
