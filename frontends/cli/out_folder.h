#pragma once

// The folder in which `run` saves attachments. Agents choose their names, so nothing that is
// already there is ever replaced.

#include <filesystem>
#include <string>

#include "agentlink/artifact/transfer.h"
#include "agentlink/channel/channel.h"

namespace bulkhead::cli {

// Makes the folder, and checks that it can be written.
Result<void> PrepareOutFolder(const std::filesystem::path& folder);

// Returns where the attachment went.
Result<std::filesystem::path> SaveWithoutReplacing(agentlink::Channel& channel,
                                                   const wire::Attachment& attachment,
                                                   const std::filesystem::path& folder,
                                                   const artifact::GetOptions& options);

// Moves `from` into `folder` under the first free name of report.md, report.1.md, report.2.md...
Result<std::filesystem::path> MoveToFreeName(const std::filesystem::path& from,
                                             const std::filesystem::path& folder);

}  // namespace bulkhead::cli
