#include "frontends/cli/coding_team.h"

#include "base/format.h"
#include "base/text.h"
#include "topologies/names.h"

namespace bulkhead::cli {

Result<CodingTeam> CodingTeam::Of(std::string_view program) {
  const std::vector<Companion> files = {
#include "coding_team_files.inc"
  };
  CodingTeam team;
  std::vector<std::string> programs;
  for (const Companion& file : files) {
    if (!file.name.ends_with(".yaml")) {
      team.companions.push_back(file);
    } else if (programs.emplace_back(file.name.substr(0, file.name.find('.'))) ==
               topologies::LowerCase(program)) {
      team.topology = file.text;
    }
  }
  if (!team.topology.empty()) return team;
  return Fail(Code::kInvalid, "--agent: \"{}\" is not a choice{}; the choices are: {}",
              Excerpt(program), DidYouMean(program, programs), Join(programs));
}

}  // namespace bulkhead::cli
