#include "protocol/artifacts/manifest.h"

#include <filesystem>
#include <set>

#include "tests/fuzz/targets.h"

namespace bulkhead::fuzz {

// What is accepted stays inside its tree, and is the only spelling of that tree.
void Manifest(std::string_view input) {
  artifact::ManifestReader reader(100);
  artifact::ManifestWriter writer;
  std::set<std::string> folders = {""};
  std::set<std::string> paths;
  for (std::string_view piece : InPieces(input, PieceSizeFor(input))) {
    while (!piece.empty() && !reader.ended()) {
      const Result<std::optional<artifact::ManifestEntry>> next = reader.Next(piece);
      if (!next) return;
      if (!*next) continue;
      const artifact::ManifestEntry& entry = **next;
      const std::filesystem::path path = entry.path;
      BH_CHECK(path.is_relative() && path.lexically_normal().native() == entry.path);
      BH_CHECK(path.filename() != ".." && path.filename() != "." && path.has_filename());
      BH_CHECK(folders.contains(path.parent_path()) && paths.insert(entry.path).second);
      if (entry.type == artifact::ManifestEntry::Type::kFolder) folders.insert(entry.path);
      writer.Add(entry);
    }
  }
  BH_CHECK(!reader.ended() || input.starts_with(std::move(writer).Finish()));
}

}  // namespace bulkhead::fuzz
