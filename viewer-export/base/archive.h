// Turns values into bytes for another process of the same program, and back.
#pragma once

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

namespace gpuprof {

// `archive(a, b)` writes its arguments or replaces them with what it reads, so one list serves both
// ways. It takes numbers, Names, standard containers, and plain structs, whose members it finds by
// itself. Any other class needs a `void Carry(Archive&)`. A pointer does not compile.
class Archive {
 public:
  using Sink = std::function<void(std::string_view block)>;
  using Source = std::function<std::string()>;  // The blocks in order, and then empty ones.
  using Carrier = std::function<void(Archive&)>;

  static void Write(const Carrier& carry, Sink sink);
  static void Read(const Carrier& carry, Source source);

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
  void Members(Struct& value);

 private:
  struct Anything {
    template <typename T>
    operator T() const;
  };
  template <typename Struct, typename... Initialisers>
  static constexpr size_t CountMembers() {
    if constexpr (requires { Struct{Initialisers()..., Anything()}; }) {
      return CountMembers<Struct, Initialisers..., Anything>();
    } else {
      return sizeof...(Initialisers);
    }
  }
  template <typename Class>
  static Class DeclarerOf(void (Class::*carry)(Archive&));

  Archive() = default;

  template <typename T>
  void One(T& value);
  void One(Name& name);
  template <typename T>
  void One(std::optional<T>& value) {
    if (Count(value.has_value()) == 0) return value.reset();
    One(value ? *value : value.emplace());
  }
  template <typename T>
  void One(std::shared_ptr<T>& value) {
    if (value) throw std::logic_error("a shared value cannot be sent to another process");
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
  if constexpr (std::is_arithmetic_v<T> || std::is_enum_v<T>) {
    Bytes(&value, sizeof value);
  } else if constexpr (requires { value.Carry(*this); }) {
    static_assert(sizeof(decltype(DeclarerOf(&T::Carry))) == sizeof(T),
                  "a class that adds members to its base needs a Carry of its own");
    value.Carry(*this);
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

template <typename Struct>
void Archive::Members(Struct& value) {
  static_assert(std::is_aggregate_v<Struct>, "this type needs a Carry, or cannot be sent");
  constexpr size_t kCount = CountMembers<Struct>();
  static_assert(kCount <= 20, "add a line below");
#define GPUPROF_MEMBERS(count, ...)  \
  if constexpr (kCount == (count)) { \
    auto& [__VA_ARGS__] = value;     \
    (*this)(__VA_ARGS__);            \
  }
  GPUPROF_MEMBERS(1, a)
  GPUPROF_MEMBERS(2, a, b)
  GPUPROF_MEMBERS(3, a, b, c)
  GPUPROF_MEMBERS(4, a, b, c, d)
  GPUPROF_MEMBERS(5, a, b, c, d, e)
  GPUPROF_MEMBERS(6, a, b, c, d, e, f)
  GPUPROF_MEMBERS(7, a, b, c, d, e, f, g)
  GPUPROF_MEMBERS(8, a, b, c, d, e, f, g, h)
  GPUPROF_MEMBERS(9, a, b, c, d, e, f, g, h, i)
  GPUPROF_MEMBERS(10, a, b, c, d, e, f, g, h, i, j)
  GPUPROF_MEMBERS(11, a, b, c, d, e, f, g, h, i, j, k)
  GPUPROF_MEMBERS(12, a, b, c, d, e, f, g, h, i, j, k, l)
  GPUPROF_MEMBERS(13, a, b, c, d, e, f, g, h, i, j, k, l, m)
  GPUPROF_MEMBERS(14, a, b, c, d, e, f, g, h, i, j, k, l, m, n)
  GPUPROF_MEMBERS(15, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o)
  GPUPROF_MEMBERS(16, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p)
  GPUPROF_MEMBERS(17, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q)
  GPUPROF_MEMBERS(18, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r)
  GPUPROF_MEMBERS(19, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s)
  GPUPROF_MEMBERS(20, a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t)
#undef GPUPROF_MEMBERS
}

}  // namespace gpuprof
