#pragma once

// The JSON that providers are sent, and that they answer.

#include <functional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/result.h"
#include "topologies/values.h"

namespace bulkhead::providers {

// Keys, and values that are JSON already.
using JsonFields = std::vector<std::pair<std::string, std::string>>;

std::string JsonText(std::string_view text);
std::string JsonList(const std::vector<std::string>& values);
std::string JsonObject(const JsonFields& fields);
std::string JsonSeconds(Duration duration);

// Calls `read` with the object that is the answer to `verb`. Fails with all that is reported there.
Result<void> ReadAnswer(std::string_view verb, std::string_view printed,
                        const std::function<void(const topologies::Value&)>& read);

std::vector<std::string> ReadTexts(const topologies::Value& list);

}  // namespace bulkhead::providers
