#include "inject/session/source_hooks.h"

#include <gtest/gtest.h>

#include <cstdio>
#include <filesystem>
#include <set>
#include <string>

namespace gpuprof {
namespace {

// The source with no hooks comes first in the list. So a caller that does not check for null
// crashes the process, and each name that is printed shows that a caller got past that source.
TEST(SourceHooksTest, AnyHookMayBeNull) {
  std::string folder = testing::TempDir() + "source-hooks-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const std::string command = "env -i GPROF_CAPTURE=profiler-api GPROF_OUTPUT='" + folder +
                              "' LD_PRELOAD='" TEST_SOURCES "' /bin/true";
  FILE* output = popen(command.c_str(), "r");  // NOLINT(bugprone-command-processor)
  ASSERT_NE(output, nullptr);
  std::set<std::string> called;
  for (char name[32]; fscanf(output, "%31s", name) == 1;) called.insert(name);
  EXPECT_EQ(pclose(output), 0);
  std::filesystem::remove_all(folder);

  const std::set<std::string> every_hook{
      "start",       "open",           "may_pause",    "pause",           "stop",
      "flush",       "reset_in_child", "forked",       "background_work", "thread_begins",
      "thread_ends", "thread_emits",   "dormant_work", "observe"};
  EXPECT_EQ(called, every_hook);
  EXPECT_EQ(every_hook.size(), sizeof(SourceHooks) / sizeof(void (*)())) << "a hook is untested";
}

}  // namespace
}  // namespace gpuprof
