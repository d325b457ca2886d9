#include "broker/sandboxes/imports/root.h"

#include <fcntl.h>
#include <sys/stat.h>

#include "base/format.h"
#include "base/fs/files.h"
#include "base/fs/remove.h"
#include "base/text.h"
#include "broker/sandboxes/imports/folder_contents.h"
#include "broker/sandboxes/imports/image.h"
#include "broker/sandboxes/imports/paths.h"
#include "broker/sandboxes/imports/registry.h"
#include "broker/sandboxes/imports/tar.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::imports {
namespace {

using Kind = topologies::Base::Kind;

Error About(const topologies::Base& base, const Error& error) {
  return Fail(error.code, "cannot import {}: {}", Printable(base.where), error.message);
}

Error NoSource() { return Fail(Code::kNotFound, "there is no such file or folder"); }

Error NoImage() { return Fail(Code::kInvalid, "it is no image, so it has no tags"); }

Result<FolderContents> ListAll(const fs::path& folder, const ImportJob& job) {
  BH_ASSIGN(FolderContents listing, FolderContents::Of(folder, job));
  const FolderContents::Entry top = listing.top();
  BH_TRY(listing.AddContents(top));
  return listing;
}

Result<std::string> StampOf(const topologies::Base& base, const ImportJob& job) {
  if (base.kind == Kind::kRegistry) return base.where;
  if (IsFolder(base.where)) {
    BH_ASSIGN(const FolderContents listing, ListAll(base.where, job));
    return listing.Key();
  }
  struct stat status {};
  if (stat(base.where.c_str(), &status) != 0 || !S_ISREG(status.st_mode)) return NoSource();
  return Stamp(status);
}

Result<ImageConfig> ImportFolder(const topologies::Base& base, const ImportJob& job) {
  if (IsImage(base.where)) return FlattenImage(base.where, base.tag, job);
  if (!base.tag.empty()) return NoImage();
  BH_ASSIGN(const FolderContents listing, ListAll(base.where, job));
  BH_TRY(listing.Copy());
  return ImageConfig();
}

// What a compressed archive holds is known only once it has all been read.
Result<ImageConfig> ImportArchive(const topologies::Base& base, const fs::path& scratch,
                                  const ImportJob& job) {
  const fs::path path = base.where;
  if (!IsFile(path)) return NoSource();
  BH_ASSIGN(const Fd file, Open(path, O_RDONLY));
  ImportMeter meter(job);
  meter.Begin("unpacking " + path.native());
  BH_ASSIGN(RootWriter tree, RootWriter::Create(job.into, meter));
  BH_TRY(UnpackTar(file.get(), tree, meter));
  if (!IsImage(job.into)) return base.tag.empty() ? Result<ImageConfig>(ImageConfig()) : NoImage();
  for (const std::string& name : NamesIn(job.into)) {
    if (rename((job.into / name).c_str(), (scratch / name).c_str()) != 0) {
      return Cannot("move", name);
    }
  }
  return FlattenImage(scratch, base.tag, job);
}

Result<ImageConfig> Import(const topologies::Base& base, const fs::path& scratch,
                           const ImportJob& job) {
  BH_TRY(MakeFolders(scratch));
  if (base.kind == Kind::kRegistry) {
    BH_ASSIGN(const fs::path layout, Pull(base.where, scratch, job));
    return FlattenImage(layout, "", job);
  }
  return IsFolder(base.where) ? ImportFolder(base, job) : ImportArchive(base, scratch, job);
}

}  // namespace

Result<std::string> RootKey(const topologies::Base& base, const fs::path& home,
                            const std::stop_token& stop) {
  BH_CHECK(base.kind == Kind::kPath || base.kind == Kind::kRegistry);
  const Result<std::string> stamp = StampOf(base, {.home = home, .stop = stop});
  if (!stamp) return About(base, stamp.error());
  return artifact::Sha256::Of(Format("{} {}", *stamp, base.tag)).hex();
}

Result<ImageConfig> ImportRoot(const topologies::Base& base, const ImportJob& job) {
  BH_CHECK(base.kind == Kind::kPath || base.kind == Kind::kRegistry);
  const fs::path scratch = job.into.parent_path() / ("scratch-" + RandomHex(8));
  Result<ImageConfig> config = Import(base, scratch, job);
  const Result<void> removed = RemoveTree(scratch);
  if (!config) return About(base, config.error());
  BH_TRY(removed);
  return config;
}

}  // namespace bulkhead::imports
