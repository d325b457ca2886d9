#pragma once

// Turns a command's arguments into bodies and attachments, and saves the attachments that arrive.

#include <span>
#include <vector>

#include "agentlink/artifact/transfer.h"
#include "agentlink/channel/channel.h"
#include "base/cli/command.h"
#include "base/path.h"

namespace bulkhead::cli {

// Reads the positional argument `name` as a body: empty if it is omitted, and stdin if it is "-".
Result<wire::Body> ReadBody(const Arguments& arguments, std::string_view name);
// Like ReadBody, but returns plain bytes.
Result<std::string> ReadInput(const Arguments& arguments, std::string_view name);

// Returns `parameters` followed by --exclude and --gitignore.
std::vector<Parameter> WithTrimming(std::vector<Parameter> parameters);
artifact::PutOptions TrimmingOf(const Arguments& arguments);

// Returns `parameters` followed by --attach, --exclude and --gitignore.
std::vector<Parameter> WithAttach(std::vector<Parameter> parameters);
// Stores what each --attach names: a path, a ref, or NAME=REF.
Result<std::vector<wire::Attachment>> StoreAttachments(agentlink::Channel& channel,
                                                       const Arguments& arguments);

// --unsafe-symlinks, for a command that saves attachments, and what it asks for.
Parameter UnsafeSymlinksParameter();
artifact::GetOptions GetOptionsOf(const Arguments& arguments);

// Puts each attachment in `folder`, which is made if there are any, under its name.
Result<void> SaveAttachments(agentlink::Channel& channel,
                             std::span<const wire::Attachment> attachments, const fs::path& folder,
                             const artifact::GetOptions& options);

// Makes the folder that --into names, if any, so that a bad one fails before anything is done.
Result<void> PrepareInto(const Arguments& arguments);
// Saves attachments in the folder that --into names, or in `subfolder` of it. With neither --into
// nor --json, lists them on stderr.
Result<void> SaveOrList(agentlink::Channel& channel, const Arguments& arguments,
                        std::span<const wire::Attachment> attachments,
                        std::string_view subfolder = "");

}  // namespace bulkhead::cli
