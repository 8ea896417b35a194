// Chrome's JSON as an input: the traces of torch.profiler, and our own export.
#include "viewer-export/input/gprof/source.h"

#include "viewer-export/input/foreign/byte_stream.h"
#include "viewer-export/input/input_format.h"
#include "viewer-export/input/kineto/readers.h"

namespace gpuprof {
namespace foreign {
namespace {

// Its first event names its producer, with its keys in any order.
bool IsChromeExport(std::string_view head) {
  constexpr size_t kFirstEventBytes = 300;
  const size_t events = head.find("\"traceEvents\"");
  const std::string_view first = events == head.npos ? "" : head.substr(events, kFirstEventBytes);
  return first.find("\"producer\"") != first.npos && first.find("\"gpuprof\"") != first.npos;
}

Content RecogniseJson(const std::string& /*path*/, std::string_view head) {
  if (!StartsAsTraceJson(head)) return Content::kOther;
  return IsChromeExport(head) ? Content::kOurExport : Content::kRecording;
}

std::vector<Trace> OpenJson(const std::string& path) {
  const std::string head = HeadOf(path, kHeadBytes);
  if (!StartsAsJson(head)) return {};
  const bool is_ours = IsChromeExport(head);
  Recording recording(path, is_ours ? format::Importer::kChromeExport : format::Importer::kKineto);
  const auto reader = is_ours ? MakeChromeExportReader(recording) : MakeTorchTraceReader(recording);
  const TraceJsonOutcome outcome = ReadTraceJson(path, *reader);
  recording.is_cut_short = outcome.is_cut_short;
  for (const std::string& loss : outcome.losses) recording.ReportLoss(loss);
  reader->Finish();
  return std::move(recording).Finish();
}

}  // namespace
}  // namespace foreign

extern constexpr InputFormat kKinetoInput{
    .is_listed = [](std::string_view path) { return path.ends_with(".pt.trace.json"); },
    .recognise = foreign::RecogniseJson,
    .open = foreign::OpenJson,
    .make_empty_source = MakeEmptyGprofSource};

}  // namespace gpuprof
