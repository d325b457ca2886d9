#include "frontends/web/routes.h"

#include <gmock/gmock.h>

#include <set>

namespace bulkhead::web {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

RouteMatch MatchInSession(std::string_view method, const std::string& rest) {
  return MatchRoute(method, Target::Parse("/v1/sessions/team" + rest)->path);
}

// The fields that the path and the query give, as JSON, or why they are refused.
std::string FieldsFrom(std::string_view method, const std::string& rest) {
  RouteMatch match = MatchInSession(method, rest);
  if (match.endpoint == nullptr) return "no route";
  const Result<PackedFields> query = ReadQuery(*match.endpoint, Target::Parse("/" + rest)->query);
  if (!query) return query.error().message;
  match.fields.Append(*query);
  return match.fields.Json();
}

TEST(Routes, APathGivesTheOperationItsSessionAndItsFields) {
  const RouteMatch match = MatchInSession("POST", "/dead/m1-7/retry");
  ASSERT_NE(match.endpoint, nullptr);
  EXPECT_EQ(match.endpoint->op.name, "dead_retry");
  EXPECT_EQ(match.session, "team");
  EXPECT_EQ(match.fields.As<control::DeadRetry>()->message.ToString(), "m1-7");
  EXPECT_EQ(MatchRoute("GET", {"v1", "sessions"}).session, "");
}

TEST(Routes, AWrongMethodIsToldFromAWrongPath) {
  const RouteMatch match = MatchInSession("PUT", "");
  EXPECT_EQ(match.endpoint, nullptr);
  EXPECT_THAT(match.allowed, ElementsAre("GET", "DELETE"));
  for (const char* rest : {"/", "/dead//retry", "/dead/m1-7/retry/more", "/Dead"}) {
    EXPECT_THAT(MatchInSession("POST", rest).allowed, ElementsAre()) << rest;
  }
}

TEST(Routes, AQueryTakesTheTypesOfTheOperationsFields) {
  EXPECT_EQ(FieldsFrom("GET", "/events?cursor=12&follow=true&token=t"),
            R"({"cursor":12,"follow":true})");
  EXPECT_EQ(FieldsFrom("GET", "/logs?cursor=12"), R"({"cursor":"12"})");
  EXPECT_EQ(FieldsFrom("GET", "/messages/m1-1/reply?timeout_ms=5&ticket=t"),
            R"({"message":"m1-1","ticket":"t","timeout_ms":5})");
  EXPECT_EQ(FieldsFrom("GET", "/events?follow=1"), "`follow` must be true or false");
  for (const std::string number : {"", "-1", "1.5", "18446744073709551616"}) {
    EXPECT_EQ(FieldsFrom("GET", "/events?cursor=" + number), "`cursor` must be a whole number");
  }
}

TEST(Routes, APathInASandboxNeedNotBeUtf8) {
  const ApiEndpoint& file = *MatchInSession("GET", "/agents/a/file").endpoint;
  EXPECT_EQ(ReadQuery(file, {{"path", "\xff"}})->As<DownloadFile>()->path.data, "\xff");
}

TEST(Routes, AQuerySetsNoFieldThatBelongsElsewhere) {
  for (const auto& [method, rest] : {std::pair{"GET", "/budget?tokens=1"},
                                     {"POST", "/budget?tokens=1"},
                                     {"GET", "/logs?among=a"},
                                     {"DELETE", "?keep_unsaved=true"},
                                     {"GET", "/boards/plan?board=other"},
                                     {"GET", "/messages/m1-1/stream?notices=true"},
                                     {"POST", "/messages/m1-1/ack?ticket=t"}}) {
    EXPECT_THAT(FieldsFrom(method, rest), HasSubstr("takes no parameter")) << rest;
  }
}

TEST(Endpoints, EachIsReachedByItsOwnPathAndHasItsOwnId) {
  std::set<std::string_view> ids;
  for (const ApiEndpoint& endpoint : Endpoints()) {
    const wire::HttpRoute& route = endpoint.op.route;
    EXPECT_TRUE(ids.insert(route.id.empty() ? endpoint.op.name : route.id).second) << endpoint.path;
    RouteMatch match = MatchRoute(NameOf(route.method), endpoint.segments);
    EXPECT_EQ(match.endpoint, &endpoint) << endpoint.path;
    for (const wire::Schema& field : endpoint.request.parts)
      match.fields.TakePacked(field.note.key);
    EXPECT_EQ(match.fields.Json(), "{}") << endpoint.path << " names what is no field";
  }
}

// Spelt out, so that no change of a declaration widens what a visitor may do unnoticed.
TEST(Endpoints, ASessionsTokenReachesTheseAndNoOthers) {
  std::map<std::string, std::set<std::string_view>> reached;
  for (const ApiEndpoint& endpoint : Endpoints()) {
    const wire::SessionTokens& tokens = endpoint.op.tokens;
    const std::string_view other = tokens.need_ticket ? "ticket" : "any";
    if (!tokens.allowed) continue;
    reached[std::string(tokens.grant ? NameOf(*tokens.grant) : other)].insert(endpoint.op.name);
  }
  const decltype(reached) expected = {
      {"any", {"ask", "download", "entries", "logs", "ps", "recv", "send", "socket"}},
      {"ticket", {"cancel", "reply", "status", "stream", "wait"}},
      {"approvals", {"approvals", "approve", "reject"}},
      {"exec", {"exec"}},
      {"files", {"file", "files"}},
      {"preview", {"preview"}},
      {"trace", {"board_list", "dead_list", "events", "graph"}},
      {"upload", {"upload"}}};
  EXPECT_EQ(reached, expected);
}

TEST(Endpoints, TheSocketHasTheOperationsThatAreNotRoutesAlone) {
  EXPECT_EQ((*FindSocketOperation("budget"))->op.route.method, HttpMethod::kPost);
  EXPECT_EQ(FindSocketOperation("dead_lsit").error().message,
            "unknown op \"dead_lsit\" (did you mean dead_list?)");
  for (const char* name : {"mint", "up", "sessions", "shutdown", "board_set"}) {
    EXPECT_FALSE(FindSocketOperation(name)) << name;
  }
}

}  // namespace
}  // namespace bulkhead::web
