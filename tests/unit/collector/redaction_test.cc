#include "collector/writer/redaction.h"

#include <gtest/gtest.h>

#include "collector/setting_values.h"

namespace gpuprof {
namespace {

std::string Redacted(std::string_view line) {
  const std::vector<std::string_view> words = Split(line, ' ');
  std::string text;
  for (const std::string& word : RedactCommand({words.begin(), words.end()})) {
    text += (text.empty() ? "" : " ") + word;
  }
  return text;
}

TEST(Redaction, KeepsWhatTellsRunsApart) {
  for (const char* line :
       {"/usr/bin/python3 -u src/train.py --batch-size 32 --lr=3e-4 --fp16",
        "python -m torch.distributed.run --nproc_per_node 8 a.py trainer.epochs=10",
        "lmp -in melt.in", "app --use-auth --config=conf/base.yaml --"}) {
    EXPECT_EQ(Redacted(line), line);
  }
}

TEST(Redaction, HidesEveryOtherWord) {
  EXPECT_EQ(Redacted("app hunter2 swordfish 12345678 -pswordfish -c print(1)"),
            "app *** *** *** *** -c ***");
  EXPECT_EQ(Redacted("app --url https://me:pw@host/a.json --url=https://host/a?sig=b.txt"),
            "app --url *** --url=***");
  EXPECT_EQ(Redacted("app PASSWORD=x db.user=me c2VjcmV0= abcdef== --Zx81Qw9"),
            "app PASSWORD=*** db.user=*** *** *** ***");
}

TEST(Redaction, HidesAnythingUnderASecretsName) {
  EXPECT_EQ(Redacted("app --pin 1234 -p 99 --token a.txt --Key=1 API_KEY=1 --password a=1 --pw -x"),
            "app --pin *** -p *** --token *** *** API_KEY=*** --password *** --pw ***");
}

}  // namespace
}  // namespace gpuprof
