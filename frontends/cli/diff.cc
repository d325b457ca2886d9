#include <sys/stat.h>

#include "agentlink/cli/message_output.h"
#include "base/format.h"
#include "frontends/cli/commands.h"
#include "frontends/cli/hunks.h"
#include "frontends/cli/session_calls.h"
#include "protocol/control/snapshot_calls.h"

namespace bulkhead::cli {
namespace {

using snapshots::FileChange;
using snapshots::FileVersion;

// Quotes a path as Git does, so that a line break in it cannot pass for more of the patch.
std::string QuotedPath(std::string_view path) {
  std::string quoted;
  for (const char c : path) {
    const auto byte = static_cast<uint8_t>(c);
    if (c == '"' || c == '\\') quoted += '\\';
    quoted += byte < ' ' || byte > '~' ? Format("\\{:03o}", byte) : std::string(1, c);
  }
  return quoted == path ? quoted : '"' + quoted + '"';
}

// Returns nothing for a file that is too large, or binary.
std::optional<std::string_view> TextOfVersion(const std::optional<FileVersion>& version) {
  if (!version) return "";
  if (!version->content || version->content->data.find('\0') != std::string::npos) return {};
  return version->content->data;
}

Result<std::string> PatchFor(const std::string& path, const std::optional<FileVersion>& before,
                             const std::optional<FileVersion>& after) {
  const std::string old_name = QuotedPath("a/" + path);
  const std::string new_name = QuotedPath("b/" + path);
  std::string patch = Format("diff --git {} {}\n", old_name, new_name);
  if (!before) {
    patch += Format("new file mode {:o}\n", after->mode);
  } else if (!after) {
    patch += Format("deleted file mode {:o}\n", before->mode);
  } else if (before->mode != after->mode) {
    patch += Format("old mode {:o}\nnew mode {:o}\n", before->mode, after->mode);
  }
  const std::string from = before ? old_name : "/dev/null";
  const std::string to = after ? new_name : "/dev/null";
  const std::optional<std::string_view> was = TextOfVersion(before);
  const std::optional<std::string_view> is = TextOfVersion(after);
  // Git passes over a line that has no header, and would refuse the whole patch otherwise.
  if (!was || !is) return Format("Binary files {} and {} differ\n", from, to);
  BH_ASSIGN(const std::string hunks, Hunks(*was, *is));
  const std::string_view end = path.find(' ') == std::string::npos ? "" : "\t";
  return hunks.empty() ? patch
                       : patch + Format("--- {1}{0}\n+++ {2}{0}\n{3}", end, from, to, hunks);
}

Result<std::string> ShowChange(const FileChange& change, const Arguments& arguments) {
  const std::string& path = change.path.data;
  const char letter = !change.before ? 'A' : !change.after ? 'D' : 'M';
  if (arguments.Has("--names")) return Format("{} {}\n", letter, QuotedPath(path));
  if (letter != 'M' || S_ISLNK(change.before->mode) == S_ISLNK(change.after->mode)) {
    return PatchFor(path, change.before, change.after);
  }
  BH_ASSIGN(const std::string removal, PatchFor(path, change.before, {}));
  BH_ASSIGN(const std::string addition, PatchFor(path, {}, change.after));
  return removal + addition;
}

Result<int> ShowDiff(const Arguments& arguments) {
  BH_ASSIGN(const auto channel, ConnectAsOperator(arguments));
  snapshots::Diff diff{.agent = arguments.Text("AGENT"),
                       .since = arguments.Find("--since"),
                       .content = !arguments.Has("--names"),
                       .all = arguments.Has("--all")};
  BodyPrinter printer;
  while (true) {
    BH_ASSIGN(const auto page, channel->Call(diff));
    if (page.changes.empty()) break;
    for (const FileChange& change : page.changes) {
      BH_ASSIGN(const std::string text, ShowChange(change, arguments));
      BH_TRY(printer.Write(text));
    }
    diff.after = page.changes.back().path;
  }
  return ZeroOrError(printer.End());
}

}  // namespace

Command DiffCommand() {
  return {.name = "diff",
          .summary = "Show what changed in an agent's workspace",
          .details =
              "It prints a patch for `git apply`, against what the agent was given or, in a fork, "
              "what it had at the cut. A binary file, or one over 1 MiB, is only named. Nothing "
              "runs in the sandbox.",
          .example =
              "bulkhead diff review coder\n"
              "bulkhead diff review coder --since s1 --names",
          .parameters = {SessionParameter(), Parameter::Positional("AGENT", "An agent or instance"),
                         Parameter::Option("--since", "SNAPSHOT", "Compare with that instead"),
                         Parameter::Flag("--names", "Only the paths, each after A, M or D"),
                         Parameter::Flag("--all", "Look into folders called .git too")},
          .run = ShowDiff};
}

}  // namespace bulkhead::cli
