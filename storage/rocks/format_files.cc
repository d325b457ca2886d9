#include "storage/rocks/format_files.h"

#include <unistd.h>

#include <charconv>
#include <optional>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"
#include "storage/database.h"
#include "storage/rocks/checksum.h"

namespace bulkhead::storage {
namespace {

constexpr std::string_view kFormatFile = "FORMAT";
constexpr std::string_view kEpochFile = "EPOCH";
constexpr size_t kLargestFormatFile = 64 * kKiB;

std::optional<uint32_t> LeadingNumber(std::string_view text) {
  uint32_t number = 0;
  const bool ok = std::from_chars(text.data(), text.data() + text.size(), number).ec == std::errc();
  return ok ? std::optional(number) : std::nullopt;
}

bool Exists(const fs::path& path) { return access(path.c_str(), F_OK) == 0; }

Result<void> CheckFormat(const fs::path& folder) {
  BH_ASSIGN(const std::string text, ReadFile(folder / kFormatFile, kLargestFormatFile));
  const uint32_t version = LeadingNumber(text).value_or(0);
  if (version == 0) return Damaged(folder, "FORMAT holds no version");
  if (version > kFormatVersion) {
    return Fail(Code::kUnsupported,
                "the store in {} has format {}, and this Bulkhead reads formats up to {}; it was "
                "left untouched. Use a newer Bulkhead, or another BULKHEAD_HOME",
                folder.native(), version, kFormatVersion);
  }
  return {};
}

}  // namespace

std::string Seal(std::string_view text) {
  return Format("{} {:08x}\n{}", text.size(), Checksum(text), text);
}

Result<std::string> ReadSealed(const fs::path& file) {
  BH_ASSIGN(const std::string bytes, ReadFile(file, kLargestFormatFile));
  std::string text = bytes.substr(bytes.find('\n') + 1, LeadingNumber(bytes).value_or(0));
  if (!bytes.starts_with(Seal(text))) {
    return Fail(Code::kStorage, "{} does not match its checksum", file.filename().native());
  }
  return text;
}

Result<uint32_t> CheckFormatAndReadEpoch(const fs::path& folder) {
  if (!Exists(folder / kFormatFile)) {
    if (Exists(folder / "CURRENT")) return Damaged(folder, "FORMAT is missing");
    // FORMAT comes last, so that a store that was half made is made again.
    BH_TRY(SyncFolder(folder / ".."));
    BH_TRY(WriteEpoch(folder, 0));
    BH_TRY(ReplaceFile(folder / kFormatFile, Format("{}\n", kFormatVersion), /*sync=*/true));
  }
  BH_TRY(CheckFormat(folder));
  const Result<std::string> epoch = ReadSealed(folder / kEpochFile);
  if (!epoch) return Damaged(folder, epoch.error().message);
  return LeadingNumber(*epoch).value_or(0);
}

Result<void> WriteEpoch(const fs::path& folder, uint32_t epoch) {
  return ReplaceFile(folder / kEpochFile, Seal(Format("{}\n", epoch)), /*sync=*/true);
}

Error Damaged(const fs::path& folder, std::string_view problem) {
  return Fail(Code::kStorage,
              "the store in {} is damaged: {}. Nothing was deleted. Restore it from a backup, or "
              "move BULKHEAD_HOME aside to start afresh",
              folder.native(), problem);
}

}  // namespace bulkhead::storage
