#include "viewer-export/base/name.h"

#include <mutex>
#include <unordered_set>

namespace gpuprof {
namespace {

struct TextHash : std::hash<std::string_view> {
  using is_transparent = void;
};

struct Pool {
  std::mutex mutex;
  std::unordered_set<std::string, TextHash, std::equal_to<>> texts;
};

Pool& ThePool() {
  static Pool& pool = *new Pool;  // Freeing a million names would only delay the exit.
  return pool;
}

}  // namespace

Name::Name(std::string_view text) {
  if (text.empty()) return;
  Pool& pool = ThePool();
  const std::lock_guard lock(pool.mutex);
  auto found = pool.texts.find(text);
  if (found == pool.texts.end()) found = pool.texts.emplace(text).first;
  text_ = &*found;
}

void Name::ForgetAll() { ThePool().texts.clear(); }

}  // namespace gpuprof
