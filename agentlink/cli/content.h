#pragma once

// Bodies and attachments, between the command line and the wire.

#include <filesystem>
#include <span>
#include <vector>

#include "agentlink/cli/command.h"
#include "agentlink/client/channel.h"

namespace bulkhead::cli {

// The positional `name` as a body: empty when it is omitted, and stdin for "-".
Result<wire::Body> ReadBody(const Arguments& arguments, std::string_view name);

// `parameters`, and then --attach, --exclude and --gitignore.
std::vector<Parameter> WithAttach(std::vector<Parameter> parameters);
// Stores what those name. An --attach is a path, a ref, or NAME=REF.
Result<std::vector<wire::Attachment>> StoreAttachments(agentlink::Channel& channel,
                                                       const Arguments& arguments);

// Puts each attachment in `folder`, which is made if there are any, under its name.
Result<void> SaveAttachments(agentlink::Channel& channel,
                             std::span<const wire::Attachment> attachments,
                             const std::filesystem::path& folder);

}  // namespace bulkhead::cli
