// schema.h repeats the numbers of trace.proto by hand. This compares the two texts.
#include <gtest/gtest.h>

#include <algorithm>
#include <regex>

#include "tests/unit/collector/decoded_trace.h"

namespace gpuprof {
namespace {

using Numbers = std::map<std::string, std::map<int, std::string>>;

std::string Letters(std::string name) {
  std::erase(name, '_');
  std::ranges::transform(name, name.begin(), [](char letter) { return std::tolower(letter); });
  return name;
}

// For each enum or message, by the path of its scope, the name that goes with each number.
Numbers ReadNumbers(const std::string& file) {
  const auto folder = std::filesystem::path(FORMAT_FOLDER);
  const std::string text = std::regex_replace(ReadFile(folder / file), std::regex("//.*"), "");
  const std::regex token(
      R"((?:message|enum class|enum) (\w+)[^{]*\{|\b(?:k(?=[A-Z]))?(\w+) = (\d+)\b|\{|\})");
  Numbers numbers;
  std::vector<std::string> scopes = {""};
  for (std::sregex_iterator i(text.begin(), text.end(), token), end; i != end; ++i) {
    const std::smatch& match = *i;
    if (match[2].matched) {
      numbers[scopes.back()][std::stoi(match[3])] = Letters(match[2]);
    } else if (match[0] == "}") {
      scopes.pop_back();
    } else {
      scopes.push_back(scopes.back() + match[1].str());
    }
  }
  return numbers;
}

TEST(Schema, AgreesWithTheProto) {
  const std::map<std::string, std::string> scope_in_proto = {
      {"Ending", "EndReason"},
      {"Loss", "LossReason"},
      {"PayloadType", "LabelPayloadType"},
      {"Api", "LabelApi"},
      {"Direction", "LabelDirection"},
      {"Role", "LabelRole"},
      {"Scope", "LabelScope"},
      {"Memory", "LabelMemory"},
      {"StreamType", "LabelStreamType"},
      {"DefinitionField", "DefinitionFieldField"},
      {"NodeField", "NodeFieldField"},
      {"ReplayField", "ReplayFieldField"},
      {"SyncField", "SyncFieldField"},
      {"KernelTransferField", "KernelTransferFieldField"},
      {"RangeField", "RangeFieldField"},
      {"ThreadField", "ThreadFieldField"},
      {"State", "LabelState"},
      {"Library", "MembershipLibrary"},
      {"Importer", "ProcessImporter"},
      {"RankSource", "ProcessRankSource"},
      {"TransferType", "LabelTransferType"}};
  Numbers schema = ReadNumbers("schema.h");
  const Numbers proto = ReadNumbers("trace.proto");
  schema.erase("");
  ASSERT_GE(schema.size(), 19);
  for (const auto& [scope, members] : schema) {
    const std::string plain = scope.ends_with("Tag") ? scope.substr(0, scope.size() - 3) : scope;
    const auto& theirs =
        proto.at(scope_in_proto.contains(scope) ? scope_in_proto.at(scope) : plain);
    for (const auto& [number, name] : members) {
      // protobuf makes the zero of each enum take a longer name, and a few others too.
      const std::string& other = theirs.at(number);
      EXPECT_TRUE(number == 0 && name == "none" ? other.find("no") != std::string::npos
                                                : other.starts_with(name))
          << scope << " " << name << " is " << other;
    }
  }
}

}  // namespace
}  // namespace gpuprof
