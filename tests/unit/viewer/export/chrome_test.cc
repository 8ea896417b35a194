#include <gmock/gmock.h>

#include <bit>
#include <cmath>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using nlohmann::json;

int64_t Nanoseconds(const json& microseconds) {
  return std::llround(microseconds.get<double>() * 1000);
}

// The file's events but its counters and its path, each with its `track` named.
std::vector<json> Events(const std::vector<std::string>& traces, Window window = {}) {
  std::vector<json> events = json::parse(Convert(traces, window)["trace.json"])["traceEvents"];
  std::map<json, json> names;
  for (json& event : events) {
    if (event.value("name", "") == "thread_name")
      names[{event["pid"], event["tid"]}] = event["args"]["name"];
  }
  std::erase_if(events, [](const json& event) {
    return event["ph"] == "M" || event["ph"] == "C" || event["cat"] == "critical_path";
  });
  for (json& event : events) event["track"] = names.at({event["pid"], event["tid"]});
  return events;
}

std::string Listing(const TraceBuilder& trace, Window window = {}) {
  std::string lines;
  for (const json& event : Events({trace.Bytes()}, window)) {
    lines += event["track"].get<std::string>() + ": " + event["ph"].get<std::string>() + " " +
             std::to_string(Nanoseconds(event["ts"]));
    lines += event.contains("name") ? " " + event["name"].get<std::string>() + "\n" : "\n";
  }
  return lines;
}

TEST(Chrome, StartsAsToolsForPyTorchExpect) {
  TraceBuilder t;
  t.process.rank = Rank{3};
  const std::string text = Convert({t.Bytes()})["trace.json"];
  EXPECT_THAT(text, testing::HasSubstr(R"("distributedInfo": {"rank": 3)"));
  EXPECT_EQ(json::parse(text)["traceEvents"][0]["ph"], "M");
}

