// Spreads any bytes over the parts of a small spool that recovery reads.
#include <cstdlib>
#include <cstring>
#include <vector>

#include "collector/format/framing.h"
#include "collector/format/spool_layout.h"
#include "collector/format/spool_recovery.h"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  using namespace gpuprof::format;
  constexpr size_t kRingWords = 64, kDictionaryWords = 128;
  static std::vector<uint64_t> words((kSpoolHeaderBytes + ChannelBytes(kRingWords, 0)) / 8);
  auto& header = *reinterpret_cast<SpoolHeader*>(words.data());
  auto& channel = *reinterpret_cast<ChannelHeader*>(&words[kSpoolHeaderBytes / 8]);
  header.magic = kSpoolMagic;
  header.version = kSpoolVersion;
  header.size = 8 * words.size();
  channel = {.ring_words = kRingWords, .dictionary_words = kDictionaryWords, .head = 16};

  // The input changes the above by exclusive or, so zeros give a valid spool.
  const auto flip = [&](void* target, size_t bytes) {
    for (size_t i = 0; i < bytes && size > 0; ++i, --size)
      static_cast<uint8_t*>(target)[i] ^= *data++;
  };
  const auto fill = [&](void* target, size_t bytes) {
    std::memset(target, 0, bytes);
    flip(target, bytes);
  };
  flip(&channel, offsetof(ChannelHeader, padding));
  flip(&header.size, sizeof header.size);
  fill(&header.state, 4 * sizeof(uint64_t));
  fill(&channel + 1, 8 * (kRingWords + kDictionaryWords));
  fill(header.tables.modules, 64);
  fill(header.tables.losses, 16);
  fill(header.tables.notices, 16);
  fill(&header.process, 16);
  for (Checkpoint& checkpoint : header.checkpoints) fill(&checkpoint, sizeof checkpoint);

  const SpoolTail tail =
      RecoverSpool({reinterpret_cast<char*>(words.data()), 8 * words.size()}, 0, size % 2 != 0);
  for (std::string_view rest = tail.frames; !rest.empty();) {
    const auto frame = ParseFrameHeader(rest);
    if (!frame || !PayloadIsIntact(*frame, rest.substr(sizeof *frame, frame->size))) abort();
    rest.remove_prefix(sizeof *frame + frame->size);
  }
  return 0;
}
