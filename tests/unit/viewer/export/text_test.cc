#include <gmock/gmock.h>

#include <nlohmann/json.hpp>
#include <random>

#include "tests/unit/viewer/trace_builder.h"
#include "viewer-export/base/quantities.h"
#include "viewer-export/export/escape.h"
#include "viewer-export/export/readable.h"
#include "viewer-export/export/tables/table_writers.h"
#include "viewer-export/symbols/demangle.h"

namespace gpuprof::test {
namespace {

using nlohmann::json;

TEST(Escaping, KeepsValidTextInJson) {
  using namespace std::string_literals;
  const std::string text = "a\"b\\c\n\0\x1b[1m é 漢 😀 </script>"s;
  EXPECT_EQ(json::parse(JsonString(text)), text);
}

TEST(Escaping, DisarmsCsv) {
  EXPECT_EQ(CsvField("plain name"), "plain name");
  EXPECT_EQ(CsvField("a,\"b\"\nc"), "\"a,\"\"b\"\"\nc\"");
  for (const std::string formula : {"=1+1", "+1", "-1", "@SUM(A1)", " =1"}) {
    EXPECT_EQ(CsvField(formula), "'" + formula);
  }
}

TEST(Escaping, SpellsOutControlsForATerminal) {
  EXPECT_EQ(TerminalText("é\x1b[2J\n\xc2\x9b\xff"), R"(é\x1b[2J\n\xc2\x9b\xff)");
}

TEST(Escaping, GivesValidUtf8ForAnyBytes) {
  using namespace std::string_literals;
  const std::string awkward =
      "\0\x1b\n\r;,\"\\a\x7f\x80\x8f\x90\x9b\xa0\xbf\xc0\xc2\xe0\xed\xf0\xf4\xf5"s;
  std::mt19937 random(1);  // NOLINT(bugprone-random-generator-seed): must be repeatable.
  for (int i = 0; i < 20'000; ++i) {
    std::string text(random() % 6, ' ');
    for (char& byte : text) byte = awkward[random() % awkward.size()];
    ASSERT_TRUE(json::accept(JsonString(text)));
    // dump refuses anything but UTF-8.
    ASSERT_NO_THROW(json({CsvField(text), FoldedFrame(text), TerminalText(text)}).dump());
    ASSERT_EQ(FoldedFrame(text).find_first_of(";\n\r\0"s), std::string::npos);
    ASSERT_EQ(TerminalText(text).find_first_of("\x1b\n\r\x7f\0"s), std::string::npos);
  }
}

TEST(Demangling, GivesPlainFunctionNames) {
  for (const auto& [symbol, name] : std::map<std::string, std::string>{
           {"main", "main"},
           {"work.isra.0", "work"},
           {"__solver_MOD_relax.constprop.0", "solver::relax"},
           {"memcpy@@GLIBC_2.14", "memcpy"},
           {"_ZN2ns3Foo3barEi.cold", "ns::Foo::bar"},
           {"_ZNK3FooclEv", "Foo::operator()"},
           {"_Znwm", "operator new"},
           {"_ZN12_GLOBAL__N_13hotEv", "(anonymous namespace)::hot"},
           {"_Z3maxIjET_S0_S0_", "max<unsigned int>"},
           {"_ZlsIiEvR3FooT_", "operator<< <int>"},
           {"_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"},
           {"_Znonsense", "_Znonsense"}}) {
    EXPECT_EQ(PlainFunctionName(symbol), name);
  }
  EXPECT_EQ(Demangle("i"), "i");  // A kernel's name, not the type int.
}

TEST(Demangling, TakesLongSymbolsAndSurvivesDeepOnes) {
  const std::string name(3000, 'k');
  EXPECT_EQ(Demangle("_Z3000" + name + "Pf"), name + "(float*)");
  for (const size_t depth : {6000, 16'000}) {
    const std::string deep = "_Z1f" + std::string(depth, 'P') + "i";
    EXPECT_EQ(Demangle(deep), deep);
  }
}

TEST(Demangling, StopsANameThatDoublesAtEveryStep) {
  using namespace std::string_literals;
  std::string bomb = "_Z1f1AIiiE";
  for (const char previous : std::string_view("0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ")) {
    bomb += "S_IS"s + previous + "_S" + previous + "_E";
  }
  EXPECT_THAT(Demangle(bomb), testing::StartsWith("f(A<int, int>, A<A<int, int>, "));
  EXPECT_EQ(Demangle(bomb).size(), kMaxNameBytes);
}

TEST(Readable, Numbers) {
  EXPECT_EQ(ReadableTime(999), "999 ns");
  EXPECT_EQ(ReadableTime(12'345), "12.3 us");
  EXPECT_EQ(ReadableTime(999'600), "1.00 ms");
  EXPECT_EQ(ReadableTime(7'200'000'000'000), "7200 s");
  EXPECT_EQ(ReadableBytes(4096), "4.10 kB");
}

TEST(Readable, CodeLosesItsLeastTellingPartsFirst) {
  const std::string name = "void at::native::reduce<512, Op<float, Sum<float> > >(Op<float>, int)";
  EXPECT_EQ(ShortenCode(name, 50), "at::native::reduce<512, Op<float, Sum<float> > >");
  EXPECT_EQ(ShortenCode(name, 35), "reduce<512, Op<float, Sum<float>>>");
  EXPECT_EQ(ShortenCode(name, 30), "native::reduce<512, Op<...>>");
  EXPECT_EQ(ShortenCode(name, 19), "native::reduce<...>");
  EXPECT_EQ(ShortenCode("enable_if<((8)>(0)), void>::type ns::norm<8>(int)", 20), "ns::norm<8>");
  EXPECT_EQ(ShortenCode("solver::Grid::relax (grid.cc:120)", 26), "Grid::relax (grid.cc:120)");
  EXPECT_EQ(ShortenCode("load.<locals>.<listcomp> (a.py:7)", 25), "load.<listcomp> (a.py:7)");
  EXPECT_EQ(ShortenCode("load.<locals>.<listcomp> (a.py)", 20), "<listcomp> (a.py)");
  EXPECT_EQ(ShortenCode("Memcpy HtoD (Pageable -> Device)", 27), "Memcpy HtoD (Pageable ->...");
  EXPECT_EQ(ShortenCode("ns::sgemm<float, 1024, 6, 7, false>(int)", 24), "sgemm<float, 1024, ...>");
  EXPECT_EQ(Shorten("漢字漢字漢字漢字", 11), "漢字...漢字");
}

TEST(Readable, AGenericKernelKeepsItsFunctor) {
  const std::string name =
      "void at::elementwise_kernel<128, at::gpu_kernel<at::copy_kernel(at::Iterator&)::{lambda()#2}"
      "::operator()() const::{lambda(float)#1}>(at::Iterator&)::{lambda(int)#1}>(int)";
  EXPECT_EQ(ShortenCode(name, 50), "elementwise_kernel<128, gpu_kernel<copy_kernel>>");
  EXPECT_EQ(ShortenCode(name, 32), "elementwise_kernel<copy_kernel>");
  EXPECT_EQ(ShortenCode(name, 28), "elementwise_...<copy_kernel>");
  for (size_t width = 3; width < name.size(); ++width) {
    EXPECT_LE(ShortenCode(name, width).size(), width);
  }
}

TEST(Readable, SitesAndStacksKeepTheirInnermostLine) {
  const std::string stack = "main (a.cc:1) > Solve (a.cc:20) > Grid::Relax (grid.cc:300)";
  EXPECT_EQ(ShortenCode(stack, 50), "... > Solve (a.cc:20) > Grid::Relax (grid.cc:300)");
  EXPECT_EQ(ShortenCode(stack, 22), "Relax (grid.cc:300)");
  EXPECT_EQ(ShortenCode(stack, 15), "(grid.cc:300)");
  EXPECT_EQ(ShortenCode("ns::Upload (a.cc:7) [inferred]", 28), "Upload (a.cc:7) [inferred]");
}

std::string TextTable(size_t width) {
  Table table{"t",
              "Things",
              {{"name", Unit::kText},
               {"total_ns", Unit::kNanoseconds},
               {"max_ns", Unit::kNanoseconds, 1},
               {"open", Unit::kNumber, 0, true}}};
  table.rows = {{Name("short"), uint64_t{20}, uint64_t{5}, uint64_t{0}},
                {Name("a name that is rather long"), uint64_t{1500}, uint64_t{900}, uint64_t{0}},
                {Name("last"), uint64_t{1}, uint64_t{1}, uint64_t{0}}};
  table.SortBy(1, 2);
  std::string text;
  const auto output = StringOutput(text);
  WriteText(table, width, *output);
  output->Finish();
  return text;
}

TEST(TextTables, FitTheirWidth) {
  EXPECT_EQ(TextTable(80),
            "Things (t)\n"
            "name                          total     max\n"
            "--------------------------  -------  ------\n"
            "a name that is rather long  1.50 us  900 ns\n"
            "short                         20 ns    5 ns\n"
            "... 1 more; see --limit\n");
  EXPECT_EQ(TextTable(24),
            "Things (t)\n"
            "name               total\n"
            "---------------  -------\n"
            "a name...r long  1.50 us\n"
            "short              20 ns\n"
            "... 1 more; see --limit\n");
}

}  // namespace
}  // namespace gpuprof::test