TEST(Chrome, ShowsMpiCallsOnOneClockWithAnArrowForEachMessage) {
  constexpr uint64_t kMs = 1'000'000;
  TraceBuilder ranks[2];
  for (uint32_t rank = 0; rank < 2; ++rank) {
    TraceBuilder& t = ranks[rank];
    t.process.rank = static_cast<Rank>(rank);
    t.process.world_size = 2;
    t.process.run_is_shared = true;
    t.process.boot_id = "boot " + std::to_string(rank);
    // Rank 1's clock is 3 s ahead, and gains 100 ppm.
    const auto at = [&](uint64_t time) { return time + rank * (3000 * kMs + time / 10'000); };
    t.process.started_at = static_cast<HostTime>(at(0));
    for (uint64_t i = 1; i <= 100; ++i) {
      t.Mpi(at(i * 100 * kMs), at(i * 100 * kMs + 2000), "MPI_Barrier",
            {{TransferType::kSynchronising, i}});
    }
    Label test = Named("MPI_Test");
    test.api = Api::kMpi;
    t.Add(Kind::kPolls, at(10'001 * kMs), test,
          {{Field::kDuration, 900}, {Field::kCount, 7}, {Field::kPayload, 70}});
    t.Mpi(at(10'002 * kMs), at(10'003 * kMs), "MPI_Sendrecv",
          {{.type = TransferType::kSend, .number = 1, .peer = 1 - rank, .bytes = 30, .tag = 5},
           {.type = TransferType::kReceive, .number = 1, .bytes = 99, .tag = 5},
           {.type = TransferType::kReceive,
            .number = 1,
            .peer = 1 - rank,
            .kind = Kind::kTransferEnd,
            .bytes = 30,
            .tag = 5}});
    t.AliveAt(at(10'003 * kMs));
  }
  std::map<std::string, std::vector<json>> named;
  for (json& event : Events({ranks[0].Bytes(), ranks[1].Bytes()}))
    named[event["name"]].push_back(event);

  const std::vector<json>&barriers = named["MPI_Barrier"], &arrows = named["message"];
  ASSERT_EQ(barriers.size(), 200);
  for (size_t i = 0; i < 100; ++i) {
    EXPECT_NEAR(Nanoseconds(barriers[i]["ts"]), Nanoseconds(barriers[100 + i]["ts"]), 2000) << i;
  }
  EXPECT_EQ(barriers[6]["cat"], "mpi");
  EXPECT_EQ(barriers[6]["args"], R"({"transfer": "collective", "bytes": 8, "communicator": "world",
                                     "communicator_size": 2, "number": 7})"_json);
  EXPECT_EQ(named["MPI_Test"].at(0)["args"], R"({"polls": 7, "in_calls_ns": 70})"_json);
  const json& exchange = named["MPI_Sendrecv"].at(0)["args"];
  EXPECT_EQ(exchange["bytes"], 60);
  EXPECT_EQ(exchange["transfers"][1]["peer"], 1);
  EXPECT_EQ(exchange["transfers"][1]["tag"], 5);

  ASSERT_EQ(arrows.size(), 4);  // Rank 0's start and finish, and then rank 1's.
  EXPECT_NE(arrows[0]["id"], arrows[1]["id"]);
  for (const auto& [from, to] : {std::pair(arrows[0], arrows[3]), {arrows[2], arrows[1]}}) {
    EXPECT_EQ(from["id"], to["id"]);
    EXPECT_EQ(from["ph"], "s");
    EXPECT_EQ(to["ph"], "f");
    EXPECT_NEAR(Nanoseconds(to["ts"]) - Nanoseconds(from["ts"]), kMs, 2000);
  }
}

TEST(Chrome, JoinsEachOperationToItsLaunch) {
  Label stream = Named("copies");
  stream.stream = StreamId{8};
  TraceBuilder t;
  t.Add(Kind::kThreadName, 0, Named("app"))
      .Add(Kind::kThreadAlias, 0, Named("loader"), {{Field::kId, 1}});
  t.Add(Kind::kStreamName, 0, stream)
      .Push(10, "outer")
      .Push(10, "inner")
      .Launch(10, 20, 1)
      .Pop(20)
      .Pop(20);
  t.Kernel(30, 50, "a", 1)
      .Kernel(40, 60, "b", 1)
      .Kernel(50, 70, "orphan", 2)
      .Kernel(45, 46, "c", 3, 8);
  EXPECT_EQ(Listing(t),
            "thread 1 (loader): X 10 outer\n"
            "thread 1 (loader): X 10 inner\n"
            "thread 1 (loader): X 10 cudaLaunchKernel\n"
            "thread 1 (loader): s 10 ac2g\n"
            "thread 1 (loader): s 10 ac2g\n"
            "stream 7 ranges: X 30 outer\n"
            "stream 7 ranges: X 30 inner\n"
            "stream 7: X 30 a\n"
            "stream 7: f 30 ac2g\n"
            "stream 7 lane 2: X 40 b\n"
            "stream 7 lane 2: f 40 ac2g\n"
            "stream 8 (copies): X 45 c\n"
            "stream 7: X 50 orphan\n");
  std::map<json, std::string> flows;
  for (const json& event : Events({t.Bytes()})) {
    if (event["cat"] == "ac2g") flows[event["id"]] += event["ph"].get<std::string>();
  }
  EXPECT_THAT(flows,
              testing::AllOf(testing::SizeIs(2), testing::Each(testing::Pair(testing::_, "sf"))));
  EXPECT_EQ(Listing(t, {RunTime{25}, RunTime{35}}), "stream 7: X 30 a\n");
}

TEST(Chrome, KeepsWhatWasRecordedAboutEachEvent) {
  Label range = Named("load", "io"), kernel = Named("_Z1kv");
  range.color = 0xFF0000FE;
  range.category = 2;
  range.category_name = Name("disk");
  range.payload_type = PayloadType::kSigned;
  kernel.stream = StreamId{7};
  kernel.grid[0] = 128;
  kernel.block[2] = 4;
  kernel.registers = 32;
  kernel.static_shared_bytes = 100;
  kernel.dynamic_shared_bytes = 28;
  TraceBuilder t;
  t.Add(Kind::kRangePush, 1, range, {{Field::kPayload, -5}})
      .Launch(2, 3, 9, {{"main"}, {"f"}}, "_Z1kv");
  t.Add(Kind::kKernel, 4, kernel, {{Field::kDuration, 1'234'567}, {Field::kId, 9}});
  t.Copy(2'000'000, 2'000'001, 64, Direction::kDeviceToHost, Memory::kDevice, Memory::kPinned);
  std::map<std::string, json> by_category;
  for (const json& event : Events({t.Bytes()})) by_category[event["cat"]] = event;

  EXPECT_EQ(by_category["user_annotation"]["cname"], "vsync_highlight_color");
  EXPECT_EQ(by_category["user_annotation"]["args"], json::parse(R"({"domain": "io", "open": true,
    "color": "#0000fe", "category": 2, "category_name": "disk", "payload": -5})"));
  EXPECT_EQ(by_category["cuda_runtime"]["args"], json::parse(R"json({"kernel": "k()",
    "correlation": 9, "site": "f (app.cu:1)", "stack": "main;f;cudaLaunchKernel"})json"));
  EXPECT_EQ(by_category["kernel"]["dur"], 1234.567);
  EXPECT_EQ(by_category["kernel"]["args"], json::parse(R"({"device": 0, "context": 0, "stream": 7,
    "grid": [128, 0, 0], "block": [0, 0, 4], "registers per thread": 32, "shared memory": 128,
    "correlation": 9})"));
  EXPECT_EQ(by_category["gpu_memcpy"]["name"], "Memcpy DtoH (Device -> Pinned)");
  EXPECT_EQ(by_category["gpu_memcpy"]["args"]["bytes"], 64);
}

TEST(Chrome, WritesOnlyNumbersThatADoubleHolds) {
  Label real = Named("m");
  real.payload_type = PayloadType::kDouble;
  TraceBuilder t;
  constexpr uint64_t kUptime = 1'700'000'000'000'000'000;
  t.process.started_at = static_cast<HostTime>(kUptime);
  t.Add(Kind::kMark, kUptime + 1, Named("m"), {{Field::kPayload, UINT64_MAX}});
  t.Add(Kind::kMark, kUptime + 2, real, {{Field::kPayload, std::bit_cast<uint64_t>(0.1)}});
  t.Add(Kind::kMark, kUptime + 3, real, {{Field::kPayload, std::bit_cast<uint64_t>(HUGE_VAL)}});
  json seen;
  for (const json& event : Events({t.Bytes()}))
    seen.push_back({event["ts"], event["args"]["payload"]});
  EXPECT_EQ(seen,
            json::parse(R"([[0.001, "18446744073709551615"], [0.002, 0.1], [0.003, "inf"]])"));
}

TEST(Chrome, KeepsProcessesApartThatShareIds) {
  TraceBuilder t;
  t.Launch(0, 1, 1).Kernel(2, 3, "k", 1);
  std::set<json> pids, correlations, flows;
  for (const json& event : Events({t.Bytes(), t.Bytes()})) {
    pids.insert(event["pid"]);
    if (event["ph"] == "X") correlations.insert(event["args"]["correlation"]);
    if (event["ph"] != "X") flows.insert(event["id"]);
  }
  EXPECT_EQ(std::tuple(pids.size(), correlations.size(), flows.size()), std::tuple(4U, 2U, 2U));
}

TEST(Chrome, DrawsSamplesAsAFlameChartWithGapsForPauses) {
  TraceBuilder t;
  t.Sample(10, 10, {{"main"}, {"a"}}).Sample(21, 10, {{"main"}, {"a"}});
  t.Sample(30, 10, {{"main"}, {"b"}}).Sample(100, 10, {{"main"}});
  EXPECT_EQ(Listing(t),
            "thread 1 CPU samples: B 0 main\n"
            "thread 1 CPU samples: B 0 a\n"
            "thread 1 CPU samples: E 21\n"
            "thread 1 CPU samples: B 21 b\n"
            "thread 1 CPU samples: E 30\n"
            "thread 1 CPU samples: E 30\n"
            "thread 1 CPU samples: B 90 main\n"
            "thread 1 CPU samples: E 100\n");
}

TEST(Chrome, DrawsSamplesInOrderOfTimeAndNoneThatIsEmpty) {
  TraceBuilder t;
  t.Sample(100, 10, {{"second"}}).Sample(10, 10, {{"first"}}).Sample(200, 0, {{"empty"}});
  EXPECT_EQ(Listing(t),
            "thread 1 CPU samples: B 0 first\n"
            "thread 1 CPU samples: E 10\n"
            "thread 1 CPU samples: B 90 second\n"
            "thread 1 CPU samples: E 100\n");
}

TEST(Chrome, SlicesOfATrackAlwaysNest) {
  for (unsigned seed = 0; seed < 10; ++seed) {
    std::mt19937 random(seed);
    TraceBuilder t;
    size_t begun = 0;
    for (uint64_t step = 1, now = 0; step < 400; ++step, now += random() % 3) {
      const std::string domain = std::to_string(random() % (1 + 4 * seed));
      const unsigned action = random() % 6;
      if (action == 0) t.Push(now, "pushed", domain);
      if (action == 1) t.Start(now, "started", step);
      if (action == 2) t.Kernel(now, now + random() % 30, "k", step, 1 + random() % 2);
      if (action == 3) t.Pop(now, domain);
      if (action == 4) t.End(now, step - random() % step);
      if (action == 5)
        t.Add(Kind::kCallBegin, now, Named("call"))
            .Pop(now + 1, domain)
            .Add(Kind::kCallEnd, now + 2);
      begun += action != 3 && action != 4;
    }

    const std::vector<json> events = Events({t.Bytes()});
    ASSERT_EQ(events.size(), begun);
    std::map<json, std::vector<int64_t>> open_ends;
    for (const json& event : events) {
      const int64_t start = Nanoseconds(event["ts"]), end = start + Nanoseconds(event["dur"]);
      std::vector<int64_t>& ends = open_ends[event["track"]];
      while (!ends.empty() && ends.back() <= start) ends.pop_back();
      ASSERT_TRUE(ends.empty() || end <= ends.back()) << "seed " << seed << ": " << event;
      ends.push_back(end);
    }
  }
}

}  // namespace
}  // namespace gpuprof::test
