// Nsight has a table for each kind of MPI call. They are put back in order, since a transfer's
// number counts those before it, and a wait refers to a request by a handle that is used again.
#include <algorithm>

#include "viewer-export/input/foreign/calls.h"
#include "viewer-export/input/nsight/session.h"
#include "viewer-export/model/mpi_calls.h"

namespace gpuprof::foreign {
namespace {

using format::Field;
using format::Kind;
using format::TransferType;

constexpr int64_t kAbsent = -1;  // Also MPI's wildcards, and its null process.

struct MpiRow {
  int64_t start, end;
  uint32_t process;
  Tid tid;
  Name name;
  int64_t communicator, tag, peer, sent, received, request;

  bool operator<(const MpiRow& other) const {
    return std::tie(process, start, tid) < std::tie(other.process, other.start, other.tid);
  }
};

struct MpiCommunicator {
  uint32_t size = 0;
  std::map<int64_t, int64_t> members;  // Ranks of the job by its own, as far as the file tells.
};

class MpiReader {
 public:
  explicit MpiReader(Session& session) : session_(session), recording_(session.recording) {}

  void Read() {
    session_.ForEach("MPI_COMMUNICATORS", [&](const TableRow& row) {
      MpiCommunicator& communicator = communicators_[row["commUid"]];
      communicator.size = row["size"];
      communicator.members[row["localRank"]] = row["rank"];
      if (const auto root = row.Find("groupRoot")) communicator.members.emplace(0, *root);
    });
    Sorter<MpiRow> rows;
    for (const char* table : {"MPI_P2P_EVENTS", "MPI_COLLECTIVES_EVENTS", "MPI_START_WAIT_EVENTS",
                              "MPI_OTHER_EVENTS"}) {
      session_.ForEachEvent(table, [&](const TableRow& row, Item& item) {
        const auto number = [&](const char* column) {
          return std::max(row.Find(column).value_or(kAbsent), kAbsent);
        };
        rows.Add({item.start, item.end, item.process, item.tid, session_.String(row, "textId"),
                  row["commUid"], number("tag"), std::max(number("remoteRank"), number("rootRank")),
                  number("size"), number("recvSize"), row["requestHandle"]});
      });
    }
    rows.Drain([&](const MpiRow& row) { Add(row); });
    session_.ForEach("MPI_RANKS", [&](const TableRow& row) {
      const auto process = session_.FindProcess(Session::PidOf(row["globalTid"]));
      if (!process || row["rank"] < 0) return;
      recording_[*process].has_rank = true;
      recording_[*process].process.rank = static_cast<Rank>(row["rank"]);
      recording_[*process].process.world_size = communicators_[format::kWorldCommunicator].size;
    });
    if (lacks_peers_) {
      recording_.Remark(
          "the file does not say whom some of its MPI messages were exchanged with, "
          "so their time is `unexplained_ns`");
    }
  }

 private:
  struct ProcessState {
    bool saw_init = false;  // So every transfer is here, and can be counted.
    std::map<std::array<int64_t, 4>, uint64_t> counts;
    std::set<int64_t> with_unknown_receives;  // Communicators.
    std::unordered_map<int64_t, std::vector<Item>> requests;
    std::unordered_map<int64_t, MpiRow> persistent;
  };

  void Add(const MpiRow& row) {
    if (row.process != latest_.process) process_ = {};
    // A call has a row for each of its requests.
    const bool is_further_row =
        !(latest_ < row) && row.name == latest_.name && row.end == latest_.end && row.request != 0;
    latest_ = row;
    if (!is_further_row) {
      Item call{row.start, row.end, row.process, row.tid,
                recording_.Intern({.name = row.name, .api = format::Api::kMpi})};
      call.kind = Kind::kCallBegin;
      recording_.Add(call);
    }
    const std::string_view name = row.name.View();
    if (name.starts_with("MPI_Init")) {
      process_.saw_init = true;
    } else if (name.ends_with("_init")) {
      process_.persistent[row.request] = row;
    } else if (mpi::StartsRequests(row.name)) {
      if (const auto found = process_.persistent.find(row.request);
          found != process_.persistent.end())
        Start(found->second, row);
    } else if (name == "MPI_Wait" || name == "MPI_Waitall") {  // The others may complete none.
      Complete(row);
    } else {
      Start(row, row);
    }
  }

  // As the library counts them: a rank's own share, where Nsight multiplies by the members.
  static int64_t CollectiveBytes(const MpiRow& row, uint32_t members) {
    const auto has = [&](std::string_view part) {
      return row.name.View().find(part) != std::string_view::npos;
    };
    if (has("llreduce") || has("llgather")) return members == 0 ? kAbsent : row.sent / members;
    return has("cast") || (has("catter") && !has("educe")) ? row.received : row.sent;
  }

