#pragma once

// What many commands do with the broker: connect to it, look up a session, and suggest names.

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "agentlink/channel/channel.h"
#include "base/cli/command.h"
#include "protocol/control/calls.h"

namespace bulkhead::cli {

inline constexpr std::string_view kSession = "SESSION";

Parameter SessionParameter();

// Connects to the broker, and starts it if need be. The channel's calls act in SESSION, if that is
// given.
Result<std::unique_ptr<agentlink::Channel>> ConnectAsOperator(const Arguments& arguments);

Result<control::SessionInfo> LookUpSession(agentlink::Channel& channel);

// Returns the argument FILE as an absolute path, since the broker has another working folder.
Result<wire::Bytes> AbsoluteFile(const Arguments& arguments);

// The commands that look at, resume and remove a stopped session, one a line.
std::string NextStepsHint(const std::string& session);

// The line that says what was deleted with a session or a volume.
std::string DescribeRemoval(const std::string& owner, const std::string& unsaved);

// Has `start` make a call for each id, in order, and prints the ids of those that succeed. A
// refusal does not stop the rest. Returns the exit code.
Result<int> CallForEachMessage(agentlink::Channel& channel, std::span<const wire::MessageId> ids,
                               const std::function<agentlink::CallId(wire::MessageId)>& start);

// Completes the names of sessions, and of their agents and mailboxes. Only a broker that already
// runs is asked, since pressing Tab should not start one.
std::vector<std::string> SuggestNames(std::string_view parameter, const Arguments& given);

}  // namespace bulkhead::cli
