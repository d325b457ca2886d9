// Starting, listing and showing sessions, and minting their tokens.

#include <algorithm>

#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "broker/sandboxes/providers/catalog.h"
#include "frontends/library/inputs.h"
#include "frontends/web/relaying.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::web {
namespace {

constexpr size_t kLongestToken = 4 * kKiB;  // Proxies refuse longer headers.

Result<fs::path> FindTopology(const WebSettings& settings, const std::string& name) {
  if (settings.topologies.contains(name)) return settings.topologies.at(name);
  std::vector<std::string> names;
  names.reserve(settings.topologies.size());
  for (const auto& [known, path] : settings.topologies) names.push_back(known);
  return Fail(Code::kNotFound,
              "no topology \"{}\" is registered{}; start `bulkhead web` with --topology NAME=FILE",
              Excerpt(name), DidYouMean(name, names));
}

Result<control::Up> PrepareUp(const WebSettings& settings, const CreateSession& start) {
  BH_ASSIGN(const fs::path path, FindTopology(settings, start.topology));
  BH_ASSIGN(topologies::Source source, topologies::LoadSource(path, settings.limits));
  source.params = start.params;
  BH_ASSIGN(const Config config, LoadConfig());
  providers::Catalog catalog(config);
  source.catalog = &catalog;
  BH_ASSIGN(const auto topology, topologies::ReadAndCheckHost(source, settings.limits));
  secrets::Secrets given = start.secrets;
  given.insert(settings.secrets.begin(), settings.secrets.end());
  control::Up up{
      .name = start.name.value_or(Format("{}-{}", start.topology.substr(0, 48), RandomHex(5))),
      .topology = client::ForBroker(source, catalog.providers()),
      .only_new = true,
      .linger_ms = start.linger_ms};
  BH_ASSIGN(up.secrets, client::SecretsFor(topology, catalog.providers(), given));
  // With one of these, such as an API's address, a caller could lead the server's key astray.
  const std::set<std::string> of_providers = providers::VariablesOf(catalog.providers());
  for (const auto& [name, value] : start.secrets) {
    if (up.secrets.contains(name) && !of_providers.contains(name)) continue;
    return Fail(Code::kInvalid, "{} uses no secret \"{}\"", start.topology, Excerpt(name));
  }
  for (const fs::path& file : settings.secret_files) {
    if (!up.secret_files) up.secret_files.emplace();
    up.secret_files->push_back({file});
  }
  return up;
}

// The name counts toward --max-sessions until this is dropped.
Result<std::shared_ptr<void>> AdmitSession(WebCaller& caller, const std::string& name) {
  Site& site = caller.site();
  const std::scoped_lock lock(site.admission);
  BH_ASSIGN(const auto listed, caller.Call(control::Ps{}));
  std::set<std::string> names = site.starting;
  for (const control::SessionInfo& session : listed.sessions) names.insert(session.name);
  if (names.contains(name)) {
    return Fail(Code::kConflict, "there is a session {} already; choose another name", name);
  }
  if (names.size() >= site.settings.max_sessions) {
    return Fail(Code::kFull, "there are {} sessions (--max-sessions); remove one, or try later",
                names.size());
  }
  site.starting.insert(name);
  return std::shared_ptr<void>(&site, [name](Site* admitted) {
    const std::scoped_lock leaving(admitted->admission);
    admitted->starting.erase(name);
  });
}

Result<void> CheckNames(const control::Graph::Answer& graph, std::string_view key,
                        const std::vector<std::string>& names,
                        std::initializer_list<std::string_view> kinds) {
  std::vector<std::string> fitting;
  for (const control::Graph::Node& node : graph.nodes) {
    if (std::find(kinds.begin(), kinds.end(), node.kind) != kinds.end())
      fitting.push_back(node.name);
  }
  for (const std::string& name : names) {
    if (std::count(fitting.begin(), fitting.end(), name.substr(0, name.find('.'))) > 0) continue;
    return Fail(Code::kInvalid, "`{}` cannot have \"{}\"; choose from: {}", key, Excerpt(name),
                topologies::ListSome(fitting));
  }
  return {};
}

}  // namespace

