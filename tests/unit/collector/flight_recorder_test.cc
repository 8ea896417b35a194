#include "collector/flight_recorder/flight_recorder.h"

#include <malloc.h>

#include <set>

#include "tests/unit/collector/recording_fixture.h"

namespace gpuprof {
namespace {

constexpr int kNeeds = pb::DefinitionField::NEEDS, kScope = pb::DefinitionField::SCOPE,
              kKey = pb::DefinitionField::KEY;
constexpr uint64_t kLater = 100 * kSecond;

std::vector<std::string> Outline(const std::vector<DecodedEvent>& events) {
  std::vector<std::string> lines;
  lines.reserve(events.size());
  for (const DecodedEvent& event : events) {
    lines.push_back(pb::Kind_Name(static_cast<pb::Kind>(event.kind)) + " " + event.name);
  }
  return lines;
}

// Plays the writer's part for one channel. Ticks are nanoseconds.
class FlightRecording : public RecordingTest {
 protected:
  void SetUp() override {
    RecordingTest::SetUp();
    constexpr ChannelSize kSize{1 << 17, 1 << 19};
    channel_ = Channel::Create(MapMemory(kSize.Bytes()), kSize, ChannelUse::kEvents, link_);
    channel_->SetOwner(tid_);
    ASSERT_EQ(trace_.CreateAt(TracePath()), 0);
    flight_ = std::make_unique<FlightRecorder>(
        FlightRecorder::Limits{.keep_ns = 1}, trace_,
        format::EncodeFileHeader().append(format::Framer().Wrap("", 0)));
  }

  // Events get rising times, unless they have one.
  void Add(DecodedEvent event, uint8_t flags = 0) {
    if (event.time == 0) event.time = ++time_;
    ASSERT_TRUE(Emit(*channel_, event, flags));
  }
  void Define(DecodedEvent event) { Add(std::move(event), format::RecordHeader::kDefinition); }
  void AddNode(const std::string& name) {
    Add({.kind = pb::NODE_CREATED, .name = name}, format::RecordHeader::kInContext);
  }

  void Drain() {
    format::ChannelHeader& header = channel_->Header();
    flight_->Follow(
        {{header.Ring(), header.ring_words}, {header.Dictionary(), header.dictionary_words}},
        {read_, tid_}, header.head, {});
    channel_->Release(read_ = header.head);
  }

  // The trace once all that has been added is discarded.
  DecodedTrace Discard(uint64_t now = kLater) {
    Drain();
    flight_->RemoveSuccessors();
    for (const uint64_t size = (trace_.Append("changed"), trace_.Size()); trace_.Size() == size;) {
      const uint64_t before = KernelClockNs(CLOCK_THREAD_CPUTIME_ID);
      flight_->Advance(++frames_, {.alive_at = now}, nullptr);
      longest_advance_ =
          std::max(longest_advance_, KernelClockNs(CLOCK_THREAD_CPUTIME_ID) - before);
      Pause(kMillisecond);
    }
    return DecodedTrace(ReadFile(TracePath()));
  }

