#pragma once

// One request's or one socket's own connection to the broker, and what its token allows. Whatever
// it waits for, holds or runs ends when it is destroyed.

#include <functional>
#include <map>

#include "agentlink/channel/channel.h"
#include "frontends/web/fields.h"
#include "frontends/web/site.h"
#include "frontends/web/stream.h"

namespace bulkhead::web {

using agentlink::Answered;

class WebCaller {
 public:
  using Then = std::function<Result<void>(const Answered&)>;
  using OnStall = std::function<void(const wire::Stall&)>;

  // `scope` is nothing for the administrator, and `session` is a name or an id, or empty for calls
  // about none.
  WebCaller(Site& site, std::optional<TokenScope> scope, const std::string& session);

  Site& site() const { return site_; }
  const std::optional<TokenScope>& scope() const { return scope_; }
  const std::string& session() const { return session_; }  // Its name.

  Result<void> NeedAdministrator() const;
  Result<void> Need(Grant grant) const;
  Result<void> Need(const wire::SessionTokens& tokens) const;  // All of that rule but a ticket.
  Result<void> NeedToSee(std::string_view agent) const;
  Result<void> NeedTicket(std::string_view item, const std::optional<std::string>& ticket) const;
  // Proof that its holder was shown this message's id, or this artifact's ref. After CheckSession.
  std::string Ticket(std::string_view item) const;
  Result<void> CheckTime() const;  // Fails once the token has expired.
  // Fails unless the session is there, and for a token is the one that it was made for. Later calls
  // reach that session and no other.
  Result<void> CheckSession();
  Instant created_at() const { return created_at_; }  // Of the session that it found.

  // For a call that does not wait long. The error is fit to show.
  template <class Op>
  Result<typename Op::Answer> Call(const Op& op) {
    Result<typename Op::Answer> answer = channel_.Call(op);
    if (!answer) return Shown(answer.error());
    return answer;
  }
  template <class Op>
  Result<PackedFields> CallForFields(const Op& op) {
    const Result<Answered> answered = channel_.Finish(channel_.Start(op));
    if (!answered) return Shown(answered.error());
    return FieldsOf(*answered);
  }
  // For a call that may wait long. It gives up when the client hangs up.
  template <class Op>
  Result<typename Op::Answer> Await(const Op& op, ClientStream& client) {
    const auto answer = std::make_shared<std::optional<Answered>>();
    Start(op, [answer](const Answered& answered) {
      *answer = answered;
      return Result<void>();
    });
    while (!*answer) BH_TRY(AdvanceFor(client));
    if ((*answer)->failure) return Shown((*answer)->failure->ToError());
    return (*answer)->template As<typename Op::Answer>();
  }

  // `then` runs in a later Advance, which fails if it does.
  template <class Op>
  void Start(const Op& op, Then then, OnStall on_stall = {}) {
    waiting_[channel_.Start(op)] = {std::move(then), std::move(on_stall)};
  }
  Result<void> Flush() { return channel_.Flush(); }
  // Handles one answer, unless the deadline passes or `wake` is readable first.
  Result<void> Advance(Deadline deadline, int wake);
  // Advances a little, and fails once the client has hung up or its token has expired.
  Result<void> AdvanceFor(ClientStream& client);

  // What the client may be told. The broker writes for its operator, and may name other sessions,
  // agents or the host's paths.
  Error Shown(const Error& error) const;
  wire::Stall ShownStall(wire::Stall stall) const;
  // An answer without its envelope.
  Result<PackedFields> FieldsOf(const Answered& answered) const;

 private:
  struct Waiting {
    Then then;
    OnStall on_stall;
  };

  Site& site_;
  std::optional<TokenScope> scope_;
  std::string session_;
  Instant created_at_;
  agentlink::Channel channel_;
  std::map<agentlink::CallId, Waiting> waiting_;
};

}  // namespace bulkhead::web
