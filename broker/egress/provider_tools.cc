#include "broker/egress/provider_tools.h"

#include <algorithm>
#include <array>
#include <span>

#include "base/format.h"
#include "base/text.h"
#include "broker/egress/http.h"

namespace bulkhead::egress {
namespace {

using Words = std::span<const std::string_view>;

// Tools that the agent runs itself, or that stay within the provider and its own files. A type that
// is not here is refused, since providers keep adding tools. Each may end in a version's date.
constexpr auto kOfflineTools = std::to_array<std::string_view>({"advisor",
                                                                "apply_patch",
                                                                "bash",
                                                                "browser_toolset",
                                                                "clock",
                                                                "computer",
                                                                "computer_toolset",
                                                                "computer_use_preview",
                                                                "custom",
                                                                "file_search",
                                                                "function",
                                                                "local_shell",
                                                                "memory",
                                                                "namespace",
                                                                "programmatic_tool_calling",
                                                                "shell",
                                                                "text_editor",
                                                                "tool_search",
                                                                "tool_search_tool_bm25",
                                                                "tool_search_tool_regex",
                                                                "video_read",
                                                                "wait"});

// The keys below are spelt as PlainKey gives them.
constexpr auto kOfflineGeminiTools =
    std::to_array<std::string_view>({"computeruse", "filesearch", "functiondeclarations"});
// Gateways pass these tools on to Gemini from the other formats.
constexpr auto kOnlineGeminiTools = std::to_array<std::string_view>(
    {"enterprisewebsearch", "googlemaps", "googlesearch", "googlesearchretrieval", "urlcontext"});
// Options of Anthropic, OpenAI and the APIs that extend OpenAI's.
constexpr auto kOnlineOptions =
    std::to_array<std::string_view>({"datasources", "enablesearch", "mcpservers", "plugins",
                                     "searchparameters", "websearchoptions"});
// What these hold is the agent's own data or a quotation, in which the provider follows nothing.
constexpr auto kDataKeys = std::to_array<std::string_view>(
    {"annotations", "args", "arguments", "citations", "clientmetadata", "inputexamples",
     "inputschema", "metadata", "outputschema", "parameters", "parametersjsonschema", "response",
     "responsejsonschema", "responseschema", "schema", "statechanges", "tabs"});

constexpr std::string_view kGeminiFiles = "https://generativelanguage.googleapis.com/v1beta/files/";

bool IsListed(std::string_view word, Words words) {
  return std::ranges::find(words, word) != words.end();
}

// Google takes both fileUri and file_uri, and servers in Go take any letter case.
std::string PlainKey(std::string_view key) {
  std::string plain = LowerCase(key);
  std::erase(plain, '_');
  return plain;
}

// The innermost keys that lead to a value. Arrays are passed over, since Google's parser takes an
// item for a list of one, and flattens lists of lists.
struct KeyPath {
  std::string key;
  std::string parent;
  bool in_data = false;
};

KeyPath KeyPathOf(const JsonScanner& scanner, size_t depth) {
  KeyPath path;
  for (size_t level = 0; level < std::min(depth, JsonScanner::kDeepestKey); ++level) {
    if (scanner.key_at(level).empty()) continue;
    path.parent = std::move(path.key);
    path.key = PlainKey(scanner.key_at(level));
    // The agent names the `variables` of a stored prompt, and each may be an image.
    path.in_data =
        path.parent != "variables" &&
        (IsListed(path.key, kDataKeys) || (path.key == "input" && path.parent == "content"));
    if (path.in_data) break;
  }
  return path;
}

bool IsOfflineTool(std::string_view type) {
  const size_t underscore = type.rfind('_');
  const bool dated =
      underscore != type.npos && type.find_first_not_of("0123456789", underscore + 1) == type.npos;
  return IsListed(dated ? type.substr(0, underscore) : type, kOfflineTools);
}

bool NamesUrl(const std::string& key) {
  return key.ends_with("url") || key.ends_with("uri") || key.ends_with("urls") ||
         key.ends_with("uris");
}

// Whether the provider has what `url` stands for without fetching anything.
bool IsAtHand(std::string_view url, uint64_t size) {
  if (url.empty() || url.starts_with("data:")) return true;
  constexpr std::string_view kIdLetters = "abcdefghijklmnopqrstuvwxyz0123456789-";
  return url.size() == size && url.starts_with(kGeminiFiles) &&
         url.find_first_not_of(kIdLetters, kGeminiFiles.size()) == url.npos;
}

bool IsSearchingModel(std::string_view name) {
  const std::string lower = LowerCase(name);
  return lower.find("-search") != lower.npos || lower.find(":online") != lower.npos;
}

}  // namespace

Result<void> ProviderToolCheck::Check(std::string_view piece) {
  for (const char byte : piece) {
    const JsonScanner::Value* value = scanner_.Feed(byte);
    if (scanner_.malformed()) {
      return Fail(Code::kInvalid, "the service {} has a meter, and takes strict JSON in UTF-8 here",
                  service_);
    }
    if (value != nullptr) BH_TRY(CheckValue(*value));
  }
  return {};
}

Result<void> ProviderToolCheck::CheckValue(const JsonScanner::Value& value) const {
  const auto [key, parent, in_data] = KeyPathOf(scanner_, value.depth);
  if (in_data || value.text == "null" || value.text == "false" || value.text == "[") return {};
  if (value.depth > JsonScanner::kDeepestKey) {
    return Error{Code::kInvalid, "the request's JSON is nested too deeply to be checked"};
  }
  const bool is_text = value.text.starts_with('"');
  const std::string_view text = std::string_view(value.text).substr(is_text ? 1 : 0);
  const auto refuse_tool = [&](std::string_view name) {
    return Refuse(Format("the tool \"{}\"", Excerpt(name, 40)));
  };

  if (parent == "tools" || parent == "definition") {
    if (is_gemini_format_ ? !IsListed(key, kOfflineGeminiTools)
                          : IsListed(key, kOnlineGeminiTools)) {
      return refuse_tool(value.key);
    }
    if (key == "type" && !IsOfflineTool(text)) return refuse_tool(text);
  }
  if (key == "type" && parent == "environment" && text != "local") {
    return Refuse("a shell in the provider's container");
  }
  if (IsListed(key, kOnlineOptions)) return Refuse(Format("`{}`", Excerpt(value.key, 40)));
  if ((key == "model" || key == "models") && IsSearchingModel(text)) {
    return Refuse("a model that searches");
  }
  // OpenRouter takes a URL in place of a file's content.
  const bool is_url = NamesUrl(key) || (key == "filedata" && LowerCase(text).starts_with("http"));
  if (is_text && is_url && !IsAtHand(text, value.size)) {
    return Refuse(Format("a URL in `{}`", Excerpt(value.key, 40)));
  }
  return {};
}

Error ProviderToolCheck::Refuse(std::string_view what) const {
  return Fail(Code::kDenied,
              "{} could have the provider reach the web for the agent; leave it out, or give the "
              "service {} `provider_tools: true`",
              what, service_);
}

}  // namespace bulkhead::egress
