// A reader written from trace.proto's comments, on libprotobuf. It shares no code with gpuprof's.
#pragma once

#include <gtest/gtest.h>
#include <zstd.h>

#include <cstring>
#include <filesystem>
#include <fstream>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "collector/format/trace.pb.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

namespace gpuprof {

struct DecodedEvent {
  uint32_t kind = 0;
  uint64_t time = 0;
  std::string name, domain;
  std::map<int, uint64_t> fields;
  std::vector<uint64_t> stack;  // Innermost first.
  bool operator==(const DecodedEvent&) const = default;
};

struct DecodedTrace {
  std::vector<pb::Frame> frames;
  std::map<uint32_t, std::vector<DecodedEvent>> threads;

  explicit DecodedTrace(std::string_view bytes) {
    EXPECT_EQ(bytes.substr(0, 12), std::string_view("\x89GPROF\r\n\2\0\0\0", 12));
    uint32_t sequence = 0, part = 0;
    for (size_t offset = 12; offset < bytes.size();) {
      uint32_t header[5];
      std::memcpy(header, &bytes[offset], sizeof header);
      const std::string_view payload = bytes.substr(offset + sizeof header, header[1]);
      EXPECT_EQ(header[3], XXH32(payload.data(), payload.size(), 0));
      EXPECT_EQ(header[4], XXH32(header, 16, 0));
      std::string message(ZSTD_getFrameContentSize(payload.data(), payload.size()), 0);
      EXPECT_LE(message.size(), 4 << 20);
      ZSTD_decompress(message.data(), message.size(), payload.data(), payload.size());
      EXPECT_TRUE(frames.emplace_back().ParseFromString(message));
      const pb::Frame& frame = frames.back();
      if (frame.kept_from() != 0 && part == 0) sequence = header[2];
      EXPECT_EQ(std::pair(header[2], frame.kept_part()), std::pair(sequence, part));
      part = frame.more_is_kept() ? part + 1 : 0;
      sequence += frame.more_is_kept() ? 0 : 1;
      for (const pb::Track& track : frame.tracks()) AddTrack(frame, track);
      offset += sizeof header + header[1];
    }
  }

  void AddTrack(const pb::Frame& frame, const pb::Track& track) {
    std::map<int, int> used;
    std::map<int, uint64_t> previous;
    uint64_t time = 0;
    for (int i = 0; i < track.shape_size(); ++i) {
      const int shape = static_cast<int>(track.shape(i)) - 1;
      DecodedEvent event{.kind = frame.shapes().kind(shape), .time = time += track.time_delta(i)};
      if (const int label = frame.shapes().label(shape)) {
        event.name = frame.labels(label - 1).name();
        event.domain = frame.labels(label - 1).domain();
      }
      for (const pb::Column& column : track.columns()) {
        const int field = column.field();
        if ((frame.shapes().fields(shape) >> field & 1) == 0) continue;
        event.fields[field] = column.deltas().empty()
                                  ? column.values(used[field]++)
                                  : previous[field] += column.deltas(used[field]++);
      }
      const bool is_on_gpu =
          (event.kind >= pb::KERNEL && event.kind <= pb::MEMSET) || event.kind == pb::GRAPH_RUN;
      if (is_on_gpu && event.fields.contains(pb::DURATION)) time += event.fields[pb::DURATION];
      for (int node = event.fields[pb::STACK]; node != 0;) {
        event.stack.push_back(frame.stacks().address(node - 1));
        node -= frame.stacks().parent_distance(node - 1);
      }
      event.fields.erase(pb::STACK);
      threads[track.tid()].push_back(event);
    }
  }
};

inline std::string ReadFile(const std::filesystem::path& path) {
  return (std::ostringstream() << std::ifstream(path, std::ios::binary).rdbuf()).str();
}

}  // namespace gpuprof
