#include "viewer-export/input/gprof/packed_symbols.h"

#include <protozero/pbf_builder.hpp>
#include <unordered_map>

#include "viewer-export/input/gprof/frame_status.h"
#include "viewer-export/input/gprof/messages.h"
#include "viewer-export/input/gprof/wire.h"

namespace gpuprof {
namespace {

using format::FrameTag;
using protozero::pbf_builder;

enum class SymbolsTag : uint32_t { kModule = 1, kTexts = 2, kAddresses = 3 };
enum class AddressTag : uint32_t { kAddress = 1, kFunction = 2, kFile = 3, kLine = 4 };

// One more address adds at most 2 * kMaxInlineDepth * kMaxTextBytes, which still fits a frame.
constexpr size_t kTargetBytes = 512 << 10;
constexpr size_t kMaxTextBytes = 8 << 10;

void ParseAddress(std::string_view message, const std::vector<Name>& texts,
                  std::map<uint64_t, SourceFrames>& addresses) {
  uint64_t address = 0;
  Varints functions, files, lines;
  ForEachField<AddressTag>(message, [&](AddressTag tag, const WireField& field) {
    if (tag == AddressTag::kAddress) address = field.number;
    if (tag == AddressTag::kFunction) functions = Varints(field.bytes);
    if (tag == AddressTag::kFile) files = Varints(field.bytes);
    if (tag == AddressTag::kLine) lines = Varints(field.bytes);
  });
  SourceFrames frames;
  while (!functions.Empty() && frames.size() < kMaxInlineDepth) {
    frames.push_back({Indexed(texts, functions.Next()), Indexed(texts, files.Next()),
                      static_cast<uint32_t>(lines.Next())});
  }
  if (!frames.empty()) addresses[address] = std::move(frames);
}

// Returns false, having added what came before the fault, if the message is malformed.
bool ParseSymbols(std::string_view message, ResolvedAddresses& symbols) try {
  Module module;
  std::vector<Name> texts(1);
  ForEachField<SymbolsTag>(message, [&](SymbolsTag tag, const WireField& field) {
    if (tag == SymbolsTag::kModule) module = ParseModule(field.bytes);
    if (tag == SymbolsTag::kTexts) texts.emplace_back(field.Text());
  });
  auto& addresses = symbols[module];
  ForEachField<SymbolsTag>(message, [&](SymbolsTag tag, const WireField& field) {
    if (tag == SymbolsTag::kAddresses) ParseAddress(field.bytes, texts, addresses);
  });
  return true;
} catch (const MalformedMessage&) {
  return false;
}

// Returns false, as ParseSymbols does, for a malformed Frame message.
bool AddFunctions(std::string_view frame, RecordedFunctions& functions) try {
  using Tag = format::FunctionsTag;
  ForEachField<FrameTag>(frame, [&](FrameTag frame_tag, const WireField& message) {
    if (frame_tag != FrameTag::kFunctions) return;
    std::multimap<uint64_t, RecordedFunction>* of_module = nullptr;
    uint64_t start = 0, size = 0;
    ForEachField<Tag>(message.bytes, [&](Tag tag, const WireField& field) {
      if (tag == Tag::kModule) of_module = &functions[ParseModule(field.bytes)];
      if (tag == Tag::kStart) start = field.number;
      if (tag == Tag::kSize) size = field.number;
      if (tag == Tag::kName && of_module != nullptr) {
        of_module->insert({start, {size, std::string(field.Text())}});
      }
    });
  });
  return true;
} catch (const MalformedMessage&) {
  return false;
}

// Builds one Symbols message.
class SymbolsEncoder {
 public:
  explicit SymbolsEncoder(const Module& module) {
    pbf_builder<SymbolsTag>(message_).add_message(SymbolsTag::kModule, Encode(module));
  }

  void Add(uint64_t address, const SourceFrames& frames) {
    std::vector<uint32_t> functions, files, lines;
    for (const SourceFrame& frame : frames) {
      functions.push_back(IndexOf(frame.function));
      files.push_back(IndexOf(frame.file));
      lines.push_back(frame.line);
    }
    pbf_builder<SymbolsTag> symbols(message_);
    pbf_builder<AddressTag> entry(symbols, SymbolsTag::kAddresses);
    entry.add_uint64(AddressTag::kAddress, address);
    entry.add_packed_uint32(AddressTag::kFunction, functions.begin(), functions.end());
    entry.add_packed_uint32(AddressTag::kFile, files.begin(), files.end());
    entry.add_packed_uint32(AddressTag::kLine, lines.begin(), lines.end());
  }

  const std::string& Message() const { return message_; }

 private:
  uint32_t IndexOf(Name text) {
    if (text.Empty()) return 0;
    const auto [found, is_new] = indexes_.try_emplace(text, indexes_.size() + 1);
    if (is_new) {
      const std::string_view bytes = text.View().substr(0, kMaxTextBytes);
      pbf_builder<SymbolsTag>(message_).add_bytes(SymbolsTag::kTexts, bytes.data(), bytes.size());
    }
    return found->second;
  }

  std::string message_;
  std::unordered_map<Name, uint32_t> indexes_;
};

}  // namespace

ResolvedAddresses ReadPackedSymbols(const TraceFile& file) {
  ResolvedAddresses symbols;
  if (!file.symbols_at) return symbols;
  FrameReader reader(file.bytes);
  for (auto frame = reader.After(*file.symbols_at); frame; frame = reader.After(frame->end)) {
    if (!ParseFrameStatus(frame->message)) continue;
    ForEachField<FrameTag>(frame->message, [&](FrameTag tag, const WireField& field) {
      if (tag == kSymbolsTag) ParseSymbols(field.bytes, symbols);
    });
  }
  return symbols;
}

RecordedFunctions ReadRecordedFunctions(const TraceFile& file) {
  RecordedFunctions functions;
  FrameReader reader(file.bytes);
  for (auto frame = reader.After(0); frame; frame = reader.After(frame->end)) {
    AddFunctions(frame->message, functions);
  }
  return functions;
}

std::vector<std::string> EncodePackedSymbols(const ResolvedAddresses& symbols) {
  std::vector<std::string> frames;
  for (const auto& [module, addresses] : symbols) {
    for (auto next = addresses.begin(); next != addresses.end();) {
      if (frames.empty() || frames.back().size() >= kTargetBytes) frames.emplace_back();
      SymbolsEncoder encoder(module);
      do {
        encoder.Add(next->first, next->second);
      } while (++next != addresses.end() && encoder.Message().size() < kTargetBytes);
      pbf_builder<FrameTag>(frames.back()).add_message(kSymbolsTag, encoder.Message());
    }
  }
  return frames;
}

}  // namespace gpuprof
