#include "frontends/cli/commands.h"

#include <unistd.h>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "frontends/cli/console.h"
#include "frontends/cli/progress.h"
#include "frontends/cli/session_calls.h"
#include "frontends/cli/topology_file.h"
#include "protocol/control/template_calls.h"
#include "protocol/wire/json.h"

namespace bulkhead::cli {
namespace {

using templates::TemplateListing;

constexpr size_t kShownDigits = 12;

std::string Render(const std::vector<TemplateListing>& entries) {
  TextTable table({"KEY", "KIND", "SIZE", "USED", "SESSIONS", "NAME"});
  for (const TemplateListing& entry : entries) {
    table.Add({{entry.key.substr(0, kShownDigits)},
               {std::string(NameOf(entry.kind))},
               {SizeWord(entry.size)},
               {AgeWord(entry.used_at)},
               {Join(entry.sessions, ",")},
               {entry.from.empty() ? entry.name : Format("{} (from {})", entry.name, entry.from)}});
  }
  return table.Render(Style::For(STDOUT_FILENO));
}

Result<int> Build(const Arguments& arguments) {
  BH_ASSIGN(const TopologyFile file, TopologyFile::Load(arguments));
  templates::TemplateBuild build{.topology = file.ForBroker(), .name = arguments.Find("NAME")};
  BH_ASSIGN(build.secrets, GatherSecrets(arguments, &file));
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  BH_ASSIGN(const Interruption interruption, Interruption::Catch());
  Console console;
  BH_ASSIGN(const auto built, CallWithProgress(*channel, build, interruption, console));
  console.Progress("");
  if (!built.entries.empty()) return ZeroOrError(Print(Render(built.entries)));
  console.Say(Format("{} has no templates or images", arguments.Text("FILE")));
  return 0;
}

Result<int> ListTemplates(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  BH_ASSIGN(const auto cache, channel->Call(templates::TemplateList{}));
  if (arguments.Has("--json")) return ZeroOrError(PrintLine(ToJson(cache.entries)));
  BH_TRY(Print(Render(cache.entries)));
  uint64_t total = 0;
  for (const TemplateListing& entry : cache.entries) total += entry.size;
  Note(Format("{} of {} (template_cache)", FormatSize(total), FormatSize(cache.limit)));
  return 0;
}

Result<int> RemoveTemplates(const Arguments& arguments) {
  const templates::TemplateRemove remove{arguments.List("NAME"), arguments.Has("--unused")};
  if (remove.names.empty() && !*remove.unused) {
    return Error{Code::kInvalid, "give a NAME or key from `bulkhead template list`, or --unused"};
  }
  BH_ASSIGN(const auto channel, ConnectAsOperator({}));
  BH_ASSIGN(const auto answer, channel->Call(remove));
  for (const TemplateListing& entry : answer.removed) {
    BH_TRY(PrintLine(Format("{} {}", entry.key.substr(0, kShownDigits), Printable(entry.name))));
  }
  return 0;
}

}  // namespace

std::vector<Command> TemplateCommands() {
  return {
      {.name = "template build",
       .summary = "Bake a topology's templates and import its images, ahead of a run",
       .details = "What the cache has already is not baked again.",
       .example = "bulkhead template build team.yaml\nbulkhead template build team.yaml python",
       .parameters = {Parameter::Positional("FILE", "The topology"),
                      Parameter::Positional("NAME", "One template; by default all").Optional(),
                      ParamParameter(), SecretsParameter()},
       .run = Build},
      {.name = "template list",
       .summary = "List the templates, images and workspaces in the cache",
       .example = "bulkhead template list",
       .parameters = {Parameter::Flag("--json", "Print a JSON list")},
       .run = ListTemplates},
      {.name = "template rm",
       .summary = "Remove entries from the cache, and the templates baked on them",
       .details = "If a session uses one of them, nothing is removed.",
       .example = "bulkhead template rm python\nbulkhead template rm --unused",
       .parameters =
           {Parameter::Positional("NAME", "A name, or the start of a key").Optional().Repeated(),
            Parameter::Flag("--unused", "Every entry that no session uses")},
       .run = RemoveTemplates}};
}

}  // namespace bulkhead::cli
