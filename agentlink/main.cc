// The `agentlink` program: the commands that it shares with `bulkhead`, those that only an agent
// has, and the hidden ones that Bulkhead itself runs in a sandbox.

#include <algorithm>
#include <string_view>

#include "agentlink/cli/browsing.h"
#include "agentlink/cli/copying.h"
#include "agentlink/cli/serve/serve.h"
#include "agentlink/cli/shared.h"
#include "agentlink/guest/guest.h"
#include "agentlink/mcp/server.h"
#include "agentlink/supervisor/box.h"
#include "agentlink/supervisor/supervisor.h"
#include "base/cli/command.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/path.h"
#include "base/text.h"
#include "base/units.h"
#include "protocol/wire/calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using agentlink::Channel;
using P = Parameter;

// A wait for the broker is reported only after this long, since a restart takes less.
constexpr Duration kQuietWait{5000};

Result<std::unique_ptr<Channel>> Connect(const Arguments& /*arguments*/) {
  BH_ASSIGN(const fs::path socket, agentlink::AgentSocket());
  const auto while_away = [told = false, socket](Duration away) mutable -> Result<void> {
    const bool is_long = away >= kQuietWait;
    if (is_long && !told) Note(Format("waiting for the broker, at {}", socket.native()));
    told = is_long;
    return {};
  };
  return std::make_unique<Channel>(agentlink::DirectTransport(socket),
                                   Channel::Options{.while_away = while_away});
}

std::string DescribePeers(std::string_view title, const std::vector<wire::Peer>& peers) {
  std::string text = Format("{}:{}\n", title, peers.empty() ? " nobody" : "");
  for (const wire::Peer& peer : peers) {
    std::vector<std::string> traits = {peer.kind};
    if (!peer.replies.value_or(true)) traits.emplace_back("no replies");
    if (!peer.artifacts.value_or(true)) traits.emplace_back("no attachments");
    if (peer.max_size) traits.push_back("at most " + FormatSize(*peer.max_size));
    if (peer.approve) traits.emplace_back("a person approves each message");
    text += Format("  {} ({}){}\n", peer.name, Join(traits),
                   peer.description ? ": " + *peer.description : "");
  }
  return text;
}

Result<int> Whoami(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  BH_ASSIGN(const wire::Whoami::Answer me, channel->Call(wire::Whoami{}));
  if (arguments.Has("--json")) return ZeroOrError(PrintLine(ToJson(me)));
  return ZeroOrError(Print(PrintableLines(Format("{}\nsession: {}\n{}{}", me.name, me.session,
                                                 DescribePeers("may send to", me.send_to),
                                                 DescribePeers("hears from", me.hear_from)))));
}

Result<int> Renew(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const wire::MessageId message, RequiredId(arguments, "ID"));
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  return ZeroOrError(channel->Call(wire::Renew{message}));
}

Result<int> Stop(const CommandCaller& caller, const Arguments& arguments) {
  BH_ASSIGN(const auto channel, caller.connect(arguments));
  return ZeroOrError(channel->Call(wire::Stop{arguments.Text("INSTANCE")}));
}

// `wanted` is the command that the user typed. If it is one that scripts call in loops, most other
// commands are left out, since listing them all takes a twentieth of such a call.
Program AgentProgram(std::string_view wanted) {
  const CommandCaller caller{.program = "agentlink", .connect = Connect};
  if (wanted == "send" || wanted == "ask") {
    return {.name = caller.program, .commands = SendingCommands(caller)};
  }
  std::vector<Command> commands = {
      caller.Define({.name = "whoami",
                     .summary = "Print your name, and whom you may send to and hear from",
                     .example = "--json",
                     .parameters = {P::Flag("--json", "Print one JSON object")}},
                    Whoami),
      ServeCommand(caller),
      mcp::AgentCommand(caller),
  };
  std::ranges::move(SharedCommands(caller), std::back_inserter(commands));
  commands.push_back(caller.Define({.name = "renew",
                                    .summary = "Start a held message's lease again",
                                    .example = "m1-7",
                                    .parameters = {P::Positional("ID", "A held message")}},
                                   Renew));
  commands.push_back(
      caller.Define({.name = "stop",
                     .summary = "End a named instance that you created",
                     .example = "coder.auth",
                     .parameters = {P::Positional("INSTANCE", "The name that you sent to")}},
                    Stop));
  return {.name = "agentlink",
          .summary = "An agent's link to the rest of its team.",
          .commands = std::move(commands),
          .footer = "Exit codes: 0 done, 1 failed, 2 bad usage or input, 3 denied, 4 timed out."};
}

}  // namespace
}  // namespace bulkhead::cli

int main(int argc, char** argv) {
  using namespace bulkhead;  // NOLINT(google-build-using-namespace)
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (first == "supervise") return supervisor::Main(argc, argv);
  if (first == "box") return supervisor::BoxMain({argv + 2, argv + argc});
  if (first == "attach") return supervisor::AttachMain({argv + 2, argv + argc});
  if (first == "copy") return cli::CopyMain({argv + 2, argv + argc});
  if (first == "guest") return guest::Main({argv + 2, argv + argc});
  if (first == "browse") return cli::BrowseMain({argv + 2, argv + argc});
  return cli::Run(cli::AgentProgram(first), argc, argv);
}
