// Nsight Systems as an input: its SQLite exports, its reports, and our own export in its layout.
#include "viewer-export/input/gprof/source.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>

#include "viewer-export/base/error.h"
#include "viewer-export/base/output.h"
#include "viewer-export/base/scratch_file.h"
#include "viewer-export/input/foreign/byte_stream.h"
#include "viewer-export/input/input_format.h"
#include "viewer-export/input/nsight/report_file.h"
#include "viewer-export/input/nsight/session.h"

namespace gpuprof {
namespace foreign {
namespace {

constexpr size_t kMagicBytes = 64;

bool StartsAsSqlite(std::string_view head) { return head.starts_with("SQLite format 3"); }

bool HasNsightTables(const Tables& tables) {
  return tables.Has("StringIds") || tables.Has("NVTX_EVENTS") ||
         tables.Has("CUPTI_ACTIVITY_KIND_KERNEL");
}

// SQLite and nsys need files with names. Only the owner can enter it.
class ScratchFolder {
 public:
  ScratchFolder() : path_(TemporaryFolder() + "/gpuprof-XXXXXX") {
    if (mkdtemp(path_.data()) != nullptr) return;
    throw Error(
        fmt::format("cannot use a temporary folder in {}: {}; set TMPDIR to a folder with room",
                    TemporaryFolder(), std::strerror(errno)));
  }
  ScratchFolder(const ScratchFolder&) = delete;
  ~ScratchFolder() {
    std::error_code ignored;
    std::filesystem::remove_all(path_, ignored);
  }

  std::string File(std::string_view name) const { return fmt::format("{}/{}", path_, name); }

 private:
  std::string path_;
};

void Decompress(ByteStream& stream, const std::string& target) try {
  const std::unique_ptr<Output> output = FileOutput(target);
  std::string bytes(1 << 20, '\0');
  while (const size_t size = stream.Read(bytes.data(), bytes.size())) {
    *output << std::string_view(bytes).substr(0, size);
  }
  output->Finish();
} catch (const Error& error) {
  throw Error(std::string(error.what()) + "; set TMPDIR to a folder with room");
}

// The open database outlives any copy that was made, so that a kill leaves nothing behind.
Tables OpenTables(const std::string& path, bool is_report, Recording& recording) {
  ByteStream stream(path);
  if (!is_report && !stream.IsCompressed()) return {path, path};
  const ScratchFolder folder;
  const std::string database = folder.File("export.sqlite");
  if (!is_report) {
    Decompress(stream, database);
  } else if (stream.IsCompressed() || !(path.ends_with(".nsys-rep") || path.ends_with(".qdrep"))) {
    Decompress(stream, folder.File("report.nsys-rep"));  // nsys goes by the name.
    ExportReport(folder.File("report.nsys-rep"), database, path);
  } else {
    ExportReport(path, database, path);
  }
  if (!stream.Damage().empty())
    recording.ReportLoss(path + " is cut short or damaged: " + stream.Damage());
  return {database, path};
}

Content RecogniseNsight(const std::string& path, std::string_view head) {
  if (StartsAsReport(head)) return Content::kRecording;
  if (!StartsAsSqlite(head)) return Content::kOther;
  if (ByteStream(path).IsCompressed()) return Content::kRecording;
  const Tables tables(path, path);
  if (tables.Has("GPUPROF_PROCESSES")) return Content::kOurExport;
  return HasNsightTables(tables) ? Content::kRecording : Content::kOther;
}

std::vector<Trace> OpenNsight(const std::string& path) {
  const std::string head = HeadOf(path, kMagicBytes);
  if (!StartsAsSqlite(head) && !StartsAsReport(head)) return {};
  Recording recording(path, format::Importer::kNsight);
  Tables tables = OpenTables(path, StartsAsReport(head), recording);
  if (!HasNsightTables(tables)) {
    throw Error(!tables.Damage().empty()
                    ? tables.Damage() + "; export it again"
                    : path + " is a SQLite file, but has none of Nsight Systems' tables");
  }
  Session session(tables, recording);
  ReadRangesAndSamples(session);
  session.is_ours ? ReadOurTables(session) : ReadMpi(session);
  ReadCuda(session);
  session.Finish();
  return std::move(recording).Finish();
}

}  // namespace
}  // namespace foreign

extern constexpr InputFormat kNsightInput{
    .is_listed = [](std::string_view path) { return path.ends_with(".nsys-rep"); },
    .recognise = foreign::RecogniseNsight,
    .open = foreign::OpenNsight,
    .make_empty_source = MakeEmptyGprofSource};

}  // namespace gpuprof
