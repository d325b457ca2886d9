#include "broker/sandboxes/imports/stamps.h"

#include <vector>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"

namespace bulkhead::imports {
namespace {

// The file has each name and then its stamp, all ended by NULs.
std::filesystem::path StampsFile(const std::filesystem::path& copy) {
  return copy.native() + ".stamps";
}

}  // namespace

std::string Stamp(const struct stat& status) {
  return Format("{} {} {}.{} {}.{}\n", status.st_ino, status.st_size, status.st_mtim.tv_sec,
                status.st_mtim.tv_nsec, status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
}

Stamps Stamps::Of(const std::filesystem::path& copy, uid_t owner) {
  Stamps stamps;
  struct stat status {};
  if (stat(copy.c_str(), &status) != 0 || status.st_uid != owner) return stamps;
  const Result<std::string> text = ReadFile(StampsFile(copy), kGiB);
  if (!text) return stamps;
  stamps.copy_ = copy;
  std::vector<std::string> fields = SplitSkippingEmpty(*text, '\0');
  for (size_t i = 0; i + 1 < fields.size(); i += 2) {
    stamps.by_name_[std::move(fields[i])] = std::move(fields[i + 1]);
  }
  return stamps;
}

std::optional<std::filesystem::path> Stamps::Unchanged(const std::string& name,
                                                       const struct stat& original) const {
  const auto found = by_name_.find(name);
  if (found == by_name_.end() || found->second != Stamp(original)) return std::nullopt;
  return copy_ / name;
}

void Stamps::Note(const std::string& name, const struct stat& original) {
  by_name_[name] = Stamp(original);
}

Result<void> Stamps::SaveBeside(const std::filesystem::path& copy) const {
  std::string text;
  for (const auto& [name, stamp] : by_name_) text += Format("{}{}{}{}", name, '\0', stamp, '\0');
  return ReplaceFile(StampsFile(copy), text, /*sync=*/false);
}

}  // namespace bulkhead::imports
