#include "base/cli/command.h"

#include <charconv>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::cli {

Parameter Parameter::Flag(std::string_view name, std::string_view help) {
  return {.kind = Kind::kFlag, .name = name, .help = help};
}

Parameter Parameter::Option(std::string_view name, std::string_view value, std::string_view help) {
  return {.kind = Kind::kOption, .name = name, .value = value, .help = help};
}

Parameter Parameter::Positional(std::string_view name, std::string_view help) {
  return {.kind = Kind::kPositional, .name = name, .help = help, .required = true};
}

Parameter Parameter::Trailing(std::string_view name, std::string_view help) {
  return {.kind = Kind::kTrailing, .name = name, .help = help, .required = true, .repeated = true};
}

Parameter Parameter::Optional() const {
  Parameter optional = *this;
  optional.required = false;
  return optional;
}

Parameter Parameter::Repeated() const {
  Parameter many = *this;
  many.repeated = true;
  return many;
}

void Arguments::Add(std::string_view name, std::string value) {
  values_[std::string(name)].push_back(std::move(value));
}

bool Arguments::Has(std::string_view name) const { return values_.contains(name); }

const std::string& Arguments::Text(std::string_view name) const {
  static const std::string kNone;
  return Has(name) ? List(name).back() : kNone;
}

std::optional<std::string> Arguments::Find(std::string_view name) const {
  if (!Has(name)) return std::nullopt;
  return Text(name);
}

const std::vector<std::string>& Arguments::List(std::string_view name) const {
  static const std::vector<std::string> kNone;
  const auto found = values_.find(name);
  return found == values_.end() ? kNone : found->second;
}

Result<std::optional<Duration>> Arguments::FindDuration(std::string_view name) const {
  if (!Has(name)) return std::nullopt;
  const Result<Duration> duration = ParseDuration(Text(name));
  if (!duration) return Fail(Code::kInvalid, "{}: {}", name, duration.error().message);
  return *duration;
}

Result<std::optional<uint64_t>> Arguments::FindNumber(std::string_view name) const {
  if (!Has(name)) return std::nullopt;
  BH_ASSIGN(const uint64_t number, ParseNumber(name, Text(name)));
  return number;
}

Result<uint64_t> ParseNumber(std::string_view name, std::string_view text) {
  uint64_t number = 0;
  const auto parsed = std::from_chars(text.begin(), text.end(), number);
  if (parsed.ec == std::errc() && parsed.ptr == text.end()) return number;
  return Fail(Code::kInvalid, "{}: \"{}\" is not a whole number from 0 up", name, Excerpt(text));
}

}  // namespace bulkhead::cli
