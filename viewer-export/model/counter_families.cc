#include "viewer-export/model/counter_families.h"

#include <algorithm>
#include <cctype>

#include "viewer-export/base/counters.h"

namespace gpuprof {
namespace {

// A name that begins with its number would have nothing left to say.
bool HasDigit(Name name) {
  const size_t first = name.View().find_first_of("0123456789");
  return first != std::string::npos && first != 0;
}

// "step3" counts, but "conv3" is the name of a layer.
Name FamilyOf(Name name) {
  constexpr std::string_view kCounted[] = {"step",  "iter", "iteration", "batch",
                                           "epoch", "req",  "request",   "frame"};
  std::string word;
  for (const unsigned char letter : name.View()) {
    const auto ends_word = [&](std::string_view counted) { return word.ends_with(counted); };
    if (std::isdigit(letter) != 0 && std::ranges::any_of(kCounted, ends_word)) {
      return WithoutNumbers(name);
    }
    word += static_cast<char>(std::tolower(letter));
  }
  return WithoutCounter(name);
}

}  // namespace

bool CounterFamilies::MayCount(const Label& label) {
  if (label.index >= has_digit_.size()) has_digit_.resize(label.index + 1);
  std::optional<bool>& has_digit = has_digit_[label.index];
  if (!has_digit) has_digit = HasDigit(label.name);
  return *has_digit;
}

// The operators that emit_nvtx shows as ranges are told apart by numbers, as Inductor's are.
void CounterFamilies::Add(const Annotation& annotation, Tid tid) {
  const bool is_operator =
      annotation.Has(format::Field::kSeq) || annotation.Has(format::Field::kOpId);
  if (!is_operator && MayCount(*annotation.label)) ++uses_[{annotation.label->name, tid}];
}

void CounterFamilies::Add(Name name, Tid tid) {
  if (HasDigit(name)) ++uses_[{name, tid}];
}

void CounterFamilies::Finish(size_t least_names) {
  struct Family {
    uint64_t names = 0, most_uses = 0;
  };
  std::unordered_map<Name, Family> families;
  for (const auto& [use, count] : std::exchange(uses_, {})) {
    const auto [member, is_new] = families_.try_emplace(use.first);
    if (is_new) member->second = FamilyOf(use.first);
    Family& family = families[member->second];
    family.most_uses = std::max(family.most_uses, count);
    family.names += is_new;
  }
  for (auto member = families_.begin(); member != families_.end();) {
    const Family& family = families.at(member->second);
    const bool counts = family.names >= least_names && family.names > family.most_uses;
    member = counts ? std::next(member) : families_.erase(member);
  }
}

}  // namespace gpuprof