  const uint32_t tid_ = ThreadId();
  WriterLink link_;
  Channel* channel_ = nullptr;
  TraceOutput trace_;
  std::unique_ptr<FlightRecorder> flight_;
  uint64_t time_ = 0, read_ = 0, longest_advance_ = 0;
  uint32_t frames_ = 1;
};

TEST_F(FlightRecording, TheLatestDefinitionOfAKindScopeAndKeyIsKeptWhole) {
  const DecodedEvent whole{.kind = pb::NODE_CLONED,
                           .time = 50,
                           .name = "latest",
                           .domain = "domain",
                           .fields = {{1, 7}, {8, UINT64_MAX}, {kScope, 1}, {kKey, 5}},
                           .stack = {0x1001, 0x1002}};
  Define({.kind = pb::NODE_CLONED, .name = "replaced", .fields = {{kScope, 1}, {kKey, 5}}});
  Drain();
  Define(whole);
  Define({.kind = pb::NODE_CLONED, .name = "read late", .fields = {{kScope, 1}, {kKey, 5}}});
  Define({.kind = pb::NODE_CLONED, .name = "other scope", .fields = {{kScope, 2}, {kKey, 5}}});
  Define({.kind = pb::STREAM, .name = "other kind", .fields = {{kScope, 1}, {kKey, 5}}});
  for (int i = 0; i < 2; ++i) Define({.kind = pb::NODE_TRANSFER, .name = "no key"});
  Add({.kind = pb::STREAM, .name = "no definition", .fields = {{kKey, 6}}});

  const std::vector<DecodedEvent> kept = Discard().threads.at(tid_);
  EXPECT_EQ(Outline(kept), (std::vector<std::string>{
                               "NODE_CLONED latest", "NODE_CLONED other scope", "STREAM other kind",
                               "NODE_TRANSFER no key", "NODE_TRANSFER no key"}));
  EXPECT_TRUE(kept.at(0) == whole);
}

TEST_F(FlightRecording, ADefinitionIsWrittenInsideWhatWasOpenAroundIt) {
  const std::vector<uint64_t> shared = {0x1001, 0x1002};
  Add({.kind = pb::RANGE_PUSH, .name = "held", .fields = {{pb::COUNT, 1}}});
  Add({.kind = pb::RANGE_PUSH, .name = "other", .domain = "other"});
  Add({.kind = pb::RANGE_START, .name = "started", .fields = {{pb::ID, 1}}});
  Add({.kind = pb::RANGE_START, .name = "elsewhere", .fields = {{pb::ID, 2}, {pb::PEER, 1}}});
  Add({.kind = pb::RANGE_END, .fields = {{pb::ID, 2}}});
  Add({.kind = pb::OPERATOR_BEGIN, .name = "sibling", .fields = {{pb::ID, 1}}, .stack = shared});
  Add({.kind = pb::OPERATOR_BEGIN, .name = "asynchronous", .fields = {{pb::ID, 2}}});
  Add({.kind = pb::OPERATOR_END, .fields = {{pb::ID, 1}}});
  Drain();
  Add({.kind = pb::OPERATOR_BEGIN, .name = "operator", .fields = {{pb::ID, 3}}});
  AddNode("first");
  Add({.kind = pb::OPERATOR_END, .fields = {{pb::ID, 3}}});
  Add({.kind = pb::OPERATOR_END, .fields = {{pb::ID, 2}}});
  Add({.kind = pb::RANGE_END, .fields = {{pb::ID, 1}}});
  Add({.kind = pb::RANGE_POP});
  AddNode("second");

  // The last node is later than the time that is discarded, and one range is still open.
  const std::vector<DecodedEvent> kept = Discard(time_).threads.at(tid_);
  ASSERT_EQ(
      Outline(kept),
      (std::vector<std::string>{
          "RANGE_PUSH held", "RANGE_PUSH other", "RANGE_START started", "OPERATOR_BEGIN operator",
          "NODE_CREATED first", "OPERATOR_END ", "RANGE_END ", "RANGE_POP other", "RANGE_POP held",
          "RANGE_PUSH other", "NODE_CREATED second", "RANGE_POP other", "RANGE_PUSH other"}));
  EXPECT_TRUE(kept[0].fields.empty());
  EXPECT_EQ(kept[2].fields, kept[6].fields);
  EXPECT_EQ(kept[3].fields, kept[5].fields);
  EXPECT_EQ(kept[3].stack, shared);
  EXPECT_EQ(kept[7].domain, "other");
  EXPECT_EQ(kept.back().time, 2);
  for (const DecodedEvent& event : kept) EXPECT_LE(event.time, 2);
}

TEST_F(FlightRecording, WhatIsOpenOutlastsManyOtherNames) {
  Add({.kind = pb::RANGE_PUSH, .name = "outer", .stack = {0x1001}});
  AddNode("node");
  for (int i = 0; i < 1000; ++i) {
    const std::string name = std::to_string(i) + std::string(8000, '.');
    Add({.kind = pb::RANGE_PUSH, .name = name});
    Define({.kind = pb::PROCESS_NAME, .name = name, .fields = {{kKey, 0}}});
    Drain();
    Add({.kind = pb::RANGE_POP});
  }
  Define({.kind = pb::PROCESS_NAME, .name = "last", .fields = {{kKey, 0}}});
  const std::vector<DecodedEvent> kept = Discard().threads.at(tid_);
  ASSERT_EQ(Outline(kept),
            (std::vector<std::string>{"RANGE_PUSH outer", "NODE_CREATED node", "PROCESS_NAME last",
                                      "RANGE_POP outer", "RANGE_PUSH outer"}));
  EXPECT_EQ(kept.front().stack, std::vector<uint64_t>{0x1001});
  EXPECT_EQ(kept.back().stack, kept.front().stack);
}

// 100 graphs of 2,000 nodes, each made in an operator, from one of 3,000 stacks of 60 Python
// frames.
TEST_F(FlightRecording, TheGraphsOfAServingStackTakeSeveralFramesAndLittleMemory) {
  constexpr uint64_t kGraphs = 100, kNodesEach = 2000, kNodes = kGraphs * kNodesEach;
  constexpr uint64_t kStacks = 3000, kDepth = 60, kFunctions = 200;
  std::vector<std::string> names(kFunctions);
  for (uint64_t i = 0; i < kFunctions; ++i) names[i] = "forward_" + std::to_string(i);
  const auto line_of = [](uint64_t node, uint64_t depth) {
    return 1 + (node % kStacks >> depth / 2);
  };
  const auto allocated = [] { return mallinfo2().uordblks + mallinfo2().hblkhd; };
  const size_t allocated_before = allocated();
  time_ = 1000 * kLater;
  for (uint64_t node = 0; node < kNodes; ++node) {
    const uint64_t graph = 1 + node / kNodesEach, id = graph << 32 | node % kNodesEach;
    if (node % kNodesEach == 0) Add({.kind = pb::RANGE_PUSH, .name = std::to_string(graph)});
    Add({.kind = pb::OPERATOR_BEGIN, .name = names[node % 20], .fields = {{pb::ID, 1 + node}}});
    format::StackFrame frames[kDepth];
    ScriptFunction functions[kDepth];
    for (uint64_t depth = 0; depth < kDepth; ++depth) {
      frames[depth] = format::ScriptFrame(0, line_of(node, depth));
      functions[depth] = {names[(depth + line_of(node, depth)) % kFunctions], "model.py",
                          &frames[depth]};
    }
    PendingEvent event(Kind::kNodeCreated);
    event.DefineInContext();
    event.SetName("cudaLaunchKernel");
    event.SetStack(frames);
    event.SetScriptFunctions(functions);
    event.Set(format::NodeField::kCall, 10 * node);
    event.Set(DefinitionField::kScope, graph);
    event.Set(DefinitionField::kKey, id);
    ASSERT_TRUE(channel_->Emit(event, ++time_));
    Add({.kind = pb::OPERATOR_END, .fields = {{pb::ID, 1 + node}}});
    Define({.kind = pb::NODE_CLONED,
            .fields = {{1, 10 * node},
                       {8, id},
                       {kNeeds, graph},
                       {kScope, graph + kGraphs},
                       {kKey, id + (kGraphs << 32)}}});
    if (node % kNodesEach == kNodesEach - 1) {
      Add({.kind = pb::RANGE_POP});
      Add({.kind = pb::UNDEFINE, .fields = {{kScope, graph}}});
      Drain();
    }
  }
  const size_t bytes = allocated() - allocated_before;
  EXPECT_LT(bytes, 80 * 2 * kNodes);

  const DecodedTrace trace = Discard(time_ + kLater);
  std::cout << bytes << " bytes of memory; a successor has " << trace.frames.size() - 1
            << " kept frames, " << trace_.Size() << " bytes, and took "
            << longest_advance_ / kMillisecond << " ms of CPU time\n";
  EXPECT_GT(trace.frames.size(), 3);
  EXPECT_FALSE(trace.frames.back().more_is_kept());
  uint64_t node = 0, clones = 0;
  std::vector<std::string> open;
  for (const DecodedEvent& event : trace.threads.at(tid_)) {
    if (event.kind == pb::RANGE_PUSH || event.kind == pb::OPERATOR_BEGIN)
      open.push_back(event.name);
    if (event.kind == pb::RANGE_POP || event.kind == pb::OPERATOR_END) open.pop_back();
    clones += event.kind == pb::NODE_CLONED ? 1 : 0;
    if (event.kind != pb::NODE_CREATED) continue;
    ASSERT_EQ(open, (std::vector{std::to_string(1 + node / kNodesEach), names[node % 20]}));
    ASSERT_EQ(event.fields.at(pb::NodeField::CALL), 10 * node);
    ASSERT_EQ(event.stack.size(), kDepth);
    ASSERT_EQ(event.stack[0], line_of(node++, 0));
  }
  EXPECT_EQ(std::tuple(node, clones, open.size()), std::tuple(kNodes, kNodes, 0U));
}

// Scopes by themselves, with each successor begun by hand.
class Scopes : public testing::Test {
 protected:
  void Take(Kind kind, uint64_t scope, uint64_t needs = 0) {
    KeptRecord record{.header = {.kind = kind}, .time = now_};
    record.Set(static_cast<Field>(kScope), scope);
    if (needs != 0) record.Set(static_cast<Field>(kNeeds), needs);
    definitions_.Take(record, {});
  }
  void Define(uint64_t scope, uint64_t needs = 0) { Take(Kind::kNodeCloned, scope, needs); }
  void End(uint64_t scope) { Take(Kind::kUndefine, scope); }

