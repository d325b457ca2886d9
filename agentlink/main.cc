#include <string_view>

#include "agentlink/cli/browsing.h"
#include "agentlink/cli/copying.h"
#include "agentlink/commands.h"
#include "agentlink/guest/guest.h"
#include "agentlink/supervisor/box.h"
#include "agentlink/supervisor/supervisor.h"

int main(int argc, char** argv) {
  if (argc > 1 && std::string_view(argv[1]) == "supervise") {
    return bulkhead::supervisor::Main(argc, argv);
  }
  if (argc > 1 && std::string_view(argv[1]) == "box") {
    return bulkhead::supervisor::BoxMain({argv + 2, argv + argc});
  }
  if (argc > 1 && std::string_view(argv[1]) == "attach") {
    return bulkhead::supervisor::AttachMain({argv + 2, argv + argc});
  }
  if (argc > 1 && std::string_view(argv[1]) == "copy") {
    return bulkhead::cli::CopyMain({argv + 2, argv + argc});
  }
  if (argc > 1 && std::string_view(argv[1]) == "guest") {
    return bulkhead::guest::Main({argv + 2, argv + argc});
  }
  if (argc > 1 && std::string_view(argv[1]) == "browse") {
    return bulkhead::cli::BrowseMain({argv + 2, argv + argc});
  }
  return bulkhead::cli::Run(bulkhead::cli::AgentProgram(argc > 1 ? argv[1] : ""), argc, argv);
}
