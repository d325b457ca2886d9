// The commands about the broker itself.

#include <unistd.h>

#include <array>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/version.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/console.h"
#include "frontends/cli/session_calls.h"
#include "frontends/library/control.h"
#include "protocol/control/calls.h"
#include "protocol/wire/json.h"
#include "topologies/names.h"

namespace bulkhead::cli {
namespace {

using client::Launcher;

struct JsonHome {
  wire::Body home;  // A path need not be UTF-8.

  BH_FIELDS(home)
};

Result<int> Serve(const Arguments& arguments) {
  std::string flag = "--log-format";
  std::optional<std::string> format = arguments.Find(flag);
  if (format) format = topologies::LowerCase(*format);
  if (format && format != "text" && format != "json") {
    return Fail(Code::kInvalid, "--log-format is text or json, not \"{}\"", Excerpt(*format));
  }
  BH_ASSIGN(const Launcher launcher, Launcher::Find());
  if (launcher.BrokerListens()) {
    return Fail(Code::kConflict,
                "a broker already runs in {}; `bulkhead shutdown --leave-running` ends it and "
                "leaves its sessions to the next",
                launcher.home().root().native());
  }
  std::string program = launcher.broker_program();
  std::array<char*, 4> argv = {program.data()};
  if (format) argv = {program.data(), flag.data(), format->data()};
  execv(program.c_str(), argv.data());
  return FailErrno("cannot run {}", program);
}

std::string Describe(const control::BrokerStatus::Answer& status, const Home& home) {
  const auto line = [](const char* label, const std::optional<std::string>& text) {
    return text ? Format("{:<10}{}\n", label, Printable(*text)) : "";
  };
  return Format(
      "pid       {}\nversion   {}\nuptime    {}\nhome      {}\nsessions  {}, {} running\n"
      "storage   {}\n{}{}",
      status.pid, status.version, AgeWord(status.started_at), Printable(home.root().native()),
      status.sessions, status.running, Printable(status.storage_error.value_or("ok")),
      line("protects", status.protection), line("lacking", status.protection_gap));
}

Result<int> BrokerStatus(const Arguments& arguments) {
  BH_ASSIGN(const Launcher launcher, Launcher::Find());
  BH_ASSIGN(const auto channel, client::Connect(launcher));
  BH_ASSIGN(const auto status, channel->Call(control::BrokerStatus{}));
  const JsonHome home{wire::Body::Of(launcher.home().root().native())};
  BH_TRY(Print(arguments.Has("--json") ? ToJson(status, home) + '\n'
                                       : Describe(status, launcher.home())));
  if (status.version != Version()) {
    Note(
        Format("this command is version {}; `bulkhead shutdown --leave-running` makes way for a "
               "broker of the same",
               Version()));
  }
  return 0;
}

Result<int> Shutdown(const Arguments& arguments) {
  BH_ASSIGN(const Launcher launcher, Launcher::Find());
  BH_ASSIGN(const bool ran, client::ShutDown(launcher, arguments.Has("--leave-running")));
  if (!ran) Note("no broker is running");
  return 0;
}

}  // namespace

Command ServeBrokerCommand() {
  return {.name = "serve",
          .summary = "Run the broker in the foreground",
          .details =
              "For a service manager, since any command starts a broker when none runs. It "
              "logs to stderr, and on SIGTERM or Ctrl-C leaves sessions to the next broker. "
              "It starts again the sessions that a logout or a reboot ended.",
          .example = "bulkhead serve\nbulkhead serve --log-format json",
          .parameters = {Parameter::Option("--log-format", "FORM",
                                           "text, or json for an object a line")},
          .run = Serve};
}

Command StatusCommand(Command message_status) {
  Command command = std::move(message_status);
  command.summary = "Show the broker's state, or where a message is";
  command.details =
      "With SESSION and ID, tells whether a message of the operator's is queued, held, done or "
      "dead.";
  command.example = "bulkhead status\nbulkhead status --json\n" + command.example;
  for (Parameter& parameter : command.parameters) {
    parameter.required = false;
    if (parameter.name == "--json") parameter.help = "Print it all as JSON";
  }
  command.run = [of_message = command.run](const Arguments& arguments) -> Result<int> {
    if (!arguments.Has(kSession)) return BrokerStatus(arguments);
    if (arguments.Has("ID")) return of_message(arguments);
    return Fail(Code::kInvalid, "give a message's ID too; `bulkhead ps {}` shows the session",
                Excerpt(arguments.Text(kSession)));
  };
  return command;
}

Command ShutdownCommand() {
  return {.name = "shutdown",
          .summary = "Stop every session, and then the broker",
          .details = "Sessions keep their data. Returns once the broker has exited.",
          .example = "bulkhead shutdown\nbulkhead shutdown --leave-running",
          .parameters = {Parameter::Flag("--leave-running",
                                         "Leave sandboxes for the next broker, as for an upgrade")},
          .run = Shutdown};
}

}  // namespace bulkhead::cli
