#pragma once

// What the MCP tools do with files: where arriving content is saved, and what a model may read and
// attach.

#include <optional>
#include <span>
#include <vector>

#include "agentlink/channel/channel.h"
#include "agentlink/mcp/tool.h"
#include "base/path.h"

namespace bulkhead::mcp {

// What a message, a reply or a board's entry carries.
struct MessageContent {
  std::optional<std::string> session;  // Set only for the operator.
  std::string label;                   // The start of its folder's name. No agent may choose it.
  std::string_view body_key = "body";
  const wire::Body& body;
  std::span<const wire::Attachment> attachments;
  std::optional<std::string> error;
};

class Files {
 public:
  // An agent may attach whatever it can reach, since its sandbox is the boundary.
  static Result<Files> OfAgent(const fs::path& inbox);
  // The operator may attach only the mail of `sessions`, each of which has a folder in the inbox,
  // and what is in the `shared` folders, which are canonical.
  static Result<Files> OfOperator(const fs::path& inbox, const std::vector<std::string>& sessions,
                                  std::vector<fs::path> shared);

  // See artifact::GetOptions.
  void set_unsafe_symlinks(bool unsafe) { unsafe_symlinks_ = unsafe; }

  // Adds the content to `report`, which then has about `budget` bytes at most. Attachments, and
  // whatever is too long, are saved in the inbox, and the report says where.
  Result<void> Present(agentlink::Channel& channel, const MessageContent& content, size_t budget,
                       ToolResult& report) const;

  // A page of a file in the inbox, or of the names in a folder there.
  Result<ToolResult> Read(const std::string& path, uint64_t offset) const;

  Result<std::vector<wire::Attachment>> Attach(agentlink::Channel& channel,
                                               const std::vector<std::string>& paths,
                                               bool gitignore) const;
  std::string DescribeAttachable() const;

 private:
  Result<fs::path> Attachable(const std::string& path) const;

  fs::path inbox_;
  std::vector<fs::path> readable_;
  std::optional<std::vector<fs::path>> shared_;
  bool unsafe_symlinks_ = false;
};

// Whether `path` is `folder` or is in it. Both are canonical.
bool Encloses(const fs::path& folder, const fs::path& path);

}  // namespace bulkhead::mcp
