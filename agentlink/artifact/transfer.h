#pragma once

// Moves files and folders to and from the broker, in memory that does not grow with file sizes.
// Every function rides out a restart of the broker.

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "base/result.h"
#include "protocol/artifacts/ref.h"
#include "protocol/wire/messages.h"

namespace bulkhead::agentlink {
class Channel;
}  // namespace bulkhead::agentlink

namespace bulkhead::artifact {

// What to leave out of a folder.
struct PutOptions {
  std::vector<std::string> exclude;  // Each is read like a line of a .gitignore in the folder.
  bool gitignore = false;            // What git's ignore files name. `.git` itself is kept.
};

// Stores a file or a folder under its base name. `path` may be a symlink; those inside a folder
// are stored as symlinks.
Result<wire::Attachment> Put(agentlink::Channel& channel, const std::filesystem::path& path,
                             const PutOptions& options = {});
Result<wire::Attachment> PutBytes(agentlink::Channel& channel, std::string name,
                                  std::string_view bytes);
// Stores a regular file from its start, wherever the descriptor's position is.
Result<wire::Attachment> PutFile(agentlink::Channel& channel, std::string name, int fd);

// A symlink that was not made, because it would lead outside the tree that it came in.
struct LeftOutSymlink {
  std::string path;  // From the top of the tree.
  std::string target;
};

// Outside a sandbox, symlinks that leave the tree are left out: they could lead to the host's
// files.
struct GetOptions {
  bool unsafe_symlinks = false;  // Makes them all the same.
  // Told of each, once the rest is in place. Without it, each is named in a line on stderr.
  std::function<void(const LeftOutSymlink&)> on_left_out;
};

// The warning about a symlink that was left out of a tree that was saved as `dest`.
std::string DescribeLeftOut(const LeftOutSymlink& symlink, const std::filesystem::path& dest);

// Makes the file or folder `dest`, and the folders above it. A file replaces a file, and a tree is
// merged into a folder; a symlink at `dest` is refused, and one below it is never followed.
// Nothing appears until all of the artifact has arrived and matches its ref.
Result<void> Get(agentlink::Channel& channel, const wire::Attachment& attachment,
                 const std::filesystem::path& dest, const GetOptions& options = {});
Result<void> Get(agentlink::Channel& channel, std::string_view ref,
                 const std::filesystem::path& dest, const GetOptions& options = {});

// Get into `folder`/name, where the name is checked and a symlink of that name is replaced.
Result<void> GetInto(agentlink::Channel& channel, const wire::Attachment& attachment,
                     const std::filesystem::path& folder, const GetOptions& options = {});

}  // namespace bulkhead::artifact
