#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "base/cli/command.h"
#include "broker/home/config.h"
#include "protocol/control/calls.h"

namespace bulkhead::bench {

// Where a benchmark's agents run.
struct SandboxSetup {
  static SandboxSetup Of(const cli::Arguments& arguments);
  static cli::Parameter SandboxParameter();
  static cli::Parameter TemplateParameter();

  std::optional<std::string> sandbox;
  std::optional<std::string> base;  // Their `template`.
};

// The call that starts `topology` there, with this program as each agent's ./bulkhead-bench. A kind
// that needs a template, and is given none, gets a root in `scratch` with this program's libraries.
// `config` has the user's options for each kind.
Result<control::Up> UpCallFor(std::string_view topology, const SandboxSetup& venue,
                              const Config& config, const std::filesystem::path& scratch);

}  // namespace bulkhead::bench
