#include "viewer-export/input/foreign/our_exports.h"

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/foreign/hash.h"
#include "viewer-export/model/mpi_calls.h"
#include "viewer-export/model/transfer.h"

namespace gpuprof::foreign {

using format::Field;
using format::Kind;
using format::TransferType;

void AddExportedTransfer(const ExportedTransfer& transfer, const Item& call, Recording& recording) {
  Label label = MpiTransferLabel(transfer.call);
  if (const NcclFunction* gloo = NcclFunctionIn(transfer.call);
      gloo != nullptr && transfer.call.starts_with("gloo:")) {
    label.transfer = gloo->type;
    // We record a start and a wait, where torch.profiler has one range.
    label.blocking = transfer.communicator == kGlooCommunicator;
  }
  // Only a collective's call says whether it synchronises.
  const auto* named = std::ranges::find(kTransferTypeNames, transfer.kind);
  if (named != std::end(kTransferTypeNames) && transfer.kind != "collective") {
    label.transfer = static_cast<TransferType>(named - kTransferTypeNames);
  }
  if (label.transfer == TransferType::kNone) label.transfer = TransferType::kCollective;
  label.communicator = transfer.communicator;
  label.communicator_size = transfer.members;
  const bool ends = mpi::IsProbe(Name(transfer.call)) ||
                    mpi::EndsEarlierTransfers(Name(transfer.call)) ||
                    (label.blocking && Transfer{&label}.IsIncoming());
  Item item{call.start, call.end, call.process, call.tid, recording.Intern(label)};
  item.kind = transfer.starts.value_or(!ends) ? Kind::kTransferStart : Kind::kTransferEnd;
  item.SetIf(Field::kBytes, transfer.bytes)
      .SetIf(Field::kPeer, transfer.peer)
      .SetIf(Field::kPayload, transfer.tag)
      .SetIf(Field::kSeq, transfer.number);
  recording.Add(item);
}

void MakePolls(Item& item, uint64_t count, uint64_t time_in_calls) {
  const uint64_t mean = time_in_calls / std::max<uint64_t>(count, 1);
  item.kind = Kind::kPolls;
  item.field_count = 0;
  item.Set(Field::kCount, count)
      .Set(Field::kPayload, time_in_calls)
      .Set(Field::kShortest, mean)
      .Set(Field::kLongest, mean);
}

void IdentifyExportedProcesses(Recording& recording, std::string_view run) {
  std::map<uint64_t, uint64_t> seen;  // A pid repeats after an exec.
  for (uint32_t i = 0; i < recording.ProcessCount(); ++i) {
    Process& process = recording[i].process;
    process.run = run;
    recording[i].has_rank = true;
    if (process.token != 0) continue;
    const uint64_t identity = Hash(Hash(run), Raw(process.rank), Raw(process.pid));
    process.token = Hash(identity, seen[identity]++);
  }
}

}  // namespace gpuprof::foreign
