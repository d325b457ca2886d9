#include "agentlink/cli/content.h"

#include <unistd.h>

#include "base/cli/output.h"
#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::cli {
namespace {

// Only the broker knows limits.body. This is far above any sensible value, and ends an endless
// pipe.
constexpr size_t kMostInput = 64 * kMiB;
constexpr size_t kShortDigest = 12;

// REF or NAME=REF. A ref alone is named by the start of its digest.
std::optional<wire::Attachment> AsRef(const std::string& text) {
  const size_t equals = text.rfind('=');
  const bool named = equals != std::string::npos;
  std::string ref = named ? text.substr(equals + 1) : text;
  if (!artifact::IsRef(ref)) return std::nullopt;
  std::string name = named ? text.substr(0, equals) : ref.substr(ref.find(':') + 1, kShortDigest);
  return wire::Attachment{.name = std::move(name), .ref = std::move(ref)};
}

}  // namespace

Result<std::string> ReadInput(const Arguments& arguments, std::string_view name) {
  if (arguments.Text(name) != "-") return arguments.Text(name);
  Result<std::string> input = ReadAll(STDIN_FILENO, kMostInput);
  if (input) return input;
  if (input.error().code != Code::kTooLarge) {
    return Fail(Code::kInvalid, "stdin: {}", input.error().message);
  }
  return Fail(Code::kTooLarge,
              "stdin holds over {}, too much for a body (see limits.body); attach it as a file "
              "instead, with --attach",
              FormatSize(kMostInput));
}

Result<wire::Body> ReadBody(const Arguments& arguments, std::string_view name) {
  BH_ASSIGN(const std::string bytes, ReadInput(arguments, name));
  return wire::Body::Of(bytes);
}

std::vector<Parameter> WithTrimming(std::vector<Parameter> parameters) {
  parameters.push_back(
      Parameter::Option("--exclude", "GLOB", "Leave what matches out of folders").Repeated());
  parameters.push_back(Parameter::Flag("--gitignore", "Leave what git ignores out of folders"));
  return parameters;
}

artifact::PutOptions TrimmingOf(const Arguments& arguments) {
  return {.exclude = arguments.List("--exclude"), .gitignore = arguments.Has("--gitignore")};
}

std::vector<Parameter> WithAttach(std::vector<Parameter> parameters) {
  parameters.push_back(
      Parameter::Option("--attach", "PATH", "Attach a file, a folder, a ref, or NAME=REF")
          .Repeated());
  return WithTrimming(std::move(parameters));
}

Result<std::vector<wire::Attachment>> StoreAttachments(agentlink::Channel& channel,
                                                       const Arguments& arguments) {
  if (!arguments.Has("--attach") && (arguments.Has("--exclude") || arguments.Has("--gitignore"))) {
    return Error{Code::kInvalid, "--exclude and --gitignore trim what --attach names; add one"};
  }
  std::vector<wire::Attachment> attachments;
  for (const std::string& text : arguments.List("--attach")) {
    std::optional<wire::Attachment> attachment = AsRef(text);
    if (!attachment) {
      BH_ASSIGN(attachment, artifact::Put(channel, text, TrimmingOf(arguments)));
    }
    attachments.push_back(std::move(*attachment));
  }
  return attachments;
}

Parameter UnsafeSymlinksParameter() {
  return Parameter::Flag("--unsafe-symlinks", "On the host, keep symlinks that lead outside");
}

artifact::GetOptions GetOptionsOf(const Arguments& arguments) {
  return {.unsafe_symlinks = arguments.Has("--unsafe-symlinks")};
}

Result<void> SaveAttachments(agentlink::Channel& channel,
                             std::span<const wire::Attachment> attachments, const fs::path& folder,
                             const artifact::GetOptions& options) {
  for (const wire::Attachment& attachment : attachments) {
    BH_TRY(artifact::GetInto(channel, attachment, folder, options));
  }
  return {};
}

Result<void> PrepareInto(const Arguments& arguments) {
  if (!arguments.Has("--into")) return {};
  const std::string& folder = arguments.Text("--into");
  std::error_code error;
  fs::create_directories(folder, error);
  if (!error && access(folder.c_str(), W_OK | X_OK) != 0) error = {errno, std::generic_category()};
  if (!error) return {};
  return Fail(Code::kInvalid, "--into: cannot write in \"{}\": {}", folder, error.message());
}

Result<void> SaveOrList(agentlink::Channel& channel, const Arguments& arguments,
                        std::span<const wire::Attachment> attachments, std::string_view subfolder) {
  if (arguments.Has("--into")) {
    fs::path folder = arguments.Text("--into");
    if (!subfolder.empty()) folder /= subfolder;
    return SaveAttachments(channel, attachments, folder, GetOptionsOf(arguments));
  }
  if (arguments.Has("--json")) return {};
  for (const wire::Attachment& attachment : attachments) {
    Note(Format("attached: {} ({}) {}; --into DIR saves attachments, and `get` fetches a ref",
                attachment.name, FormatSize(attachment.size), attachment.ref));
  }
  return {};
}

}  // namespace bulkhead::cli
