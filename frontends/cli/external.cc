#include <unistd.h>

#include <csignal>

#include "agentlink/cli/child.h"
#include "agentlink/supervisor/processes.h"
#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/remove.h"
#include "base/path.h"
#include "base/units.h"
#include "broker/sandboxes/external/join.h"
#include "broker/sandboxes/external/relay.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/session_calls.h"
#include "protocol/wire/json.h"
#include "topologies/endpoints.h"

namespace bulkhead::cli {
namespace {

constexpr Duration kJoinTimeout = std::chrono::seconds(30);

Result<int> InviteAgent(const Arguments& arguments) {
  const std::optional<std::string> address = arguments.Find("--address");
  if (address) BH_TRY(topologies::ParseHostAndPort(*address));
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  const std::string& agent = arguments.Text("AGENT");
  BH_ASSIGN(const auto invited, channel->Call(external::Invite{agent, arguments.Has("--renew")}));
  BH_ASSIGN(const external::KeyPair relay, external::KeyPairOf(invited.keys.relay));
  BH_ASSIGN(const external::KeyPair own, external::KeyPairOf(invited.keys.agent));
  if (!address && (invited.listen.starts_with("0.0.0.0:") || invited.listen.starts_with("[::]:"))) {
    Note(
        "warning: it listens on every address, so say with --address which one its runner can "
        "reach");
  }
  return ZeroOrError(PrintLine(ToJson(external::Invitation{
      "tcp://" + address.value_or(invited.listen), relay.public_key, own.public_key, own.secret_key,
      arguments.Text(kSession), agent, invited.grace_ms})));
}

Result<external::Invitation> ReadInvitation(const std::string& path) {
  BH_ASSIGN(const std::string text, ReadFile(path, 64 * kKiB));
  // Neither parser's error is shown, since it may quote a key.
  const Result<std::string> packed = JsonToPacked(text);
  auto read = packed ? wire::Decode<external::Invitation>(*packed) : packed.error();
  if (read && read->address.starts_with("tcp://")) return read;
  return Fail(Code::kInvalid, "{} is not what `bulkhead invite` prints", path);
}

// The files that the signal handler removes.
std::string join_socket;
std::string join_folder;

void TidyAndDie(int number) {
  const int saved = errno;
  unlink(join_socket.c_str());
  rmdir(join_folder.c_str());
  std::signal(number, SIG_DFL);
  std::raise(number);
  errno = saved;
}

Result<int> JoinSession(const Arguments& arguments) {
  BH_ASSIGN(const external::Invitation invitation, ReadInvitation(arguments.Text("FILE")));
  BH_ASSIGN(const std::optional<Duration> timeout, arguments.FindDuration("--timeout"));
  Launch launch{.argv = arguments.List("COMMAND")};
  if (launch.argv.empty()) return Error{Code::kInvalid, "give the agent's command, after --"};
  std::error_code error;
  const fs::path programs = fs::read_symlink("/proc/self/exe", error).parent_path();
  const char* const path = std::getenv("PATH");
  setenv("PATH",
         Format("{}:{}", path != nullptr ? path : "/usr/bin:/bin", programs.native()).c_str(), 1);
  BH_ASSIGN(launch.program, FindProgram(launch.argv.front()));

  // The socket is the agent's identity, so only this user may reach it.
  std::string folder = fs::temp_directory_path(error) / "bulkhead-join-XXXXXX";
  if (mkdtemp(folder.data()) == nullptr) return FailErrno("cannot create {}", folder);
  join_socket = (join_folder = folder) + "/agent.sock";
  for (const int number : {SIGHUP, SIGINT, SIGTERM}) {
    if (std::signal(number, TidyAndDie) == SIG_IGN) std::signal(number, SIG_IGN);
  }
  launch.env = {{"AGENTLINK_ENDPOINT", "ipc://" + join_socket},
                {"AGENTLINK_NAME", invitation.name},
                {"AGENTLINK_SESSION", invitation.session}};
  std::optional<ChildCommand> child;
  const auto begin = [&]() -> Result<int> {
    BH_ASSIGN(child, ChildCommand::Start(launch));
    return child->ended_fd();
  };
  const Result<Fd> listener = ListenUnix(join_socket, 0600);
  const Result<void> carried =
      listener
          ? external::CarryToRelay(invitation, *listener, timeout.value_or(kJoinTimeout), begin)
          : listener.error();
  (void)RemoveTree(folder);
  BH_TRY(carried);
  return supervisor::ExitCodeOf(child->Wait());
}

}  // namespace

Command InviteCommand() {
  return {
      .name = "invite",
      .summary = "Print the address and keys with which an external agent joins",
      .details = "Whoever has them is that agent, so pass them on as you would a password.",
      .example = "bulkhead invite review auditor --address broker.example.org:7001 > auditor.json",
      .parameters = {SessionParameter(),
                     Parameter::Positional("AGENT", "One with `sandbox: external`"),
                     Parameter::Option("--address", "HOST:PORT", "In place of its `listen`"),
                     Parameter::Flag("--renew", "Make new keys, and cut off the old")},
      .run = InviteAgent};
}

Command JoinCommand() {
  return {
      .name = "join",
      .summary = "Run a command here as an external agent of a session elsewhere",
      .details =
          "The command finds the usual socket, so `agentlink` and its libraries work unchanged. "
          "It is in no sandbox. No broker runs here, and the exit code is the command's.",
      .example = "bulkhead join auditor.json -- agentlink serve -- ./audit.sh",
      .parameters = {Parameter::Positional("FILE", "What `bulkhead invite` printed"),
                     Parameter::Option("--timeout", "DURATION", "To reach the relay; 30s"),
                     Parameter::Trailing("COMMAND", "The agent's program")},
      .run = JoinSession};
}

}  // namespace bulkhead::cli
