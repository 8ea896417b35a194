// A real recorder on a temporary folder, and seeded events to feed it.
#pragma once

#include <random>

#include "collector/writer/recorder.h"
#include "tests/unit/collector/decoded_trace.h"

namespace gpuprof {

class RecordingTest : public testing::Test {
 protected:
  void SetUp() override {
    ResetProcessTables();
    folder_ = testing::TempDir() + "recording-XXXXXX";
    ASSERT_NE(mkdtemp(folder_.data()), nullptr);
    recorder_ = std::make_unique<Recorder>(
        WriterOptions{.folder = folder_, .spool_folders = {folder_}},
        ProcessInfo{.rank = 3, .host = "host", .pid = 7}, Recorder::Callbacks{});
  }
  void TearDown() override {
    Suspend();
    std::filesystem::remove_all(folder_);
  }

  void Suspend() { ASSERT_TRUE(recorder_->Suspend(kNever)); }
  void Finish() { recorder_->Finish({format::Ending::kExit, 1}, 60 * kSecond); }
  std::string TracePath() const { return folder_ + "/rank3-host-7.gprof"; }

  std::string folder_;
  std::unique_ptr<Recorder> recorder_;
};

// Names repeat often or seldom, and a few are long, so dictionaries both hit and turn over.
inline DecodedEvent RandomEvent(std::mt19937_64& random) {
  DecodedEvent event{.kind = static_cast<uint32_t>(1 + random() % 11), .time = random() >> 12};
  if (random() % 4 != 0) event.name = std::to_string(random() % (random() % 2 != 0 ? 10 : 100'000));
  if (random() % 50 == 0) event.name.append(random() % 16'000, static_cast<char>(random()));
  if (random() % 3 == 0) event.domain = "domain " + std::to_string(random() % 3);
  for (int field = pb::ID; field <= pb::COUNT; ++field) {
    if (random() % 5 == 0) event.fields[field] = random() >> random() % 64;
  }
  const size_t depth = random() % 100 == 0 ? format::kMaxStackDepth : random() % 8;
  for (size_t i = 0; i < depth; ++i) event.stack.push_back(0x1000 + random() % 4);
  return event;
}

inline bool Emit(Channel& channel, const DecodedEvent& source, uint8_t flags = 0) {
  PendingEvent event(static_cast<Kind>(source.kind));
  if (flags == format::RecordHeader::kDefinition) event.Define();
  if (flags == format::RecordHeader::kInContext) event.DefineInContext();
  event.SetName(source.name);
  if (!source.domain.empty()) event.attributes.AddShortText(LabelTag::kDomain, source.domain);
  for (const auto& [field, value] : source.fields) event.Set(static_cast<Field>(field), value);
  event.SetStack(source.stack);
  return channel.Emit(event, source.time);
}

inline std::vector<DecodedEvent> EmitRandomEvents(Channel& channel, uint32_t tid, size_t count) {
  std::mt19937_64 random(tid);
  channel.SetOwner(tid);
  std::vector<DecodedEvent> emitted;
  for (size_t i = 0; i < count; ++i) {
    EXPECT_TRUE(Emit(channel, emitted.emplace_back(RandomEvent(random))));
  }
  return emitted;
}

}  // namespace gpuprof
