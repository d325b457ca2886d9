#include "agentlink/mcp/protocol.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "agentlink/cli/json_outline.h"
#include "base/format.h"
#include "base/text.h"
#include "base/version.h"
#include "protocol/wire/json.h"

namespace bulkhead::mcp {
namespace {

using nlohmann::json;
using Parsed = RpcParser::Parsed;

// Newest first.
constexpr auto kHandshakeVersions =
    std::to_array<std::string_view>({"2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"});
constexpr std::string_view kStatelessVersion = "2026-07-28";
constexpr const char* kVersionKey = "io.modelcontextprotocol/protocolVersion";
constexpr const char* kCapabilitiesKey = "io.modelcontextprotocol/clientCapabilities";
constexpr const char* kServerKey = "io.modelcontextprotocol/serverInfo";

constexpr std::string_view kLastWithBatches = "2025-03-26";
constexpr std::string_view kLastWithNullIds = "2025-06-18";
constexpr size_t kLargestBatch = 1000;

constexpr int kParseError = -32700;
constexpr int kInvalidRequest = -32600;
constexpr int kNoSuchMethod = -32601;
constexpr int kInvalidParams = -32602;
constexpr int kUnsupportedVersion = -32022;

// Returns null if there is no such key, or if `object` is not an object.
const json& Member(const json& object, const char* key) {
  static const json kNull;
  const auto found = object.find(key);
  return found == object.end() ? kNull : *found;
}

std::string TextMember(const json& object, const char* key) {
  const json& value = Member(object, key);
  return value.is_string() ? value.get<std::string>() : "";
}

std::string Dump(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

// An empty `id` is left out.
std::string Envelope(std::string_view id, std::string_view key, const json& value) {
  ToolResult envelope;
  envelope.Text("jsonrpc", "2.0");
  if (!id.empty()) envelope.Json("id", id);
  return envelope.Json(key, Dump(value)).ToJson() + '\n';
}

RpcResponse Fault(std::string_view id, int code, std::string_view message, json data = {}) {
  json error = {{"code", code}, {"message", message}};
  if (!data.is_null()) error["data"] = std::move(data);
  return {Envelope(id, "error", error)};
}

json Identity(const ToolSet& tool_set) { return {{"name", tool_set.name}, {"version", Version()}}; }

RpcResponse Success(const ToolSet& tool_set, const RpcRequestId& request_id, json result) {
  if (request_id.stateless) {
    result["resultType"] = "complete";
    result["_meta"][kServerKey] = Identity(tool_set);
  }
  return {Envelope(request_id.id, "result", result)};
}

// What the server says of itself names one agent's peers, so it is not to be kept or shared.
RpcResponse Listing(const ToolSet& tool_set, const RpcRequestId& request_id, json result) {
  if (request_id.stateless) result.update({{"ttlMs", 0}, {"cacheScope", "private"}});
  return Success(tool_set, request_id, std::move(result));
}

json Introduction(const ToolSet& tool_set) {
  return {{"capabilities", {{"tools", json::object()}}}, {"instructions", tool_set.instructions}};
}

json AllVersions() {
  json versions = kHandshakeVersions;
  versions.insert(versions.begin(), kStatelessVersion);
  return versions;
}

bool HasHandshake(std::string_view version) {
  return std::ranges::count(kHandshakeVersions, version) > 0;
}

json SchemaOf(const ToolField& field) {
  constexpr auto kNames = std::to_array<const char*>({"string", "array", "integer", "boolean"});
  json schema = {{"type", kNames[static_cast<size_t>(field.type)]}, {"description", field.help}};
  if (field.type == ToolField::Type::kTexts) schema["items"]["type"] = "string";
  if (field.type == ToolField::Type::kNumber) schema["minimum"] = 0;
  if (!field.choices.empty()) schema["enum"] = field.choices;
  return schema;
}

json Declaration(const Tool& tool) {
  json schema = {
      {"type", "object"}, {"properties", json::object()}, {"additionalProperties", false}};
  for (const ToolField& field : tool.fields) {
    schema["properties"][std::string(field.name)] = SchemaOf(field);
    if (field.required) schema["required"].push_back(field.name);
  }
  return {{"name", tool.name},
          {"description", tool.description},
          {"inputSchema", std::move(schema)},
          {"annotations",
           {{"readOnlyHint", tool.effect == Effect::kReads},
            {"destructiveHint", tool.effect == Effect::kDestroys},
            {"openWorldHint", false}}}};
}

Result<void> TakeArgument(const ToolField& field, const json& value, cli::Arguments& arguments) {
  const auto wrong = [&](std::string_view wanted) {
    return Fail(Code::kInvalid, "`{}` must be {}", field.name, wanted);
  };
  switch (field.type) {
    case ToolField::Type::kText:
      if (!value.is_string()) return wrong("a string");
      arguments.Add(field.name, value.get<std::string>());
      if (!field.choices.empty() &&
          std::ranges::count(field.choices, arguments.Text(field.name)) == 0) {
        return wrong("one of: " + Join(field.choices));
      }
      break;
    case ToolField::Type::kTexts:
      if (!value.is_array()) return wrong("a list of strings");
      for (const json& item : value) {
        if (!item.is_string()) return wrong("a list of strings");
        arguments.Add(field.name, item.get<std::string>());
      }
      break;
    case ToolField::Type::kNumber: {
      const double number = value.is_number() ? value.get<double>() : -1;
      if (number < 0 || number > 0x1p53 || number != std::floor(number)) {
        return wrong("a whole number, 0 or more");
      }
      arguments.Add(field.name, std::to_string(static_cast<uint64_t>(number)));
      break;
    }
    case ToolField::Type::kFlag:
      if (!value.is_boolean()) return wrong("true or false");
      if (value.get<bool>()) arguments.Add(field.name, "");
  }
  return {};
}

Result<void> TakeArguments(const Tool& tool, const json& given, cli::Arguments& arguments) {
  if (!given.is_null() && !given.is_object()) {
    return Error{Code::kInvalid, "the arguments must be an object"};
  }
  std::vector<std::string> names;
  for (const ToolField& field : tool.fields) {
    const json& value = Member(given, names.emplace_back(field.name).c_str());
    if (!value.is_null()) BH_TRY(TakeArgument(field, value, arguments));
  }
  for (auto member = given.begin(); member != given.end(); ++member) {
    if (std::ranges::count(names, member.key()) > 0) continue;
    return Fail(Code::kInvalid, "{} has no argument `{}`{}; it takes: {}", tool.name,
                Excerpt(member.key()), DidYouMean(member.key(), names), Join(names));
  }
  for (const ToolField& field : tool.fields) {
    if (field.required && !arguments.Has(field.name)) {
      return Fail(Code::kInvalid, "{} needs `{}`", tool.name, field.name);
    }
  }
  return {};
}

bool IsId(const json& id) { return id.is_string() || id.is_number_integer(); }

Parsed Invoke(const ToolSet& tool_set, const RpcRequestId& request_id, const json& params) {
  const std::string name = TextMember(params, "name");
  const auto tool = std::ranges::find(tool_set.tools, name, &Tool::name);
  if (tool == tool_set.tools.end()) {
    return Fault(request_id.id, kInvalidParams, Format("there is no tool \"{}\"", Excerpt(name)));
  }
  ToolInvocation invocation{.request_id = request_id, .tool = &*tool};
  if (const json& token = Member(Member(params, "_meta"), "progressToken"); IsId(token)) {
    invocation.request_id.progress_token = Dump(token);
  }
  const Result<void> taken =
      TakeArguments(*tool, Member(params, "arguments"), invocation.arguments);
  if (!taken) invocation.problem = taken.error();
  return invocation;
}

Parsed Route(const ToolSet& tool_set, const std::string& id, const std::string& method,
             const json& params, std::string& revision) {
  if (method == "initialize") {
    const std::string wanted = TextMember(params, "protocolVersion");
    json result = Introduction(tool_set);
    revision = HasHandshake(wanted) ? wanted : kHandshakeVersions.front();
    result["protocolVersion"] = revision;
    result["serverInfo"] = Identity(tool_set);
    return Success(tool_set, {id}, std::move(result));
  }
  const std::string version = TextMember(Member(params, "_meta"), kVersionKey);
  if (!version.empty() && version != kStatelessVersion && !HasHandshake(version)) {
    return Fault(id, kUnsupportedVersion, "unsupported protocol version",
                 {{"supported", AllVersions()}, {"requested", version}});
  }
  const RpcRequestId request_id{id, version == kStatelessVersion};
  if (request_id.stateless && !Member(Member(params, "_meta"), kCapabilitiesKey).is_object()) {
    return Fault(
        id, kInvalidParams,
        Format("a request of {} needs the object {} in its _meta", version, kCapabilitiesKey));
  }
  if (method == "server/discover") {
    json result = Introduction(tool_set);
    result["supportedVersions"] = AllVersions();
    return Listing(tool_set, {id, true}, std::move(result));
  }
  if (method == "tools/list") {
    json tools = json::array();
    for (const Tool& tool : tool_set.tools) tools.push_back(Declaration(tool));
    return Listing(tool_set, request_id, {{"tools", std::move(tools)}});
  }
  if (method == "tools/call") return Invoke(tool_set, request_id, params);
  if (method == "ping") return Success(tool_set, request_id, json::object());
  return Fault(id, kNoSuchMethod, Format("there is no method \"{}\"", Excerpt(method)));
}

// The id of a message that could not be parsed, as it was written.
std::optional<std::string> SalvageId(std::string_view message) {
  const std::optional<std::string_view> id = cli::JsonMember(message, "id");
  if (!id) return std::nullopt;
  // The id itself may have the half of a pair, which becomes another character for this check.
  std::string whole(*id);
  for (size_t at = whole.find("\\u"); at != std::string::npos; at = whole.find("\\u", at + 2)) {
    if (whole[at + 2] == 'd' || whole[at + 2] == 'D') whole[at + 2] = '1';
  }
  if (!IsId(json::parse(whole, nullptr, /*allow_exceptions=*/false))) return std::nullopt;
  return std::string(*id);
}

}  // namespace

// Revisions are dates, so they sort as text.
std::string_view RpcParser::NoId() const {
  return !revision_.empty() && revision_ <= kLastWithNullIds ? "null" : "";
}

std::optional<std::vector<std::string_view>> RpcParser::SplitBatch(std::string_view line) const {
  if (revision_.empty() || revision_ > kLastWithBatches) return std::nullopt;
  auto items = cli::JsonItems(line);
  if (!items || items->empty() || items->size() > kLargestBatch) return std::nullopt;
  return items;
}

RpcResponse RpcParser::Refuse(std::string_view message, std::string_view why) const {
  return Fault(SalvageId(message).value_or(std::string(NoId())), kInvalidRequest, why);
}

// Parsing does not recurse, and nothing here copies or prints a value that may be deep.
Parsed RpcParser::Parse(std::string_view text) {
  if (text.find_first_not_of(" \t\r") == std::string_view::npos) return RpcResponse{};
  const json message = json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (message.is_discarded()) {
    const Result<std::string> explained = cli::JsonToPacked(text);
    return Fault(SalvageId(text).value_or(std::string(NoId())), kParseError,
                 explained ? "the line is not JSON" : explained.error().message);
  }
  if (!message.is_object()) {
    return Fault(NoId(), kInvalidRequest,
                 Format("send one JSON object a line, or up to revision {} a batch of 1 to {}",
                        kLastWithBatches, kLargestBatch));
  }
  const std::string method = TextMember(message, "method");
  const json& params = Member(message, "params");
  if (!message.contains("id")) {
    const json& id = Member(params, "requestId");
    if (method == "notifications/cancelled" && IsId(id)) return Cancellation{Dump(id)};
    return RpcResponse{};
  }
  if (message.contains("result") || message.contains("error")) return RpcResponse{};
  const json& id = Member(message, "id");
  if (!IsId(id)) return Fault(NoId(), kInvalidRequest, "an id is a string or a whole number");
  if (method.empty()) return Fault(Dump(id), kInvalidRequest, "a request needs a method");
  return Route(tool_set_, Dump(id), method, params, revision_);
}

std::string ResultLine(const ToolSet& tool_set, const RpcRequestId& request_id,
                       const Answer& answer) {
  const json content = {{"type", "text"}, {"text", answer.report.ToJson()}};
  return Success(tool_set, request_id,
                 {{"content", json::array({content})}, {"isError", answer.failed}})
      .line;
}

std::string ProgressLine(const RpcRequestId& request_id, uint64_t count, std::string_view message) {
  ToolResult params;
  params.Json("progressToken", *request_id.progress_token)
      .Number("progress", static_cast<int64_t>(count))
      .Text("message", message);
  ToolResult notification;
  notification.Text("jsonrpc", "2.0").Text("method", "notifications/progress");
  return notification.Json("params", params.ToJson()).ToJson() + '\n';
}

}  // namespace bulkhead::mcp
