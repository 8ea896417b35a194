#include "viewer-export/input/foreign/calls.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <string>

#include "collector/format/call_names.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof::foreign {
namespace {

using format::StartsWithAny;
using format::TransferType;

std::string LowerCaseLetters(std::string_view text) {
  std::string letters;
  for (const unsigned char c : text) {
    if (std::isalpha(c) != 0) letters += static_cast<char>(std::tolower(c));
  }
  return letters;
}

void TakeNumberAfter(std::string_view marker, format::Field field, std::string_view& name,
                     Item& range) {
  const size_t digits = name.find_last_not_of("0123456789") + 1;
  uint64_t number = 0;
  if (!name.substr(0, digits).ends_with(marker) ||
      std::from_chars(name.data() + digits, name.data() + name.size(), number).ec != std::errc() ||
      (name[digits] == '0' && digits + 1 < name.size())) {
    return;
  }
  range.Set(field, number);
  name = name.substr(0, digits - marker.size());
}

}  // namespace

Label GpuCallLabel(std::string_view name, bool is_driver) {
  name = format::PlainCallName(name);
  std::string_view verb = format::VerbOf(name);
  // HIP has CUDA's verbs, and launches in several further ways.
  if (verb.starts_with("hip")) verb.remove_prefix(3);
  if (verb.find("LaunchKernel") != verb.npos) verb = "LaunchKernel";
  return {.name = Name(name),
          .api = is_driver ? format::Api::kCudaDriver : format::Api::kCudaRuntime,
          .role = format::RoleOf(verb)};
}

const NcclFunction* NcclFunctionIn(std::string_view text) {
  struct Spelling {
    std::string_view letters;
    NcclFunction function;
  };
  // One that holds another comes before it.
  static constexpr Spelling kSpellings[] = {
      {"allreduce", {"ncclAllReduce", TransferType::kSynchronising}},
      {"barrier", {"ncclAllReduce", TransferType::kSynchronising}},
      {"allgather", {"ncclAllGather", TransferType::kSynchronising}},
      {"reducescatter", {"ncclReduceScatter", TransferType::kSynchronising}},
      {"alltoall", {"ncclAlltoAll", TransferType::kSynchronising}},
      {"broadcast", {"ncclBroadcast", TransferType::kCollective}},
      {"reduce", {"ncclReduce", TransferType::kCollective}},
      {"gather", {"ncclGather", TransferType::kCollective}},
      {"scatter", {"ncclScatter", TransferType::kCollective}},
      {"sendrecv", {"ncclGroupEnd", TransferType::kCollective}},
      {"send", {"ncclSend", TransferType::kSend}},
      {"recv", {"ncclRecv", TransferType::kReceive}}};
  const std::string letters = LowerCaseLetters(text.substr(0, text.find_first_of("(,")));
  const auto* found = std::ranges::find_if(
      kSpellings, [&](const Spelling& one) { return letters.find(one.letters) != letters.npos; });
  return found != std::end(kSpellings) ? &found->function : nullptr;
}

Label MpiTransferLabel(std::string_view call) {
  const std::string letters = LowerCaseLetters(call);
  std::string_view verb = std::string_view(letters).substr(letters.starts_with("mpi") ? 3 : 0);
  if (verb.starts_with("file")) verb.remove_prefix(4);
  Label label{.blocking = !verb.starts_with('i') && !verb.ends_with("init") &&
                          !verb.ends_with("begin") && !mpi::EndsEarlierTransfers(Name(call)) &&
                          !StartsWithAny(verb, {"start", "wait", "test", "winpost", "pready"})};
  label.blocking |= verb == "improbe";  // It takes the message that it finds.
  if (verb.starts_with('i')) verb.remove_prefix(1);
  // In the forms with a count for each rank, a member may need nothing from another.
  const bool has_counts = verb.ends_with('v') || verb.ends_with('w') || verb == "reducescatter";
  if (StartsWithAny(verb, {"barrier", "all", "reducescatter"})) {
    label.transfer = has_counts ? TransferType::kCollective : TransferType::kSynchronising;
  } else if (StartsWithAny(verb, {"bcast", "reduce", "gather", "scatter", "scan", "exscan"})) {
    label.transfer = TransferType::kCollective;
  }
  return label;
}

std::string_view TakeTorchSuffixes(std::string_view name, Item& range) {
  TakeNumberAfter(", op_id = ", format::Field::kOpId, name, range);
  TakeNumberAfter(", seq = ", format::Field::kSeq, name, range);
  return name;
}

}  // namespace gpuprof::foreign
