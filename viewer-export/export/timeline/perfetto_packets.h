#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <string>
#include <unordered_map>

#include "viewer-export/base/output.h"
#include "viewer-export/export/timeline/labels.h"
#include "viewer-export/export/timeline/perfetto_schema.h"

namespace gpuprof {

// Writes one sequence of Perfetto's packets. As an encoder it gives fields of a TrackEvent, in
// which all text is interned: it goes out once, with the next event.
class PerfettoPackets : public SliceEncoder {
 public:
  struct TrackInfo {
    std::string_view name;
    uint64_t parent = 0;
    uint64_t rank = 0;  // Among its siblings.
    bool is_group = false;
    std::optional<int32_t> counter_unit;
  };

  explicit PerfettoPackets(Output& output) : output_(output) { ForgetText(); }

  // Returns the track's id.
  uint64_t AddTrack(const TrackInfo& track);
  // `fields` are further fields of the TrackEvent.
  void AddEvent(perfetto::EventType type, uint64_t track, uint64_t time, std::string_view fields);

  size_t InternedBytes() const { return interned_bytes_; }
  // Fields that were encoded before must not be used again.
  void ForgetText();

  void Heading(std::string_view category, std::string_view name, std::optional<uint32_t> color,
               std::string& out) override;
  void Text(std::string_view key, std::string_view text, std::string& out) override;
  void List(std::string_view key, std::string_view json, std::string& out) override;
  void Number(std::string_view key, format::PayloadType type, uint64_t bits,
              std::string& out) override;
  void Flag(std::string_view key, std::string& out) override;

 private:
  uint64_t Intern(perfetto::Interned table, std::string_view text);
  void AddAnnotation(std::string_view key, std::string& out, const auto& add_value);
  void WritePacket();

  Output& output_;
  uint64_t track_count_ = 0;
  std::deque<std::string> texts_;
  std::map<perfetto::Interned, std::unordered_map<std::string_view, uint64_t>> ids_;
  size_t interned_bytes_ = 0;
  std::string unsent_texts_;              // An InternedData.
  std::string message_, packet_, frame_;  // Kept for their capacity.
};

}  // namespace gpuprof
