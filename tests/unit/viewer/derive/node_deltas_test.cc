#include "viewer-export/derive/graph/node_deltas.h"

#include <gmock/gmock.h>

#include <random>

#include "viewer-export/derive/graph/graph.h"

namespace gpuprof {
namespace {

auto MembersOf(const Node& node) {
  return std::tuple(node.time, node.key, node.lane, node.cost, node.uses, node.op, node.phase,
                    node.waits, node.is_inferred, node.if_seen, node.is_mutual, node.has_more,
                    node.is_local);
}

Node RandomNode(std::mt19937_64& random) {
  const auto coin = [&] { return random() % 2 == 0; };
  return {{},
          MeetingKey{random()},
          static_cast<uint32_t>(random() >> (32 + random() % 32)),
          0,
          static_cast<uint32_t>(random()),
          static_cast<Node::Op>(random() % 8),
          static_cast<Node::Phase>(random() % 5),
          coin(),
          coin(),
          coin(),
          coin(),
          coin(),
          coin()};
}

TEST(NodeDeltas, KeepEveryMemberWithFewShapesOrMany) {
  for (const size_t shape_count : {1, 30, 31, 32, 500}) {
    std::mt19937_64 random(shape_count);
    std::vector<Node> shapes(shape_count), nodes(20'000);
    std::ranges::generate(shapes, [&] { return RandomNode(random); });
    NodeTape tape;
    uint64_t time = Raw(RunTime::kEarliest);
    for (Node& node : nodes) {
      node = shapes[random() % shape_count];
      node.time = static_cast<CommonTime>(time += random() >> random() % 64);
      node.key = MeetingKey{Raw(node.key) ^ (random() & kNumberInKey)};
      node.cost = random() % 9 == 0 ? Stretch::kSame : random() >> (32 + random() % 32);
      tape.Add(node);
    }
    tape.Finish();
    size_t read = 0;
    tape.ForEach(
        [&](const Node& node) { ASSERT_EQ(MembersOf(node), MembersOf(nodes.at(read++))); });
    EXPECT_EQ(read, nodes.size());
  }
}

}  // namespace
}  // namespace gpuprof
