#include "collector/format/spool_recovery.h"
#include "tests/unit/collector/recording_fixture.h"

namespace gpuprof {
namespace {

using Status = format::SpoolTail::Status;

class Spool : public RecordingTest {
 protected:
  // Copies the files as a kill would leave them, with 3000 events written and 100 not.
  void SetUp() override {
    RecordingTest::SetUp();
    channel_ = recorder_->NewChannel(ChannelUse::kEvents);
    emitted_[1] = EmitRandomEvents(*channel_, 1, 3000);
    recorder_->Flush(60 * kSecond);
    Suspend();
    emitted_[2] = EmitRandomEvents(*channel_, 2, 100);
    dead_trace_ = folder_ + "/dead.gprof";
    dead_spool_ = dead_trace_ + ".spool";
    std::filesystem::copy(TracePath(), dead_trace_);
    std::filesystem::copy(TracePath() + ".spool", dead_spool_);
    // On a network file system a recent write would count as a sign of life.
    last_write_time(std::filesystem::path(dead_trace_),
                    std::filesystem::file_time_type::clock::now() - std::chrono::minutes(1));
  }

  static DecodedTrace Join(const std::string& trace, const format::SpoolTail& tail) {
    return DecodedTrace(ReadFile(trace).substr(0, tail.trace_bytes) + tail.frames);
  }

  Channel* channel_ = nullptr;
  std::map<uint32_t, std::vector<DecodedEvent>> emitted_;
  std::string dead_trace_, dead_spool_;
};

TEST_F(Spool, CompletesTheTraceOfADeadProcess) {
  const auto tail = format::ReadSpoolTail(dead_spool_, dead_trace_, 0);
  ASSERT_EQ(tail.status, Status::kRecovered);
  EXPECT_FALSE(tail.live);
  const DecodedTrace trace = Join(dead_trace_, tail);
  EXPECT_TRUE(trace.threads == emitted_);
  EXPECT_TRUE(trace.frames.back().has_end());
}

TEST_F(Spool, AFrameWrittenButNotCommittedIsNotDoubled) {
  recorder_->Resume();
  recorder_->Flush(60 * kSecond);
  Suspend();
  ASSERT_GT(ReadFile(TracePath()).size(), ReadFile(dead_trace_).size());
  const auto tail = format::ReadSpoolTail(dead_spool_, TracePath(), 0);
  EXPECT_TRUE(Join(TracePath(), tail).threads == emitted_);
}

TEST_F(Spool, OneThatIsOlderThanItsTraceOrAnothersIsRefused) {
  EXPECT_EQ(format::ReadSpoolTail(dead_spool_, dead_trace_, 1).status, Status::kUnusable);
  recorder_->Resume();
  recorder_->Flush(60 * kSecond);
  Finish();
  EXPECT_EQ(format::ReadSpoolTail(dead_spool_, TracePath(), 0).status, Status::kUnusable);
}

TEST_F(Spool, FoldsOnlyWhenItsProcessIsDead) {
  EXPECT_TRUE(format::ReadSpoolTail(TracePath() + ".spool", TracePath(), 0).live);
  EXPECT_FALSE(format::FoldSpool(TracePath() + ".spool", TracePath(), 0));
  EXPECT_TRUE(format::FoldSpool(dead_spool_, dead_trace_, 0));
  EXPECT_TRUE(DecodedTrace(ReadFile(dead_trace_)).threads == emitted_);
  EXPECT_FALSE(std::filesystem::exists(dead_spool_));
}

TEST_F(Spool, RandomDamageIsSurvived) {
  const std::string original = ReadFile(dead_spool_);
  std::vector<uint64_t> words(original.size() / 8);
  std::memcpy(words.data(), original.data(), original.size());
  const size_t channel = format::kSpoolHeaderBytes / 8;
  const auto& header = *reinterpret_cast<const format::ChannelHeader*>(&words[channel]);
  const size_t unread = channel + sizeof header / 8 + header.head % header.ring_words - 500;
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): to be repeatable.
  int noticed = 0;
  for (int round = 0; round < 600; ++round) {
    const size_t targets[] = {random() % 300, channel + random() % 10, unread + random() % 500};
    uint64_t& word = words[targets[round % 3]];
    const uint64_t saved = std::exchange(word, random() >> random() % 64);
    const auto tail =
        format::RecoverSpool({reinterpret_cast<char*>(words.data()), original.size()}, 0, false);
    noticed += tail.status != Status::kRecovered || tail.damaged_bytes > 0 ? 1 : 0;
    EXPECT_LT(tail.frames.size(), original.size());
    word = saved;
  }
  EXPECT_GT(noticed, 50);
}

}  // namespace
}  // namespace gpuprof
