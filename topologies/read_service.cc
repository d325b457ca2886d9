// Reads the keys of a service.

#include <cctype>
#include <utility>

#include "base/format.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/endpoints.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

using Part = TopologyLocation::Part;

template <class T>
std::optional<T> ReadAs(const Value& value, Result<T> (*parse)(std::string_view),
                        std::string_view expected) {
  const std::optional<std::string> text = value.Text(expected);
  return text ? value.Take(parse(*text)) : std::nullopt;
}

template <class T>
std::vector<T> ReadAllAs(const Value& list, Result<T> (*parse)(std::string_view),
                         std::string_view expected) {
  std::vector<T> items;
  for (const Value& item : list.OneOrMore()) {
    if (std::optional<T> read = ReadAs(item, parse, expected)) items.push_back(std::move(*read));
  }
  return items;
}

std::optional<Header> ReadHeader(const Value& name, const Value& value, Params& params) {
  Header header{.name = LowerCase(name.node()->text)};
  if (value.Has("secret")) {
    const Fields fields = value.Map({"secret", "prefix"});
    header.value = params.Text(fields["prefix"]).value_or("");
    header.secret = fields.Required("secret").Text("the name of a secret");
    return header;
  }
  std::optional<std::string> text = params.Text(value, "text, {secret: NAME}");
  if (!text) return std::nullopt;
  header.value = std::move(*text);
  return header;
}

// "my-model" gives MY_MODEL_URL.
std::string DefaultUrlVariable(const std::string& service) {
  std::string variable = MakeName(service);
  for (char& c : variable) c = c == '-' ? '_' : static_cast<char>(std::toupper(c));
  return variable + "_URL";
}

Result<std::string> ParsePathPattern(std::string_view text) {
  if (text.starts_with('/') && text.find_first_of("?#% ") == text.npos) return std::string(text);
  return Fail(
      Code::kInvalid,
      "\"{}\" is not a path such as /files or \"/files/*\"; it starts with a slash, and has "
      "no query, space or %",
      Excerpt(text));
}

void ReadMeterKeys(const Fields& fields, Service& service) {
  service.meter = fields["meter"].Choice<Meter>(kMeterNames);
  service.paths = ReadAllAs(fields["paths"], ParsePathPattern, "a path such as /files");
  service.provider_tools = fields["provider_tools"].Flag().value_or(service.provider_tools);
  service.stream_options = fields["stream_options"].Flag().value_or(service.stream_options);
}

void ReadUrlKeys(const Value& name, const Fields& fields, Draft& draft) {
  const size_t index = draft.topology.services.size() - 1;
  Service& service = draft.topology.services.back();
  service.url = ReadAs(fields["url"], ParseUrl, "a URL such as https://api.example.org");
  service.url_env =
      fields["url_env"].Text("a variable's name").value_or(DefaultUrlVariable(service.name));
  service.key_env = fields["key_env"].Text("a variable's name");
  ReadMeterKeys(fields, service);
  service.record = fields["record"].Flag().value_or(false);
  draft.positions[{Part::kUrlEnv, index}] =
      (fields["url_env"] ? fields["url_env"] : name).position();
  draft.positions[{Part::kKeyEnv, index}] = fields["key_env"].position();
  for (const auto& [key, value] :
       fields["headers"].Entries("a map, such as {x-api-key: {secret: API_KEY}}")) {
    std::optional<Header> header = ReadHeader(key, value, draft.params);
    if (!header) continue;
    draft.positions[{Part::kHeader, index, service.headers.size()}] = key.position();
    service.headers.push_back(std::move(*header));
  }
}

void CheckKind(const Value& name, const Fields& fields) {
  std::vector<std::string> kinds;
  for (const char* key : {"hosts", "tcp", "url"}) {
    if (fields[key]) kinds.emplace_back(key);
  }
  if (kinds.size() != 1) {
    return name.Report(Format("{} needs exactly one of hosts, tcp and url, and has {}",
                              Excerpt(name.node()->text),
                              kinds.empty() ? "none" : Join(kinds, " and ")));
  }
  for (const char* key : {"paths", "provider_tools", "stream_options"}) {
    if (fields[key] && !fields["meter"])
      fields[key].Report("only a service with a `meter` takes this");
  }
  if (fields["url"]) return;
  for (const char* key : {"url_env", "key_env", "headers", "meter", "record"}) {
    if (fields[key]) fields[key].Report("only a service with a `url` takes this");
  }
}

}  // namespace

void ReadService(const Member& member, Draft& draft) {
  draft.positions[{Part::kService, draft.topology.services.size()}] = member.name.position();
  const Fields fields =
      member.value.Map({"hosts", "tcp", "url", "url_env", "key_env", "headers", "addresses",
                        "labels", "meter", "paths", "provider_tools", "stream_options", "record"});
  CheckKind(member.name, fields);
  Service& service = draft.topology.services.emplace_back();
  service.name = member.name.node()->text;
  const Value hosts = fields["hosts"];
  if (hosts && hosts.OneOrMore().empty()) hosts.Report("name at least one host");
  service.hosts = ReadAllAs(hosts, ParseHost, "a host such as example.org or example.org:8443");
  service.tcp = ReadAs(fields["tcp"], ParseHostAndPort, "\"HOST:PORT\"");
  service.addresses = ReadAllAs(fields["addresses"], ParseAddressRange, "an address or a range");
  service.labels = ReadServiceLabels(fields["labels"]);
  if (fields["url"]) ReadUrlKeys(member.name, fields, draft);
}

}  // namespace bulkhead::topologies
