#include <gmock/gmock.h>
#include <xxhash.h>

#include <nlohmann/json.hpp>
#include <random>

#include "collector/format/framing.h"
#include "tests/unit/viewer/input/frame_messages.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/base/error.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size);

namespace gpuprof::test {
namespace {

using format::FrameHeader;
using testing::ContainsRegex;
using testing::HasSubstr;
using testing::ThrowsMessage;

// The file's header, then frames that hold the ranges a, b, c and d.
std::vector<std::string> FourFrames() {
  TraceBuilder t;
  t.Push(0, "a").Pop(4).NextFrame().Push(10, "b").Pop(13).NextFrame();
  t.Push(20, "c").Pop(22).NextFrame().Push(30, "d").Pop(31);
  return t.Pieces(40);
}

Result Names(const std::string& bytes) { return Read(bytes, "nvtx", "name"); }

std::string HeaderClaiming(uint32_t size) {
  FrameHeader header{.size = size};
  format::kFrameMagic.copy(header.magic, sizeof header.magic);
  header.header_checksum = XXH32(&header, offsetof(FrameHeader, header_checksum), 0);
  return {reinterpret_cast<const char*>(&header), sizeof header};
}

TEST(Damage, ACutAtAnyByteKeepsEveryWholeFrame) {
  const std::vector<std::string> pieces = FourFrames();
  const std::string whole = Join(pieces);
  size_t size = 0;
  for (; size < pieces[0].size() + pieces[1].size(); ++size) {
    EXPECT_THAT([&] { Names(whole.substr(0, size)); },
                ThrowsMessage<Error>(HasSubstr("no readable frame")));
  }
  for (size_t frames = 1; frames < 4; ++frames) {
    for (size_t extra = 0; extra < pieces[frames + 1].size(); ++extra, ++size) {
      const Result result = Names(whole.substr(0, size));
      ASSERT_EQ(result.rows, std::string("a\nb\nc\n").substr(0, 2 * frames));
      ASSERT_THAT(result.notes, HasSubstr(extra == 0 ? "last 250 ms"
                                                     : "last " + std::to_string(extra) + " bytes"));
    }
  }
  EXPECT_EQ(Names(whole).notes, "");
}

TEST(Damage, AFlippedByteCostsOnlyItsFrame) {
  const std::vector<std::string> intact = FourFrames();
  for (size_t frame = 0; frame < 4; ++frame) {
    for (size_t at = 0; at < intact[frame + 1].size(); ++at) {
      std::vector<std::string> pieces = intact;
      pieces[frame + 1][at] ^= 0x10;
      const Result result = Names(Join(pieces));
      ASSERT_EQ(result.rows, std::string("a\nb\nc\nd\n").erase(2 * frame, 2));
      ASSERT_THAT(result.notes,
                  HasSubstr(std::to_string(pieces[frame + 1].size()) + " bytes are unreadable"));
    }
  }
}

TEST(Damage, FramesAreFoundAfterBytesWereAddedRemovedOrRepeated) {
  const std::vector<std::string> p = FourFrames();
  // The reader searches 64 KiB at a time.
  for (size_t junk = 65'530; junk < 65'545; ++junk) {
    const std::string filler(junk, '\xF7');
    EXPECT_EQ(Names(Join({p[0], p[1], filler, p[2], p[3], p[4], filler})).rows, "a\nb\nc\nd\n");
  }
  EXPECT_EQ(Names(Join({p[0], p[1], p[2].substr(0, 30), p[3], p[4]})).rows, "a\nc\nd\n");
  EXPECT_EQ(Read(Join({p[0], p[1], p[2], p[2], p[3], p[4]}), "nvtx", "count").rows, "1\n1\n1\n1\n");
  EXPECT_EQ(Names(Join({"overwritten!", p[1], p[2], p[3], p[4]})).rows, "a\nb\nc\nd\n");
  EXPECT_THAT(Names(Join({p[0], p[1], p[4]})).notes, HasSubstr("2 of 4 frames are missing"));
  EXPECT_THAT(Names(Join({p[0], p[3]})).notes, HasSubstr("from the file's name"));
}

TEST(Damage, NoRangeIsPairedAcrossAMissingFrame) {
  TraceBuilder t;
  t.Push(0, "first").NextFrame().Pop(10).Push(20, "second").NextFrame().Pop(30);
  const std::vector<std::string> p = t.Pieces(40);
  const Result result = Names(Join({p[0], p[1], p[3]}));
  EXPECT_EQ(result.rows, "");
  EXPECT_THAT(result.notes, ContainsRegex("no begin .*: 1\n.*may hold their ends: 1\n"));
}

TEST(Damage, ForeignAndNewerFilesAreNamedAsSuch) {
  EXPECT_THAT([] { Names("{\"traceEvents\": []}"); },
              ThrowsMessage<Error>(HasSubstr("not a gpuprof trace")));
  std::string newer = Join(FourFrames());
  newer[offsetof(format::FileHeader, version)] = 9;
  EXPECT_THAT([&] { Names(newer); }, ThrowsMessage<Error>(HasSubstr("format version 9")));
}

TEST(Limits, OversizedFramesAreSkipped) {
  const std::vector<std::string> p = FourFrames();
  pb::Frame bomb;
  bomb.add_notices(std::string(format::kMaxFrameBytes, 'x'));
  std::string claims;
  for (int i = 0; i < 300'000; ++i) claims += HeaderClaiming(format::kMaxFrameBytes);
  for (const std::string& bad : {HeaderClaiming(3'000'000'000), claims,
                                 std::string(format::Framer().Wrap(bomb.SerializeAsString(), 1))}) {
    const Result result = Names(Join({p[0], p[1], bad, p[3], p[4]}));
    EXPECT_EQ(result.rows, "a\nc\nd\n");
    EXPECT_THAT(result.notes, HasSubstr("1 of 4 frames are missing"));
  }
}

TEST(Limits, LongNamesAndDeepStacksAreTruncated) {
  TraceBuilder t;
  std::vector<std::string> pieces =
      t.Push(0, "n").Pop(1).Sample(5, 5, Functions(600, {"f"})).Pieces(9);
  pb::Frame frame = MessageOf(pieces[1]);
  frame.mutable_labels(0)->set_name(std::string(100'000, 'n'));
  pieces[1] = format::Framer().Wrap(frame.SerializeAsString(), 0);
  const Result result = Names(Join(pieces));
  EXPECT_EQ(result.rows.size(), format::kMaxNameBytes + 1);
  EXPECT_THAT(result.notes, HasSubstr("deeper than 512: 88\n"));
  EXPECT_EQ(std::ranges::count(Convert({t.Bytes()})["stacks.txt"], 'f'), 512);
}

TEST(Compatibility, UnknownKindsAndFieldsAreSkipped) {
  TraceBuilder t;
  t.Add(Kind::kRangePush, 0, Named("a"), {{Field(15), 1}});
  t.Add(Kind(200), 1, Named("not a pop"), {{Field::kId, 3}}).Add(Kind::kMark, 2, Named("nor this"));
  std::vector<std::string> pieces = t.Pop(5).Start(6, "b", 4).End(7, 4).Pieces(9);
  pb::Frame frame = MessageOf(pieces[1]);
  frame.mutable_shapes()->set_kind(2, 256 + pb::RANGE_POP);
  ASSERT_TRUE(frame.MergeFromString("\xA0\x06\x01"));  // Field 100.
  pieces[1] = format::Framer().Wrap(frame.SerializeAsString(), 0);
  const Result result = Read(Join(pieces), "nvtx", "name total");
  EXPECT_EQ(result.rows, "a | 5\nb | 1\n");
  EXPECT_EQ(result.notes, "");
}

// Damage that the checksums do not catch, as from a faulty or hostile writer.
TEST(Damage, MutatedMessagesStillExportAsValidJson) {
  TraceBuilder t;
  t.Push(1, "a", "d").Start(2, "s", 1).Launch(3, 4, 1, {{"main"}, {"f"}}, "_Z1kv").Pop(5, "d");
  t.End(6, 1).Kernel(UINT64_MAX / 2, UINT64_MAX, "_Z1kv", 1).Sample(9, 5, {{"main"}}, 2);
  t.Copy(1, 9, 8, Direction::kPeerToPeer, Memory::kArray, Memory::kManaged);
  std::vector<std::string> pieces = t.Pieces(10);
  pb::Frame events = MessageOf(pieces[1]);
  events.clear_process();  // The last frame has it too.
  const std::string message = events.SerializeAsString();
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): must be repeatable.
  format::Framer framer;
  for (int i = 0; i < 1500; ++i) {
    std::string mutated = message;
    for (unsigned n = 1 + random() % 3; n > 0; --n)
      mutated[random() % mutated.size()] = random() >> (24 + i % 6);
    pieces[1] = framer.Wrap(mutated, 0);
    ASSERT_TRUE(nlohmann::json::accept(Convert({Join(pieces)})["trace.json"])) << "mutation " << i;
    ASSERT_EQ(
        LLVMFuzzerTestOneInput(reinterpret_cast<const uint8_t*>(mutated.data()), mutated.size()),
        0);
  }
}

}  // namespace
}  // namespace gpuprof::test
