#include "tests/replay/trace_json.h"

#include <charconv>
#include <stdexcept>
#include <vector>

namespace gpuprof::replay {
namespace {

using nlohmann::json;

class Builder final : public json::json_sax_t {
 public:
  explicit Builder(const std::function<void(const json&)>& on_event) : on_event_(on_event) {}

  json TakeDocument() { return std::move(document_); }

  bool null() override { return Place(nullptr); }
  bool boolean(bool value) override { return Place(value); }
  bool number_integer(int64_t value) override { return Place(value); }
  bool number_unsigned(uint64_t value) override { return Place(value); }
  bool number_float(double /*value*/, const std::string& digits) override { return Place(digits); }
  bool string(std::string& value) override { return Place(std::move(value)); }
  bool binary(json::binary_t& /*value*/) override { return false; }

  bool key(std::string& name) override {
    key_ = std::move(name);
    return true;
  }

  bool start_object(size_t /*size*/) override {
    open_.push_back(Place(json::object()));
    return true;
  }

  bool start_array(size_t /*size*/) override {
    const bool events = open_.empty() || (open_.size() == 1 && key_ == "traceEvents");
    open_.push_back(Place(json::array()));
    if (events) events_ = open_.back();
    return true;
  }

  bool end_object() override {
    open_.pop_back();
    if (!open_.empty() && open_.back() == events_) {
      on_event_(events_->back());
      events_->clear();
    }
    return true;
  }

  bool end_array() override {
    open_.pop_back();
    return true;
  }

  bool parse_error(size_t position, const std::string& /*token*/,
                   const json::exception& /*error*/) override {
    throw std::runtime_error("the JSON is damaged or cut short at byte " +
                             std::to_string(position));
  }

 private:
  json* Place(json value) {
    if (open_.empty()) return &(document_ = std::move(value));
    if (open_.back()->is_object()) return &((*open_.back())[key_] = std::move(value));
    return &open_.back()->emplace_back(std::move(value));
  }

  const std::function<void(const json&)>& on_event_;
  json document_;
  std::vector<json*> open_;
  json* events_ = nullptr;
  std::string key_;
};

}  // namespace

json ReadTraceJson(const std::string& text, const std::function<void(const json&)>& on_event) {
  Builder builder(on_event);
  json::sax_parse(text, &builder);
  return builder.TakeDocument();
}

std::optional<int64_t> ParseDecimal(std::string_view text, int shift) {
  const bool negative = text.starts_with('-');
  if (negative) text.remove_prefix(1);
  if (const size_t e = text.find_first_of("eE"); e != std::string_view::npos) {
    const std::string_view power = text.substr(e + (text.substr(e + 1).starts_with('+') ? 2 : 1));
    int16_t exponent = 0;
    if (std::from_chars(power.begin(), power.end(), exponent).ec != std::errc())
      return std::nullopt;
    shift += exponent;
    text = text.substr(0, e);
  }
  std::string digits(text);
  const size_t point = std::min(digits.find('.'), digits.size());
  digits.erase(point, 1);
  if (digits.empty() || digits.find_first_not_of("0123456789") != std::string::npos) {
    return std::nullopt;
  }
  const int64_t whole_digits = static_cast<int64_t>(point) + shift;
  if (whole_digits < 0) return 0;
  digits.resize(whole_digits + 1, '0');
  int64_t value = 0;
  if (std::from_chars(digits.data(), digits.data() + whole_digits, value).ec ==
      std::errc::result_out_of_range) {
    return std::nullopt;
  }
  if (digits.back() >= '5' && __builtin_add_overflow(value, 1, &value)) return std::nullopt;
  return negative ? -value : value;
}

}  // namespace gpuprof::replay
