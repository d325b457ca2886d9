#include <unistd.h>

#include "base/format.h"
#include "base/spawn.h"
#include "broker/keeper/keeper.h"
#include "frontends/cli/commands.h"
#include "frontends/web/command.h"

namespace bulkhead::cli {
namespace {

// The server is a program of its own, so that every other command starts without loading it.
Result<int> ExecWebServer(const Arguments& arguments) {
  BH_ASSIGN(const client::Launcher launcher, client::Launcher::Find());
  std::vector<std::string> words = {launcher.broker_program().replace_filename("bulkhead-web"),
                                    "web"};
  for (const Parameter& parameter : web::DescribeCommand().parameters) {
    for (const std::string& value : arguments.List(parameter.name)) {
      words.insert(words.end(), {std::string(parameter.name), value});
    }
  }
  execv(words[0].c_str(), NullTerminated(words).data());
  return FailErrno("cannot run {}", words[0]);
}

}  // namespace

Command WebCommand() {
  Command command = web::DescribeCommand();
  command.run = ExecWebServer;
  return command;
}

}  // namespace bulkhead::cli