  std::set<uint64_t> InSuccessorAfter(uint64_t ns) {
    now_ += ns;
    std::string file = format::EncodeFileHeader();
    KeptFrames frames({.alive_at = now_}, 0, [&](std::string_view frame) { file += frame; });
    is_complete_ = definitions_.AddTo(frames, now_, now_);
    frames.Finish();
    DecodedTrace trace(file);
    std::set<uint64_t> scopes;
    for (const DecodedEvent& event : trace.threads[0]) scopes.insert(event.fields.at(kScope));
    return scopes;
  }

  static constexpr size_t kMostBytes = 1 << 20;
  Definitions definitions_{kMostBytes};
  uint64_t now_ = 1;
  bool is_complete_ = false;
};
using Set = std::set<uint64_t>;

TEST_F(Scopes, OneThatEndedIsInTwoMoreSuccessorsEvenIfItsEndWasReadFirst) {
  Define(1);
  Define(2);
  End(2);
  End(3);
  EXPECT_EQ(InSuccessorAfter(kLater), (Set{1, 2, 3}));
  Define(3);
  EXPECT_EQ(InSuccessorAfter(kLater), (Set{1, 2, 3}));
  EXPECT_EQ(InSuccessorAfter(kLater), Set{1});
}

TEST_F(Scopes, OneThatEndedOutlastsQuickSuccessors) {
  Define(1);
  End(1);
  for (int i = 0; i < 10; ++i) EXPECT_EQ(InSuccessorAfter(100 * kMillisecond), Set{1});
  EXPECT_EQ(InSuccessorAfter(kSecond), Set{});
}

TEST_F(Scopes, WhatIsNeededLastsAsLongAsWhatNeedsIt) {
  Define(1);
  Define(2, 1);
  Define(3, 2);
  Define(4, 5);
  Define(5, 4);
  for (const uint64_t scope : {1, 2, 4, 5}) End(scope);
  for (int i = 0; i < 2; ++i) InSuccessorAfter(kLater);
  EXPECT_EQ(InSuccessorAfter(kLater), (Set{1, 2, 3}));
  End(3);
  for (int i = 0; i < 2; ++i) EXPECT_EQ(InSuccessorAfter(kLater), (Set{1, 2, 3}));
  EXPECT_EQ(InSuccessorAfter(kLater), Set{});
}

TEST_F(Scopes, ThoseThatEndedMakeRoomBetweenSuccessors) {
  Define(1);
  for (uint64_t scope = 2; scope < 100'000; ++scope, now_ += 10 * kMillisecond) {
    Define(scope);
    End(scope);
  }
  EXPECT_TRUE(InSuccessorAfter(0).contains(1));
  EXPECT_TRUE(is_complete_);
}

TEST_F(Scopes, MemoryIsBoundedAndComesBack) {
  for (int i = 0; i < 200'000; ++i) Define(1);
  EXPECT_LT(definitions_.Bytes(), kMostBytes + 1000);
  End(1);
  Define(2);
  EXPECT_EQ(InSuccessorAfter(kLater), Set{1});
  EXPECT_FALSE(is_complete_);
  for (int i = 0; i < 2; ++i) InSuccessorAfter(kLater);
  Define(3);
  EXPECT_EQ(InSuccessorAfter(kLater), Set{3});
}

}  // namespace
}  // namespace gpuprof
