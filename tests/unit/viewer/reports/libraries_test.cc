// The stacks are shortened from recordings of JAX, ONNX Runtime and torch.compile.
#include <gmock/gmock.h>

#include "tests/unit/viewer/times.h"
#include "tests/unit/viewer/trace_builder.h"

namespace gpuprof::test {
namespace {

using testing::HasSubstr;

constexpr uint32_t kMain = 100, kWorker = 101;
constexpr const char* kLibraryColumns = "library activity total_ns pool_ns main_site";

Function InScript(const std::string& name, uint32_t line) {
  return {name, "", line, "/home/me/job.py"};
}
Function InPackage(const std::string& name, const std::string& file) {
  return {name, "", 1, "/venv/lib/python3.11/site-packages/" + file};
}
Function InLibc(const std::string& name) { return {name, "", 0, "/usr/lib/libc.so.6"}; }
Function InXla(const std::string& name) { return InPackage(name, "jaxlib/libjax_common.so"); }

// Samples of 1 ms each.
void Runs(TraceBuilder& trace, uint32_t tid, uint64_t from_ms, uint64_t to_ms,
          const Functions& stack) {
  for (uint64_t ms = from_ms + 1; ms <= to_ms; ++ms) trace.Thread(tid).Sample(ms * kMs, kMs, stack);
}

void Waits(TraceBuilder& trace, uint64_t from_ms, uint64_t to_ms, const Functions& stack) {
  Label label = Named("[blocked]");
  label.api = Api::kBlocked;
  trace.Thread(kMain).Add(
      Kind::kBlocked, to_ms * kMs, label,
      {{Field::kDuration, (to_ms - from_ms) * kMs}, {Field::kStack, trace.StackOf(stack)}});
  trace.Add(Kind::kUnblocked, to_ms * kMs);
}

TEST(Libraries, AFunctionHasOneLineWithTheLibraryCodeInlinedIntoIt) {
  for (const char* file : {"/usr/include/c++/12/map", "/rustc/5980/library/alloc/src/map.rs"}) {
    TraceBuilder t;
    Runs(t, kMain, 0, 3, {{"score"}});
    Runs(t, kMain, 3, 10, {{"score"}, {"find", file}});
    EXPECT_THAT(Convert({t.Bytes(10 * kMs)})["summary.txt"],
                HasSubstr("CPU time 10.0 ms\n 100.0%  10.0 ms  score\n"));
  }
}

TEST(Libraries, APoolsWorkBelongsToTheCallThatWaitsForIt) {
  const Functions kernel{InLibc("start_thread"), InXla("WorkerLoop"), InLibc("_int_free")};
  TraceBuilder t;
  Waits(t, 0, 10, {InScript("train", 5), InXla("BlockUntilReady")});
  Waits(t, 10, 30, {InScript("evaluate", 9), InXla("BlockUntilReady")});
  Runs(t, kMain, 30, 33, {InScript("log", 12)});
  Runs(t, kWorker, 0, 32, kernel);
  const std::string trace = t.Bytes(40 * kMs);

  EXPECT_EQ(Read(trace, "libraries", "library site total_ns", {.rows = {.by_site = true}}).rows,
            "jax | evaluate (job.py:9) | 20000000\n"
            "jax | train (job.py:5) | 10000000\n"
            "[own code] | log (job.py:12) | 3000000\n"
            "jax | [in the background] | 2000000\n");
  EXPECT_THAT(Convert({trace})["summary.txt"], HasSubstr(R"(CPU time 35.0 ms
  57.1%  20.0 ms  computing in jax at evaluate (job.py:9)
  28.6%  10.0 ms  computing in jax at train (job.py:5)
   8.6%  3.00 ms  log (job.py)
)"));
}

TEST(Path, APoolsTimeIsAtTheLineThatWaitsForItAndItsLocksAreNoFinding) {
  Label wait = Named("pthread_cond_wait");
  wait.api = Api::kPause;
  wait.state = format::State::kLock;
  Label lock = wait;
  lock.name = Name("pthread_mutex_lock");
  const Functions kernel{InLibc("start_thread"), InXla("Gemm")};
  TraceBuilder t;
  Runs(t, kMain, 0, 5, {InScript("load", 3)});
  t.Add(Kind::kOsCall, 35 * kMs, wait,
        {{Field::kDuration, 30 * kMs},
         {Field::kStack, t.StackOf({InScript("train", 5), InXla("BlockUntilReady")})},
         {static_cast<Field>(format::ThreadField::kWaker), kWorker}});
  Runs(t, kMain, 35, 40, {InScript("log", 12)});
  Runs(t, kWorker, 5, 15, kernel);
  t.Add(Kind::kOsCall, 25 * kMs, lock,
        {{Field::kDuration, 10 * kMs}, {Field::kStack, t.StackOf(kernel)}});
  Runs(t, kWorker, 25, 40, kernel);
  const std::string trace = t.Bytes(40 * kMs);

  EXPECT_THAT(Read(trace, "path", "name site total_ns").rows,
              testing::StartsWith("Gemm | train (job.py:5) | 20000000\n"
                                  "lock | train (job.py:5) | 10000000\n"));
  EXPECT_THAT(Read(trace, "advice", "rule").rows, testing::Not(HasSubstr("blocked")));
}

TEST(Libraries, CompilingBelongsToTheLineOutsideTheCompiler) {
  const Function import{"_find_and_load", "", 1, "<frozen importlib._bootstrap>"};
  const Function dynamo = InPackage("_compile", "torch/_dynamo/convert_frame.py");
  TraceBuilder t;
  Runs(t, kMain, 0, 9,
       {InScript("<module>", 1), import, InPackage("<module>", "torch/a.py"), import,
        InPackage("<module>", "numpy/b.py")});
  Runs(t, kMain, 9, 12, {InScript("serve", 7), dynamo, InScript("forward", 3)});
  Runs(t, kMain, 12, 14, {InScript("serve", 7), dynamo, import, InPackage("f", "sympy/c.py")});
  // What a module of the user's does as it is imported is work.
  Runs(t, kMain, 14, 16, {import, InScript("<module>", 20)});
  Runs(t, kMain, 16, 17, {InScript("serve", 7), InPackage("run", "torch/_inductor/compile_fx.py")});
  const std::string trace = t.Bytes(20 * kMs);

  EXPECT_EQ(Read(trace, "libraries", kLibraryColumns).rows,
            "torch | importing | 9000000 | 0 | <module> (job.py:1)\n"
            "torch | compiling | 5000000 | 0 | serve (job.py:7)\n"
            "[own code] | computing | 2000000 | 0 | <module> (job.py:20)\n"
            "torch | computing | 1000000 | 0 | serve (job.py:7)\n");
  EXPECT_THAT(Convert({trace})["summary.txt"],
              HasSubstr(R"(CPU time 17.0 ms: 53% importing, 29% compiling, 18% computing
  52.9%  9.00 ms  importing torch at <module> (job.py:1)
  29.4%  5.00 ms  compiling in torch at serve (job.py:7)
)"));
}

TEST(Libraries, CodeWithoutNamesShowsAsItsLibrary) {
  const auto in_runtime = [](const std::string& name) {
    return Function{name, "", 0, "/venv/lib/python3.11/site-packages/onnxruntime/capi/ort.so"};
  };
  TraceBuilder t;
  Runs(t, kMain, 0, 2, {{"main"}, InLibc("free"), InLibc("_int_free")});
  Runs(t, kWorker, 0, 5, {InLibc("start_thread"), in_runtime("ort.so+0x10 [spin]")});
  Runs(t, kWorker, 5, 8, {InLibc("start_thread"), in_runtime("ort.so+0x20")});
  const std::string trace = t.Bytes(10 * kMs);

  EXPECT_THAT(Convert({trace})["summary.txt"], HasSubstr(R"(
  50.0%  5.00 ms  spinning in onnxruntime's own threads
  30.0%  3.00 ms  computing in onnxruntime's own threads
  20.0%  2.00 ms  computing in free at main (app.cu:1)
)"));
  EXPECT_THAT(Read(trace, "wall", "state site").rows, HasSubstr("running | [in onnxruntime]\n"));
}

TEST(Wall, AShortProcessBesideALongOneIsNotInTheVerdict) {
  const auto process = [](uint32_t pid, uint64_t from_ms, uint64_t to_ms, const Function& code) {
    TraceBuilder t;
    t.process.pid = Pid{pid};
    t.process.started_at = HostTime{from_ms * kMs};
    t.Thread(pid).Add(Kind::kThreadStart, from_ms * kMs);
    Runs(t, pid, from_ms, to_ms, {code});
    return t.Bytes(to_ms * kMs);
  };
  EXPECT_THAT(
      Convert({process(100, 0, 50, {"drive"}), process(200, 10, 20, {"help"})})["summary.txt"],
      HasSubstr("Wall time 50.0 ms in the main thread\n"));
}

TEST(Wall, MpisFileCallsAreInputAndOutput) {
  TraceBuilder t;
  t.Thread(kMain).Sample(kMs, kMs, {{"main"}});
  t.Mpi(kMs, 5 * kMs, "MPI_File_write", {}, {{"save"}});
  t.Mpi(5 * kMs, 7 * kMs, "MPI_Barrier", {}, {{"meet"}});
  EXPECT_THAT(Read(t.Bytes(7 * kMs), "wall", "state site total_ns").rows,
              testing::StartsWith("io | save (app.cu:1) | 4000000\n"
                                  "comm | meet (app.cu:1) | 2000000\n"));
}

}  // namespace
}  // namespace gpuprof::test
