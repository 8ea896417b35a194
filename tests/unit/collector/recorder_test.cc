#include <thread>

#include "tests/unit/collector/recording_fixture.h"

namespace gpuprof {
namespace {

using Recording = RecordingTest;

TEST_F(Recording, WhatThreadsEmitIsWhatIsRead) {
  constexpr uint32_t kThreads = 6;  // More than get a large channel.
  std::map<uint32_t, std::vector<DecodedEvent>> emitted;
  for (uint32_t tid = 1; tid <= 2 * kThreads; ++tid) emitted[tid];
  {
    std::vector<std::jthread> threads;
    for (uint32_t tid = 1; tid <= kThreads; ++tid) {
      threads.emplace_back([&, tid] {
        Channel& channel = *recorder_->NewChannel(ChannelUse::kEvents);
        emitted.at(tid) = EmitRandomEvents(channel, tid, 20'000);
        emitted.at(tid + kThreads) = EmitRandomEvents(channel, tid + kThreads, 100);
      });
    }
  }
  Finish();
  const DecodedTrace trace(ReadFile(TracePath()));
  EXPECT_TRUE(trace.threads == emitted);
  EXPECT_GT(trace.frames.size(), 5);
  EXPECT_EQ(trace.frames.front().process().rank(), 3);
  EXPECT_EQ(trace.frames.back().end().reason(), pb::End::EXIT);
  EXPECT_TRUE(trace.frames.back().losses().empty());
  EXPECT_FALSE(std::filesystem::exists(TracePath() + ".spool"));
}

TEST_F(Recording, AKnownStackOutlastsTheGenerationThatItsEventEnds) {
  Channel& channel = *recorder_->NewChannel(ChannelUse::kEvents);
  channel.SetOwner(1);
  constexpr uint64_t kKey = 77;
  const std::vector<uint64_t> stack = {0x1001, 0x1002, 0x1003};
  size_t count = 0;
  const auto emit = [&](PendingEvent event) {
    const std::string name = std::to_string(count++) + std::string(16'000, '.');
    event.SetName(name);
    return channel.Emit(event, 1);
  };
  PendingEvent first(Kind::kCallBegin);
  first.SetStack(stack);
  const std::atomic<uint32_t> takes = 1;
  first.SetStackKey(kKey, takes, 1);
  emit(first);
  Suspend();

  // The writer reads all but the last of these, which is the first of a new generation.
  for (PendingEvent known(Kind::kCallBegin); channel.AttachKnownStack(known, kKey);) {
    recorder_->Resume();
    recorder_->Flush(60 * kSecond);
    Suspend();
    ASSERT_TRUE(emit(known));
  }
  const size_t with_stack = count;
  ASSERT_GT(with_stack, 100);
  while (emit(PendingEvent(Kind::kMark))) continue;
  recorder_->Resume();
  Finish();
  const auto events = DecodedTrace(ReadFile(TracePath())).threads.at(1);
  ASSERT_GT(events.size(), with_stack);
  for (size_t i = 0; i < with_stack; ++i) EXPECT_EQ(events[i].stack, stack) << i;
}

TEST_F(Recording, AStackThatASignalHandlerOverwroteIsNotRemembered) {
  Channel& channel = *recorder_->NewChannel(ChannelUse::kEvents);
  const std::vector<uint64_t> stack = {0x1001};
  const std::atomic<uint32_t> takes = 2;
  for (const uint32_t take : {1, 2}) {
    PendingEvent event(Kind::kCallBegin), next(Kind::kCallBegin);
    event.SetStack(stack);
    event.SetStackKey(77, takes, take);
    ASSERT_TRUE(channel.Emit(event, 1));
    EXPECT_EQ(channel.AttachKnownStack(next, 77), take == takes);
  }
}

TEST_F(Recording, ARangeBeginsAfterRoomWasMadeForIt) {
  Channel& channel = *recorder_->NewChannel(ChannelUse::kEvents);
  for (const uint32_t tid : {1, 2}) {
    channel.SetOwner(tid);  // The next event has to make room, and the one after it does not.
    for (const uint64_t time : {10, 20}) {
      ASSERT_TRUE(channel.Emit(PendingEvent(Kind::kRangePush), time, 0, /*begins_now=*/tid == 2));
    }
  }
  Finish();
  const DecodedTrace trace(ReadFile(TracePath()));
  EXPECT_EQ(trace.threads.at(1)[0].time, 10);
  EXPECT_GT(trace.threads.at(2)[0].time, 20);
  EXPECT_EQ(trace.threads.at(2)[1].time, 20);
}

TEST_F(Recording, AStalledWriterCostsOneWaitThenCountedDropsAndAGap) {
  Channel& channel = *recorder_->NewChannel(ChannelUse::kEvents);
  channel.SetOwner(1);
  Suspend();
  const DecodedEvent mark{.kind = pb::MARK, .name = "mark"};
  constexpr size_t kAttempts = 100'000;
  size_t kept = 0;
  for (size_t i = 0; i < kAttempts; ++i) kept += Emit(channel, mark) ? 1 : 0;
  ASSERT_LT(kept, kAttempts);
  recorder_->Resume();
  recorder_->Flush(60 * kSecond);
  EXPECT_TRUE(Emit(channel, mark));
  Finish();

  const DecodedTrace trace(ReadFile(TracePath()));
  const std::vector<DecodedEvent>& events = trace.threads.at(1);
  ASSERT_EQ(events.size(), kept + 2);
  EXPECT_EQ(events[kept].kind, pb::GAP);
  EXPECT_EQ(events[kept].fields.at(pb::COUNT), kAttempts - kept);
  EXPECT_EQ(trace.frames.back().losses(0).count(), kAttempts - kept);
}

TEST_F(Recording, WhatWasLoggedWhileDormantReachesTheTrace) {
  const auto emitted = EmitRandomEvents(*recorder_->NewMemoryChannel(ChannelUse::kSamples), 5, 50);
  StoreNotice({"once ", "only"});
  StoreNotice({"once only"});
  EXPECT_TRUE(std::filesystem::is_empty(folder_));
  recorder_->Activate();
  Finish();
  const DecodedTrace trace(ReadFile(TracePath()));
  EXPECT_TRUE(trace.threads.at(5) == emitted);
  ASSERT_EQ(trace.frames.back().notices_size(), 1);
  EXPECT_EQ(trace.frames.back().notices(0), "once only");
}

TEST_F(Recording, NeverOverwritesATrace) {
  std::ofstream(TracePath()) << "earlier";
  recorder_->Activate();
  Finish();
  EXPECT_EQ(ReadFile(TracePath()), "earlier");
  EXPECT_TRUE(DecodedTrace(ReadFile(folder_ + "/rank3-host-7-1.gprof")).frames.back().has_end());
}

}  // namespace
}  // namespace gpuprof
