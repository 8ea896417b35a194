#include <gmock/gmock.h>

#include <nlohmann/json.hpp>

#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

struct TorchTrace : TraceBuilder {
  void Enter(uint64_t time, const std::string& name, uint64_t id, const std::string& shapes = "") {
    Label label = Named(name);
    label.scope = Scope::kOperator;
    label.input_shapes = Name(shapes);
    Add(Kind::kOperatorBegin, time, label, {{Field::kId, id}});
  }
  void Leave(uint64_t time, uint64_t id) { Add(Kind::kOperatorEnd, time, {}, {{Field::kId, id}}); }
  void Allocate(uint64_t time, uint64_t bytes) {
    Add(Kind::kTensorAllocate, time, {}, {{Field::kAddress, 64}, {Field::kBytes, bytes}});
  }
};

TEST(Ops, HaveSelfTimeAndTheGpuTimeAndBytesInside) {
  TorchTrace t;
  t.Enter(0, "linear", 1);
  t.Allocate(5, 100);
  t.Enter(10, "addmm", 2);
  t.Allocate(15, 20);
  t.Launch(20, 25, 1);
  t.Leave(40, 2);
  t.Launch(45, 46, 2);
  t.Leave(100, 1);
  t.Allocate(105, 3);
  t.Launch(110, 111, 3).Kernel(200, 207, "a", 1).Kernel(210, 260, "b", 2).Kernel(300, 900, "c", 3);
  EXPECT_EQ(Read(t.Bytes(), "ops", "name total self gpu alloc_bytes").rows,
            "linear | 100 | 70 | 57 | 120\n"
            "addmm | 30 | 30 | 7 | 20\n");
  EXPECT_EQ(
      Read(t.Bytes(), "ops", "name total self alloc_bytes", {.window = {RunTime{12}, RunTime{50}}})
          .rows,
      "addmm | 28 | 28 | 20\n"
      "linear | 38 | 10 | 20\n");
}

TEST(Ops, ThatEndOnAnotherThreadReadAlikeInAnyOrder) {
  for (int end_comes_at = 0; end_comes_at < 3; ++end_comes_at) {
    TorchTrace t;
    const auto maybe_end = [&](int place) {
      if (place != end_comes_at) return;
      t.Thread(2);
      t.Leave(60, 2);
      t.Thread(1);
    };
    maybe_end(0);
    t.Enter(0, "parent", 1);
    t.Enter(10, "collective", 2);
    t.Enter(20, "child", 3);
    t.Leave(30, 3);
    maybe_end(1);
    t.Leave(100, 1);
    maybe_end(2);
    const Result result = Read(t.Bytes(), "ops", "name total self open");
    EXPECT_EQ(result.rows,
              "parent | 100 | 90 | 0\n"
              "child | 10 | 10 | 0\n"
              "collective | 50 | 0 | 0\n");
    EXPECT_EQ(result.notes, "");
  }
}

TEST(Ops, AreLeftOutAndCountedWhereAnEdgeIsMissing) {
  TorchTrace t;
  t.Add(Kind::kOperatorEnd, 1);
  t.Enter(2, "lost", 1);
  t.Add(Kind::kGap, 3, {}, {{Field::kCount, 1}});
  t.Enter(10, "open", 2);
  const Result result = Read(t.Bytes(50), "ops", "name total open");
  EXPECT_EQ(result.rows, "open | 40 | 1\n");
  EXPECT_THAT(result.notes, testing::HasSubstr("having no begin"));
  EXPECT_THAT(result.notes, testing::HasSubstr("lost events may hold their ends"));
}

TEST(Ops, ShapesThatAreNotListsOfNumbersStayText) {
  const auto exported = [](const std::string& shapes) {
    TorchTrace t;
    t.Enter(1, "op", 1, shapes);
    const auto trace = nlohmann::json::parse(Convert({t.Bytes(5)}).at("trace.json"));
    for (const auto& event : trace.at("traceEvents")) {
      if (event.value("cat", "") == "cpu_op") return event.at("args").at("Input Dims");
    }
    return nlohmann::json();
  };
  EXPECT_EQ(exported("[[100, 0], [], [[1], [2]]]").dump(), "[[100,0],[],[[1],[2]]]");
  for (const char* text : {"[[1], [2...", "[],[]", "[01]", "[1, ]", "[1 2]", "][", "0", "[\"]"}) {
    EXPECT_EQ(exported(text), text);
  }
}

}  // namespace
}  // namespace gpuprof::test
