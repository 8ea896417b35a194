// What the writer makes is checked with libprotobuf, since the reader shares its lists of fields.
#include <gmock/gmock.h>

#include "tests/unit/viewer/input/frame_messages.h"
#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/input/gprof/messages.h"

namespace gpuprof::test {
namespace {

using testing::ElementsAre;

// Every member has a value of its own, so that no two fields can be confused.
TEST(TraceWriter, EncodesEachMemberOfALabelAsItsField) {
  pb::Label theirs;
  Label ours;
  uint32_t next = 0;
  const auto text = [&](Name& member, std::string* field) {
    member = Name(*field = std::to_string(++next));
  };
  const auto number = [&]<typename T>(T& member) {
    member = static_cast<T>(++next);
    return next;
  };
  text(ours.name, theirs.mutable_name());
  text(ours.domain, theirs.mutable_domain());
  text(ours.category_name, theirs.mutable_category_name());
  text(ours.kernel, theirs.mutable_kernel());
  text(ours.input_shapes, theirs.mutable_input_shapes());
  text(ours.uuid, theirs.mutable_uuid());
  theirs.set_color(number(ours.color.emplace()));
  theirs.set_category(number(ours.category));
  theirs.set_device(number(ours.device));
  theirs.set_context(number(ours.context));
  theirs.set_stream(number(ours.stream.emplace()));
  theirs.set_grid_x(number(ours.grid[0]));
  theirs.set_grid_y(number(ours.grid[1]));
  theirs.set_grid_z(number(ours.grid[2]));
  theirs.set_block_x(number(ours.block[0]));
  theirs.set_block_y(number(ours.block[1]));
  theirs.set_block_z(number(ours.block[2]));
  theirs.set_registers(number(ours.registers));
  theirs.set_static_shared_bytes(number(ours.static_shared_bytes));
  theirs.set_dynamic_shared_bytes(number(ours.dynamic_shared_bytes));
  theirs.set_source_device(number(ours.source_device));
  theirs.set_target_device(number(ours.target_device));
  theirs.set_device_type(number(ours.device_type));
  theirs.set_communicator(number(ours.communicator));
  theirs.set_communicator_size(number(ours.communicator_size));
  theirs.set_gpu_instance(number(ours.gpu_instance.emplace()));
  theirs.set_compute_instance(number(ours.compute_instance.emplace()));
  theirs.set_payload_type(static_cast<pb::Label::PayloadType>(number(ours.payload_type)));
  theirs.set_api(static_cast<pb::Label::Api>(number(ours.api)));
  theirs.set_role(static_cast<pb::Label::Role>(number(ours.role)));
  theirs.set_direction(static_cast<pb::Label::Direction>(number(ours.direction)));
  theirs.set_source_memory(static_cast<pb::Label::Memory>(number(ours.source_memory)));
  theirs.set_target_memory(static_cast<pb::Label::Memory>(number(ours.target_memory)));
  theirs.set_scope(static_cast<pb::Label::Scope>(number(ours.scope)));
  theirs.set_transfer(static_cast<pb::Label::TransferType>(number(ours.transfer)));
  theirs.set_stream_type(static_cast<pb::Label::StreamType>(number(ours.stream_type)));
  theirs.set_state(static_cast<pb::Label::State>(number(ours.state)));
  for (const bool captured : {false, true}) {
    theirs.set_captured(ours.captured = captured);
    theirs.set_blocking(ours.blocking = !captured);
    EXPECT_EQ(Encode(ours), theirs.SerializeAsString());
    EXPECT_EQ(Encode(ParseLabel(theirs.SerializeAsString())), theirs.SerializeAsString());
  }
}

TEST(TraceWriter, DescribesTheProcess) {
  TraceBuilder t;
  t.process = {.run = "r",
               .run_is_shared = true,
               .rank = Rank{3},
               .world_size = 4,
               .host = "h",
               .boot_id = "b",
               .pid = Pid{5},
               .parent_pid = Pid{6},
               .program = "my app",
               .command = "/a b/my app --n /1",
               .started_at = HostTime{7},
               .wall_offset = -8,
               .token = 9};
  const pb::Process written = MessageOf(t.Pieces(1)[1]).process();
  EXPECT_EQ(std::tuple(written.run(), written.host(), written.boot_id()),
            std::tuple("r", "h", "b"));
  EXPECT_EQ(std::tuple(written.rank(), written.world_size(), written.pid(), written.parent_pid()),
            std::tuple(3U, 4U, 5U, 6U));
  EXPECT_EQ(std::tuple(written.started_at(), written.wall_offset(), written.token()),
            std::tuple(7U, -8, 9U));
  EXPECT_THAT(written.command(), ElementsAre("/a b/my app", "--n /1"));
}

TEST(TraceWriter, LaysEventsOutAsTheSchemaSays) {
  TraceBuilder t;
  t.Sample(10, 4, {{"main"}, {"f"}}).Sample(25, 4, {{"main"}, {"g"}});
  t.Kernel(100, 130, "k", 7).Kernel(135, 140, "k", 9);
  const pb::Frame frame = MessageOf(t.Pieces(200)[1]);
  EXPECT_THAT(frame.stacks().parent_distance(), ElementsAre(1, 1, 2));
  EXPECT_THAT(frame.shapes().kind(), ElementsAre(pb::SAMPLE, pb::KERNEL));
  EXPECT_EQ(frame.labels(frame.shapes().label(1) - 1).name(), "k");
  const pb::Track &samples = frame.tracks(0), &kernels = frame.tracks(1);
  EXPECT_EQ(std::pair(samples.tid(), kernels.tid()), std::pair(1U, 0U));
  EXPECT_THAT(samples.time_delta(), ElementsAre(10, 15));
  EXPECT_THAT(samples.columns(0).values(), ElementsAre(2, 3));
  EXPECT_THAT(kernels.time_delta(), ElementsAre(100, 5));  // From the end of the one before.
  EXPECT_EQ(kernels.columns(0).field(), pb::ID);
  EXPECT_THAT(kernels.columns(0).deltas(), ElementsAre(7, 2));
  EXPECT_EQ(frame.end().time(), 200);
}

TEST(TraceWriter, EndsFramesBeforeTheyAreTooLargeToRead) {
  constexpr int kNames = 600;
  TraceBuilder t;
  for (int i = 0; i < kNames; ++i) {
    t.Push(2 * i, std::to_string(i) + std::string(10'000, 'n'))
        .Sample(2 * i, 1, {{"main"}})
        .Pop(2 * i + 1);
  }
  EXPECT_GT(t.Pieces(1).size(), 4);
  const Result result = Read(t.Bytes(), "nvtx", "count");
  EXPECT_EQ(std::ranges::count(result.rows, '1'), kNames);
  EXPECT_EQ(result.notes, "");
  EXPECT_EQ(Read(t.Bytes(), "cpu", "name self_samples").rows, "main | 600\n");
}

TEST(TraceWriter, CountsTheNamesThatItCuts) {
  const Result result =
      Read(TraceBuilder().Push(0, std::string(5 << 20, 'n')).Pop(1).Bytes(), "nvtx", "count");
  EXPECT_EQ(result.rows, "1\n");
  EXPECT_EQ(result.notes, "rank 0: names truncated while recording: 1\n");
}

}  // namespace
}  // namespace gpuprof::test
