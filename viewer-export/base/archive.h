// Serialises values for another process of the same program.
#pragma once

#include <boost/pfr/core.hpp>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <tuple>
#include <type_traits>
#include <unordered_map>
#include <vector>

#include "viewer-export/base/name.h"
#include "viewer-export/base/uint128.h"

namespace gpuprof {

// `archive(a, b)` writes its arguments or replaces them with what it reads, so one list serves both
// ways. It takes numbers, Names, standard containers, and plain structs, whose members Boost.PFR
// finds. Any other class needs a `void Serialise(Archive&)`. A pointer does not compile.
class Archive {
 public:
  using Sink = std::function<void(std::string_view block)>;
  using Source = std::function<std::string()>;  // The blocks in order, and then empty ones.
  using Serialiser = std::function<void(Archive&)>;

  static void Write(const Serialiser& serialise, Sink sink);
  static void Read(const Serialiser& serialise, Source source);

  bool IsReading() const { return source_ != nullptr; }

  template <typename... Values>
  void operator()(Values&... values) {
    (One(values), ...);
  }
  // Returns the writer's count.
  size_t Count(size_t count) {
    One(count);
    return count;
  }
  void Bytes(void* bytes, size_t size);
  template <typename Struct>
  void Members(Struct& value) {
    static_assert(std::is_aggregate_v<Struct>, "this type needs a Serialise, or cannot be sent");
    boost::pfr::for_each_field(value, [this](auto& member) { One(member); });
  }

 private:
  template <typename Class>
  static Class DeclarerOf(void (Class::*serialise)(Archive&));

  Archive() = default;

  template <typename T>
  void One(T& value);
  void One(Name& name);
  template <typename T>
  void One(std::optional<T>& value) {
    if (Count(value.has_value()) == 0) return value.reset();
    One(value ? *value : value.emplace());
  }
  template <typename Container>
  void Keyed(Container& container);

  Sink sink_;
  Source source_;
  std::string block_;
  size_t read_ = 0;  // Of `block_`.
  // A name's text goes only once.
  std::unordered_map<Name, size_t> numbers_;
  std::vector<Name> names_;
};

template <typename T>
void Archive::One(T& value) {
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T> || std::is_same_v<T, Uint128>) {
    Bytes(&value, sizeof value);
  } else if constexpr (requires { value.Serialise(*this); }) {
    static_assert(sizeof(decltype(DeclarerOf(&T::Serialise))) == sizeof(T),
                  "a class that adds members to its base needs a Serialise of its own");
    value.Serialise(*this);
  } else if constexpr (requires { typename T::key_type; }) {
    Keyed(value);
  } else if constexpr (requires { value.resize(0); }) {
    value.resize(Count(value.size()));
    if constexpr (std::is_arithmetic_v<typename T::value_type>) {
      Bytes(value.data(), value.size() * sizeof value[0]);
    } else {
      for (auto& element : value) One(element);
    }
  } else if constexpr (requires { std::tuple_size<T>::value; }) {
    std::apply(*this, value);
  } else {
    Members(value);
  }
}

template <typename Container>
void Archive::Keyed(Container& container) {
  constexpr bool kIsMap = requires { typename Container::mapped_type; };
  const size_t count = Count(container.size());
  if (IsReading()) container.clear();
  auto entry = container.begin();
  for (size_t i = 0; i < count; ++i) {
    typename Container::key_type key{};
    if constexpr (kIsMap) {
      if (!IsReading()) key = entry->first;
      One(key);
      One(IsReading() ? container[key] : entry++->second);
    } else {
      if (!IsReading()) key = *entry++;
      One(key);
      if (IsReading()) container.insert(key);
    }
  }
}

}  // namespace gpuprof
