#include "agentlink/cli/browsing.h"

#include <fcntl.h>
#include <sys/stat.h>

#include <climits>
#include <set>

#include "base/cli/output.h"
#include "base/format.h"
#include "base/fs/content.h"
#include "base/fs/files.h"
#include "base/fs/layered_folder.h"
#include "base/path.h"
#include "base/text.h"
#include "protocol/wire/codec.h"

namespace bulkhead::cli {
namespace {

FolderListing::Kind ListedKind(mode_t mode) {
  if (S_ISREG(mode)) return FolderListing::Kind::kFile;
  if (S_ISDIR(mode)) return FolderListing::Kind::kFolder;
  return S_ISLNK(mode) ? FolderListing::Kind::kSymlink : FolderListing::Kind::kOther;
}

Result<void> PrintListing(const fs::path& folder) {
  FolderListing listing;
  std::set<std::string> names;
  const auto note = [&](const char* name, unsigned char /*type*/) {
    names.insert(name);
    if (names.size() > FolderListing::kMostEntries) {
      names.erase(std::prev(names.end()));
      listing.more = true;
    }
    return Result<void>();
  };
  const Result<Fd> opened = Open(folder, O_PATH | O_DIRECTORY);
  BH_TRY(Reworded(opened ? ForEachName(opened->get(), "", note) : opened.error(),
                  "cannot list " + Excerpt(folder.native())));
  for (const std::string& name : names) {
    struct stat status {};
    if (lstat((folder / name).c_str(), &status) != 0) continue;
    listing.entries.push_back(
        {wire::Body::Of(name), ListedKind(status.st_mode),
         S_ISREG(status.st_mode) ? static_cast<uint64_t>(status.st_size) : 0});
  }
  return Print(wire::Encode(listing));
}

Result<void> PrintRegularFile(const std::string& path) {
  const Fd file(open(path.c_str(), O_RDONLY | O_NONBLOCK | O_CLOEXEC));
  struct stat status {};
  if (!file || fstat(file.get(), &status) != 0) return FailErrno("cannot read {}", Excerpt(path));
  if (!S_ISREG(status.st_mode)) {
    return Fail(Code::kInvalid, "{} is not a regular file", Excerpt(path));
  }
  BH_TRY(ReadInto(Print, file.get(), path, status.st_size));
  return {};
}

// For providers: all that an overlay of `layers` would show, each folder before its contents. An
// entry is the index of the layer that has it, a space, its path from the top, and a NUL.
Result<void> PrintOverlay(const std::vector<fs::path>& layers) {
  BH_ASSIGN(const LayeredFolder top,
            LayeredFolder::Open(layers, {.opens_closed = false, .deepest = PATH_MAX / 2}));
  std::string entries;
  BH_TRY(top.Walk([&](const LayeredFolder& folder, const LayeredFolder::Entry& entry) {
    if (!entry.is_whiteout()) {
      entries += Format("{} {}{}{}", entry.layer, folder.path(), entry.name, '\0');
    }
    return Result<bool>(true);
  }));
  return Print(entries);
}

}  // namespace

std::vector<std::string> ListFolderCommand(const std::string& path) {
  return {"/proc/self/exe", "browse", "list", path};
}

std::vector<std::string> PrintFileCommand(const std::string& path) {
  return {"/proc/self/exe", "browse", "print", path};
}

int BrowseMain(const std::vector<std::string>& words) {
  Result<void> done = Error{Code::kInvalid, "only `bulkhead web` runs `agentlink browse`"};
  if (words.size() == 2 && words[0] == "list") done = PrintListing(words[1]);
  if (words.size() == 2 && words[0] == "print") done = PrintRegularFile(words[1]);
  if (!words.empty() && words[0] == "overlay")
    done = PrintOverlay({words.begin() + 1, words.end()});
  if (done) return 0;
  Note(done.error().message);
  return ExitCodeFor(done.error().code);
}

}  // namespace bulkhead::cli