Result<ListTopologies::Answer> Handle(RouteRequest& request, const ListTopologies& /*list*/) {
  ListTopologies::Answer answer;
  for (const auto& [name, path] : request.caller.site().settings.topologies) {
    answer.topologies.push_back({name});
  }
  return answer;
}

Result<PackedFields> Handle(RouteRequest& request, const ListSessions& list) {
  return request.caller.CallForFields(control::Ps{list.usage});
}

Result<void> Handle(const OperationCall& call, const ShowSession& show) {
  if (show.usage.value_or(false)) BH_TRY(call.caller.Need(Grant::kTrace));
  RelayWith(call, control::Ps{show.usage}, [call](const Answered& answered) -> Result<void> {
    BH_ASSIGN(PackedFields answer, call.caller.FieldsOf(answered));
    BH_ASSIGN(const auto sessions, answer.Take<std::vector<wire::Body>>("sessions"));
    const std::string& session = sessions.value().at(0).packed();
    if (call.caller.Need(Grant::kTrace)) {
      BH_ASSIGN(PackedFields whole, PackedFields::FromPacked(session));
      // In a socket's frame, `id` is the call's.
      const std::optional<std::string> id = call.repeats ? whole.TakePacked("id") : std::nullopt;
      if (id) whole.Add("session_id", wire::Body::Packed(*id));
      return Deliver(call, {std::move(whole)});
    }
    BH_ASSIGN(auto summary, wire::Decode<SessionSummary>(session));
    const TokenScope& scope = *call.caller.scope();
    std::erase_if(summary.agents, [&](const SessionSummary::Agent& agent) {
      return !scope.Sees(agent.name) && !scope.SendsTo(agent.name);
    });
    return Deliver(call, {PackedFields::Of(summary)});
  });
  return {};
}

Result<PackedFields> Handle(RouteRequest& request, const ShowBudgets& /*show*/) {
  return request.caller.CallForFields(control::SetBudget{});
}

Result<PackedFields> Handle(RouteRequest& request, const CreateSession& start) {
  if (start.name && !topologies::IsName(*start.name)) {
    return Error{Code::kInvalid, topologies::NotAName(*start.name)};
  }
  BH_ASSIGN(const control::Up up, PrepareUp(request.caller.site().settings, start));
  BH_ASSIGN(const auto admitted, AdmitSession(request.caller, *up.name));
  return request.caller.CallForFields(up);
}

Result<MintToken::Answer> Handle(RouteRequest& request, const MintToken& mint) {
  WebCaller& caller = request.caller;
  if (mint.ttl_ms <= Duration() || mint.ttl_ms > MintToken::kLongestTtl) {
    return Fail(Code::kInvalid, "ttl_ms must be from 1 to {}", MintToken::kLongestTtl.count());
  }
  BH_ASSIGN(const auto graph, caller.Call(control::Graph{}));
  BH_TRY(CheckNames(graph, "send_to", mint.send_to, {"agent", "queue", "topic"}));
  BH_TRY(CheckNames(graph, "see", mint.see, {"agent"}));
  const TokenScope scope{.session = caller.session(),
                         .created_at = caller.created_at(),
                         .expires_at = Now() + mint.ttl_ms,
                         .send_to = mint.send_to,
                         .see = mint.see,
                         .grants = mint.grants};
  const std::string token = caller.site().signer.Seal(kSessionPurpose, wire::Encode(scope));
  if (token.size() > kLongestToken) {
    return Error{Code::kTooLarge, "a token cannot hold so many names; mint several"};
  }
  std::map<std::string, std::string> tickets;
  for (const std::string& ref : mint.artifacts) {
    BH_TRY(artifact::ParseRef(ref));
    tickets[ref] = caller.Ticket(ref);
  }
  return MintToken::Answer{token, scope.expires_at, std::move(tickets)};
}

}  // namespace bulkhead::web
