#pragma once

#include <cstddef>
#include <optional>
#include <vector>

namespace gpuprof {

// Answers that are slow to find, for the latest questions. A program's loop asks the same few again
// and again, and this is far quicker than a hash table that keeps them all.
template <typename Question, typename Answer, size_t kSize = 256>
class Recent {
 public:
  // `hash` need only differ in its low bits for most questions.
  template <typename Find>
  [[gnu::always_inline]] Answer Get(size_t hash, const Question& question, const Find& find) {
    std::optional<Entry>& entry = entries_[hash % kSize];
    if (!entry || entry->question != question) [[unlikely]] {
      entry = Entry{question, find()};
    }
    return entry->answer;
  }

  void Clear() { entries_.assign(kSize, std::nullopt); }

 private:
  struct Entry {
    Question question;
    Answer answer;
  };

  std::vector<std::optional<Entry>> entries_{kSize};
};

}  // namespace gpuprof
