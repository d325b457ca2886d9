// Reads the key `sandbox`, and the option --sandbox, which replaces it.

#include <algorithm>
#include <utility>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "topologies/draft.h"
#include "topologies/endpoints.h"
#include "topologies/names.h"

namespace bulkhead::topologies {
namespace {

constexpr size_t kMostChoices = 16;

// One item of `sandbox`.
struct SandboxChoice {
  SandboxKind kind = SandboxKind::kBubblewrap;
  ProviderChoice provider;  // With kProvider.
  Value written;
  std::optional<External> external;
};

Result<SandboxChoice> ChoiceNamed(std::string_view name, const Value& written) {
  std::vector<std::string_view> names(kSandboxNames.begin(), kSandboxNames.end());
  names.push_back(kExternal);
  BH_ASSIGN(const size_t index, ParseChoice(name, names));
  if (names[index] == kExternal) {
    return Error{Code::kInvalid,
                 "an external agent needs an address of its own, as in `sandbox: {kind: external, "
                 "listen: \"127.0.0.1:7001\"}`"};
  }
  if (index < kFirstProvider) return SandboxChoice{static_cast<SandboxKind>(index), {}, written};
  return SandboxChoice{SandboxKind::kProvider, {std::string(names[index])}, written};
}

Result<SandboxChoice> ChoiceOfPlugin(const std::string& path, const Value& written,
                                     const Source& source) {
  BH_ASSIGN(const fs::path plugin, ResolveHostPath(path, source));
  return SandboxChoice{SandboxKind::kProvider, {MakeName(plugin.stem().native()), plugin}, written};
}

// Returns text that is equal for equal nodes, and only for those.
std::string Fingerprint(const Node& node) {
  std::string text = Format("{}{}:{}", static_cast<int>(node.kind), node.text.size(), node.text);
  std::vector<std::string> parts;
  parts.reserve(node.items.size() + node.entries.size());
  for (const NodePtr& item : node.items) parts.push_back(Fingerprint(*item));
  for (const auto& [key, value] : node.entries) {
    parts.push_back(Fingerprint(*key) + Fingerprint(*value));
  }
  if (node.kind == Node::Kind::kMap) std::ranges::sort(parts);
  return Format("{}({})", text, Join(parts, ""));
}

Result<Endpoint> ParseListen(std::string_view text) {
  Result<Endpoint> endpoint = ParseHostAndPort(text);
  if (endpoint && ParseAddressRange(endpoint->host)) return endpoint;
  return Error{Code::kInvalid, "write an IP address and a port, as in \"127.0.0.1:7001\""};
}

SandboxChoice ReadExternal(const Value& item) {
  const Fields fields = item.Map({"kind", "listen", "grace"});
  External external;
  external.grace = fields["grace"].Time(std::chrono::seconds(1)).value_or(external.grace);
  const Value listen = fields.Required("listen");
  if (const std::optional<std::string> text = listen.Text("an address and a port")) {
    external.listen = listen.Take(ParseListen(*text)).value_or(Endpoint());
  }
  return {SandboxKind::kBubblewrap, {}, item, external};
}

std::optional<SandboxChoice> ReadChoice(const Value& item, const Source& source) {
  constexpr std::string_view kExpected = "a kind such as docker, or a map with `kind` or `plugin`";
  if (!item.Is(Node::Kind::kMap)) {
    const std::optional<std::string> name = item.Text(kExpected);
    return name ? item.Take(ChoiceNamed(*name, item)) : std::nullopt;
  }
  if (item.Has("kind") == item.Has("plugin")) {
    item.Report(item.Has("kind") ? "give `kind` or `plugin`, not both"
                                 : "\"kind\" is missing; a program of your own is {plugin: PATH}");
    return std::nullopt;
  }
  const bool is_plugin = item.Has("plugin");
  const Value which = item.Find(is_plugin ? "plugin" : "kind");
  if (!which) item.Expected(kExpected);
  const std::optional<std::string> text = which.Text(is_plugin ? "a path" : "a kind");
  if (!text) return std::nullopt;
  if (!is_plugin && LowerCase(*text) == kExternal) return ReadExternal(item);
  std::optional<SandboxChoice> choice =
      which.Take(is_plugin ? ChoiceOfPlugin(*text, item, source) : ChoiceNamed(*text, item));
  if (choice && choice->kind != SandboxKind::kProvider) item.Map({"kind"});
  if (choice && item.node()->entries.size() > 1) {
    choice->provider.options = Fingerprint(*item.node());
  }
  return choice;
}

// Returns why a kind cannot be at index `place` of a list of `count` kinds, or nothing if it can.
std::optional<std::string> Misplaced(SandboxKind kind, size_t place, size_t count) {
  if (place == kMostChoices) return Format("a list holds at most {} kinds", kMostChoices);
  if (kind == SandboxKind::kProvider || count == 1) return std::nullopt;
  if (kind != SandboxKind::kBubblewrap) return Format("{} cannot be in a list", NameOf(kind));
  if (place + 1 == count) return std::nullopt;
  return "bubblewrap is never down, so nothing after it would be tried; put it last";
}

std::vector<SandboxChoice> ReadChoices(const Value& value, const Source& source) {
  const std::vector<Value> items = value.OneOrMore();
  if (value && items.empty()) value.Report("the list is empty; leave it out for bubblewrap");
  std::vector<SandboxChoice> choices;
  for (size_t i = 0; i < items.size(); ++i) {
    std::optional<SandboxChoice> choice = ReadChoice(items[i], source);
    if (!choice) continue;
    if (choice->external && items.size() > 1) {
      items[i].Report("external cannot be in a list");
    } else if (const auto why = Misplaced(choice->kind, i, items.size())) {
      items[i].Report(*why);
    }
    choices.push_back(std::move(*choice));
  }
  return choices;
}

Result<std::vector<SandboxChoice>> ParseChoices(const std::string& text, const Value& written) {
  std::vector<SandboxChoice> choices;
  if (text.starts_with('/')) {
    BH_ASSIGN(SandboxChoice plugin, ChoiceOfPlugin(text, written, {}));
    choices.push_back(std::move(plugin));
    return choices;
  }
  const size_t count = std::ranges::count(text, ',') + 1;
  for (size_t at = 0; choices.size() < count;) {
    const std::string name = text.substr(at, text.find(',', at) - at);
    at += name.size() + 1;
    BH_ASSIGN(SandboxChoice choice, ChoiceNamed(name, written));
    if (const auto why = Misplaced(choice.kind, choices.size(), count)) {
      return Error{Code::kInvalid, *why};
    }
    choices.push_back(std::move(choice));
  }
  return choices;
}

// An agent that already has options for a kind keeps them, since they may be what confines it.
void KeepOptions(const std::vector<SandboxChoice>& own, std::vector<SandboxChoice>& replacing) {
  for (SandboxChoice& choice : replacing) {
    const auto same = std::ranges::find_if(own, [&](const SandboxChoice& other) {
      return other.kind == choice.kind && other.provider.kind == choice.provider.kind &&
             other.provider.plugin == choice.provider.plugin;
    });
    if (same != own.end()) choice = *same;
  }
}

}  // namespace

Result<void> CheckSandboxOption(const std::string& text) {
  Problems unused;
  BH_TRY(ParseChoices(text, Value(nullptr, "", unused)));
  return {};
}

void ReadSandbox(const Value& value, const Value& name, Draft& draft) {
  std::vector<SandboxChoice> choices = ReadChoices(value, draft.source);
  // Nothing here could run an external agent in another kind.
  if (draft.source.sandbox && (choices.empty() || !choices.front().external)) {
    const Value option = name.Labelled("--sandbox");
    if (auto replacing = option.Take(ParseChoices(*draft.source.sandbox, option))) {
      KeepOptions(choices, *replacing);
      choices = std::move(*replacing);
    }
  }
  Agent& agent = draft.topology.agents.back();
  std::vector<Value>& written = draft.providers.emplace_back();
  for (SandboxChoice& choice : choices) {
    agent.sandbox = choice.kind;
    agent.external = choice.external;
    if (choice.kind != SandboxKind::kProvider) continue;
    agent.providers.push_back(std::move(choice.provider));
    written.push_back(std::move(choice.written));
  }
}

}  // namespace bulkhead::topologies
