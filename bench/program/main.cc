#include "base/format.h"
#include "base/text.h"
#include "bench/commands.h"
#include "bench/machine.h"

namespace bulkhead::bench {
namespace {

Result<int> PlayRole(const cli::Arguments& arguments) {
  std::vector<std::string> names;
  for (const auto& roles :
       {MessageRoles(), FairnessRoles(), ChaosRoles(), BacklogRoles(), FailoverRoles(), ExecRoles(),
        ArtifactRoles(), ScaleRoles(), SoakRoles()}) {
    for (const Role& role : roles) {
      names.emplace_back(role.name);
      if (role.name != arguments.Text("ROLE")) continue;
      if (arguments.Has("--pin")) BH_TRY(PinToOneCore());
      using enum agentlink::TransportKind;
      const auto transport = arguments.Has("--zmq") ? kZmq : kDirect;
      BH_ASSIGN(agentlink::Client client, agentlink::Client::Connect({.transport = transport}));
      BH_TRY(role.play(client));
      return 0;
    }
  }
  return Fail(Code::kInvalid, "ROLE is one of: {}", Join(names));
}

cli::Command AgentCommand() {
  return {.name = "agent",
          .summary = "Plays a part in a sandbox; the other commands start it",
          .example = "bulkhead-bench agent echo",
          .parameters = {cli::Parameter::Positional("ROLE", "The part to play"),
                         cli::Parameter::Flag("--zmq", "Use the cppzmq transport, not direct"),
                         cli::Parameter::Flag(
                             "--pin", "Keep to one core, as a container does not by itself")},
          .run = PlayRole};
}

}  // namespace
}  // namespace bulkhead::bench

int main(int argc, char** argv) {
  using namespace bulkhead::bench;  // NOLINT(google-build-using-namespace)
  std::vector<char*> words(argv, argv + argc);
  std::string all = "all";
  const std::string_view first = argc > 1 ? argv[1] : "";
  if (argc == 1 || first == "--json" || first == "--quick" || first.starts_with("--svg")) {
    words.insert(words.begin() + 1, all.data());
  }
  return bulkhead::cli::Run(
      {.name = "bulkhead-bench",
       .summary = "Measures the broker beside this program, with agents in real sandboxes.",
       .commands = {AllCommand(), RoundtripCommand(), ThroughputCommand(), FairnessCommand(),
                    ChaosCommand(), BacklogCommand(), FailoverCommand(), WorkspaceCommand(),
                    TemplateCommand(), StartCommand(), ExecCommand(), ArtifactCommand(),
                    ScaleCommand(), SoakCommand(), VisitorsCommand(), CompareCommand(),
                    AgentCommand()},
       .footer =
           "Each run has a scratch home of its own under $TMPDIR, and removes it.\n"
           "It exits with 1 if a promise about messages is broken, and never for being slow."},
      static_cast<int>(words.size()), words.data());
}