  void Start(const MpiRow& described, const MpiRow& call) {
    const std::string_view name = described.name.View();
    const auto has = [&](std::string_view part) { return name.find(part) != name.npos; };
    Label label = MpiTransferLabel(name);
    const bool is_collective = label.transfer != TransferType::kNone;
    if (!is_collective && !has("end") && !has("ecv")) return;
    if (!is_collective) label.transfer = has("end") ? TransferType::kSend : TransferType::kReceive;
    const MpiCommunicator& communicator = communicators_[described.communicator];
    const bool is_named = described.communicator != 0;
    label.communicator =
        is_named ? static_cast<CommunicatorId>(described.communicator) : kUnnamedCommunicator;
    label.communicator_size = communicator.size;
    std::optional<int64_t> peer;
    if (label.communicator == CommunicatorId::kWorld && described.peer != kAbsent) {
      peer = described.peer;
    } else if (is_named && communicator.members.contains(described.peer)) {
      peer = communicator.members.at(described.peer);
    }

    Item item{call.start, call.end, call.process, call.tid};
    const bool is_receive = label.transfer == TransferType::kReceive;
    item.kind = is_receive && label.blocking ? Kind::kTransferEnd : Kind::kTransferStart;
    item.SetIf(Field::kPeer, peer);
    // A receive that does not block has only the size of its buffer.
    const int64_t bytes = is_collective ? CollectiveBytes(described, communicator.size)
                          : is_receive && !label.blocking ? kAbsent
                                                          : described.sent;
    if (is_receive && !label.blocking) recording_.LeaveOut("the sizes of the buffers of MPI_Irecv");
    if (bytes > 0) item.Set(Field::kBytes, bytes);
    if (is_collective) {
      if (label.transfer == TransferType::kSynchronising && described.sent == 0)
        label.transfer = TransferType::kCollective;
      label.unnumbered = !(process_.saw_init && is_named) && label.blocking;
      if (process_.saw_init && is_named)
        item.Set(Field::kSeq, ++process_.counts[{described.communicator}]);
    } else {
      NumberMessage(described, peer, is_receive, item);
      // Its row tells only of the send.
      if (has("endrecv")) process_.with_unknown_receives.insert(described.communicator);
    }
    item.label = recording_.Intern(label);
    recording_.Add(item);
    if (has("endrecv")) {
      label.transfer = TransferType::kReceive;
      Item receive{call.start, call.end, call.process, call.tid, recording_.Intern(label)};
      receive.kind = Kind::kTransferEnd;
      recording_.Add(receive);
      lacks_peers_ = true;
    }
    if (!label.blocking) Await(call.request, item);
  }

  // After a receive that may have taken any message, the counts of the others may be behind.
  void NumberMessage(const MpiRow& row, std::optional<int64_t> peer, bool is_receive, Item& item) {
    if (row.tag != kAbsent) item.Set(Field::kPayload, row.tag);
    if (!peer || row.tag == kAbsent) {
      lacks_peers_ = true;
      if (is_receive) process_.with_unknown_receives.insert(row.communicator);
    } else if (process_.saw_init &&
               !(is_receive && process_.with_unknown_receives.contains(row.communicator))) {
      item.Set(Field::kSeq,
               ++process_.counts[{row.communicator, is_receive ? 1 : 2, *peer, row.tag}]);
    }
  }

  // Requests that are done at once share a handle, and one that a test completed is never taken.
  void Await(int64_t request, const Item& transfer) {
    constexpr size_t kMostPerHandle = 1024;
    std::vector<Item>& started = process_.requests[request];
    if (started.size() == kMostPerHandle)
      started.erase(started.begin(), started.begin() + kMostPerHandle / 2);
    started.push_back(transfer);
  }

  void Complete(const MpiRow& wait) {
    const auto found = process_.requests.find(wait.request);
    if (found == process_.requests.end()) return;
    Item item = found->second.back();
    found->second.pop_back();
    if (found->second.empty()) process_.requests.erase(found);
    item.start = wait.start;
    item.end = wait.end;
    item.tid = wait.tid;
    item.kind = Kind::kTransferEnd;
    recording_.Add(item);
  }

  Session& session_;
  Recording& recording_;
  std::map<int64_t, MpiCommunicator> communicators_;
  ProcessState process_;
  MpiRow latest_{};
  bool lacks_peers_ = false;
};

}  // namespace

void ReadMpi(Session& session) { MpiReader(session).Read(); }

}  // namespace gpuprof::foreign
