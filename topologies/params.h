#pragma once

// A topology's `params`, and the text that refers to them as {param: NAME}.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "topologies/values.h"

namespace bulkhead::topologies {

class Params {
 public:
  // `budget` bounds the bytes that all uses together may expand to.
  Params(const Value& section, const std::map<std::string, std::string>& given, uint64_t budget);

  // Reads text that is written out, or given as {param: NAME} with an optional `prefix`.
  std::optional<std::string> Text(const Value& value, std::string_view expected = "text");

 private:
  void Declare(const Member& member, const std::map<std::string, std::string>& given);
  std::string Unknown(const std::string& name) const;

  // A param has no value if it has been reported as missing.
  std::map<std::string, std::optional<std::string>> values_;
  std::vector<std::string> names_;
  uint64_t budget_;
};

}  // namespace bulkhead::topologies
