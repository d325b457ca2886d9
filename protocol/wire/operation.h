#pragma once

// How an operation is declared. It is a struct of its fields, with a type `Answer` and an Operation
// called `kOp`. The broker's dispatch, the HTTP routes, OpenAPI, and the records and plain methods
// of the Python and TypeScript libraries all come from that struct. CONTRIBUTING.md walks through
// one.

#include <cstddef>
#include <optional>
#include <string_view>

#include "protocol/wire/fields.h"

namespace bulkhead::wire {

// The answer of an operation that only succeeds or fails, and the fields of one that has none.
struct Empty {
  BH_FIELDS()
};

// Who may call an operation.
enum class CalledBy {
  kOperator,  // On the control socket only.
  kAgents,    // On an agent's socket, and on the control socket too.
  kWeb,       // Clients of `bulkhead web`, which serves it by calling other operations.
};
BH_ENUM_NAMES(CalledBy, "operator", "agents", "web")

// A right that a web token of one session can be minted with.
enum class Grant { kExec, kFiles, kTrace, kApprovals, kPreview, kUpload };
BH_ENUM_NAMES(Grant, "exec", "files", "trace", "approvals", "preview", "upload")

// Which of a session's web tokens may call an operation. The administrator's token always may.
struct SessionTokens {
  bool allowed = false;
  std::optional<Grant> grant;
  bool need_ticket = false;  // The call must bring the `ticket` that came with its `message`.
};
// For an operation whose handler in frontends/web limits a token to the agents that it names.
inline constexpr SessionTokens kAnyToken{.allowed = true};
inline constexpr SessionTokens kTokensWithTicket{.allowed = true, .need_ticket = true};
constexpr SessionTokens TokensWith(Grant grant) { return {.allowed = true, .grant = grant}; }

// What the broker makes sure of before it handles an operator's call. Each includes those above.
enum class CallNeeds {
  kNothing,  // It works while the store is broken, so that the operator can see why and end it.
  kStore,    // The store works.
  kSession,  // The frame's `session` exists.
  kCore,     // That session's core is loaded.
};

enum class HttpMethod { kNone, kGet, kPost, kDelete };
BH_ENUM_NAMES(HttpMethod, "", "GET", "POST", "DELETE")

// Where `bulkhead web` serves an operation. A field that the path does not name is a query
// parameter of a GET or DELETE, and in the JSON body of a POST.
struct HttpRoute {
  HttpMethod method = HttpMethod::kNone;
  std::string_view path;  // Under /v1/sessions/{session}, unless it starts with a slash.
  std::string_view answer = "It is done.";  // What OpenAPI says of a success.
  int status = 200;
  std::string_view takes;  // The media types of the request and the answer, if those are not JSON.
  std::string_view gives;
  std::string_view id;  // OpenAPI's operationId, if that is not the operation's name.
};

// The method that Python and TypeScript get for an operation which is one call and no more.
struct LibraryMethod {
  std::string_view name;   // As Python spells it.
  size_t positional = 0;   // So many of the first fields are parameters,
  size_t named = 0;        // and so many of the next are options.
  std::string_view gives;  // The key of the answer whose value the method returns.
  bool all_pages = false;  // It calls again with the last id as `after`, and joins the lists.

  BH_FIELDS(name, positional, named, gives, all_pages)
};

struct Operation {
  // An operation can be given wherever its name can.
  constexpr operator std::string_view() const { return name; }  // NOLINT(*-explicit-*)

  std::string_view name;  // A frame's `op`.
  CalledBy callers = CalledBy::kOperator;
  SessionTokens tokens;
  CallNeeds needs = CallNeeds::kCore;
  std::string_view summary;  // One line, for OpenAPI and the libraries' documentation.
  std::string_view details;
  HttpRoute route;
  LibraryMethod method;

  BH_FIELDS(name, callers, summary, details, method)
};

}  // namespace bulkhead::wire
