#include <string_view>

#include "agentlink/cli/agent.h"
#include "agentlink/cli/copying.h"
#include "agentlink/supervisor/supervisor.h"

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "supervise") {
    return bulkhead::supervisor::Main(argc, argv);
  }
  if (argc > 1 && std::string_view(argv[1]) == "copy") {
    return bulkhead::cli::CopyMain({argv + 2, argv + argc});
  }
  return bulkhead::cli::Run(bulkhead::cli::AgentProgram(), argc, argv);
}
