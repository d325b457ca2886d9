#include <algorithm>
#include <set>

#include "tests/base/trees.h"

namespace bulkhead::artifact {
namespace {

using Type = ManifestEntry::Type;

// With '|' for the NUL after each record.
std::string Manifest(std::string records) {
  records = "bulkhead tree 1|" + records + "end|";
  std::ranges::replace(records, '|', '\0');
  return records;
}

std::string Written(const std::vector<ManifestEntry>& entries) {
  ManifestWriter writer;
  for (const ManifestEntry& entry : entries) writer.Add(entry);
  return std::move(writer).Finish();
}

Result<std::vector<ManifestEntry>> Parse(std::string_view manifest, size_t piece = SIZE_MAX,
                                         uint64_t max_entries = UINT64_MAX) {
  ManifestReader reader(max_entries);
  std::vector<ManifestEntry> entries;
  while (!manifest.empty()) {
    std::string_view bytes = manifest.substr(0, piece);
    manifest.remove_prefix(bytes.size());
    while (!bytes.empty()) {
      if (reader.ended()) return Fail(Code::kFailed, "bytes after the end");
      BH_ASSIGN(std::optional<ManifestEntry> entry, reader.Next(bytes));
      if (entry) entries.push_back(*entry);
    }
  }
  if (!reader.ended()) return Fail(Code::kFailed, "no end");
  return entries;
}

// Its names are of the bytes that sort around a slash, and of those that the grammar uses.
void AddRandomTree(std::mt19937& random, const std::string& prefix,
                   std::vector<ManifestEntry>& entries) {
  constexpr std::string_view kBytes = "a.0- \n\xff";
  std::set<std::string> names;
  for (size_t count = random() % (prefix.size() < 8 ? 6 : 2); count > 0; --count) {
    std::string name(1 + random() % 3, ' ');
    for (char& byte : name) byte = kBytes[random() % kBytes.size()];
    if (CheckName(name)) names.insert(name);
  }
  for (const std::string& name : names) {
    ManifestEntry entry{.type = static_cast<Type>("dfxl"[random() % 4]), .path = prefix + name};
    if (entry.is_file()) {
      entry.size = random() % 20;
      entry.digest = Sha256::Of(Noise(entry.size, 0));
    }
    if (entry.type == Type::kSymlink) entry.target = random() % 2 == 0 ? "end" : "../" + name;
    entries.push_back(entry);
    if (entry.type == Type::kFolder) AddRandomTree(random, entry.path + '/', entries);
  }
}

TEST(Ref, IsTheSha256OfAFile) {
  const std::string ref = "sha256:ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";
  EXPECT_EQ(Sha256::Of("abc").ref(), ref);
  EXPECT_EQ(*ParseRef(ref), Sha256::Of("abc"));
  for (const std::string& bad :
       {ref + "0", ref.substr(1), ref.substr(0, 70) + "D", ref.substr(7)}) {
    EXPECT_THAT(Outcome(ParseRef(bad)), Fails("invalid", "is not a ref"));
  }
}

TEST(Manifest, HasTheDocumentedForm) {
  const Digest hi = Sha256::Of("hi");
  EXPECT_EQ(Written({{Type::kFolder, "a"},
                     {Type::kExecutable, "a/run me", hi, 2},
                     {.type = Type::kSymlink, .path = "a.b", .target = "/x"}}),
            Manifest("d a|x " + hi.hex() + " 2 a/run me|l a.b|/x|"));
}

TEST(Manifest, RefusesWhatCouldWriteElsewhereOrIsNotCanonical) {
  const std::string file = "f " + Sha256::Of("hi").hex();
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"d ..|", "not a plain name"},
      {"d .|", "not a plain name"},
      {"d |", "not a plain name"},
      {"d a|d a/../../b|", "not a plain name"},
      {"d a|d a//b|", "not a plain name"},
      {"d a|d a/|", "not a plain name"},
      {"d " + std::string(256, 'n') + "|", "not a plain name"},
      {"d " + std::string(9000, 'n') + "|", "too long"},
      {"d /tmp|", "is absolute"},
      {"l a|/tmp|d a|", "listed twice"},
      {"d a|d a/b|l a|/tmp|", "listed twice"},
      {"l a|/tmp|d a/b|", "does not follow the folder"},
      {"d a|l a/b|..|d a/b/c|", "does not follow the folder"},
      {"d a/b|", "does not follow the folder"},
      {"d a|d a.b|d a/c|", "does not follow the folder"},
      {"d b|d a|", "out of order"},
      {"l a||", "needs a target"},
      {"p a|", "not an entry"},
      {"f abc 2 a|", "needs a SHA-256"},
      {file + " 02 a|", "needs a SHA-256"},
      {file + " -2 a|", "needs a SHA-256"},
      {file + " 0 a|", "does not match"},
      {file + " 18446744073709551615 a|", "too large"},
  };
  for (const auto& [records, words] : cases) {
    EXPECT_THAT(Outcome(Parse(Manifest(records))), Fails("invalid", words)) << records;
  }
  EXPECT_THAT(Outcome(Parse(Manifest("").substr(1))), Fails("invalid", "starts with"));
}

TEST(Manifest, LimitsEntriesAndDepth) {
  EXPECT_EQ(Outcome(Parse(Manifest("d a|d b|"), SIZE_MAX, 2)), "ok");
  EXPECT_THAT(Outcome(Parse(Manifest("d a|d b|d c|"), SIZE_MAX, 2)),
              Fails("too_large", "limits.tree_entries"));
  std::vector<ManifestEntry> nested = {{.path = "a"}};
  while (nested.size() < kMaxDepth) nested.push_back({.path = nested.back().path + "/a"});
  EXPECT_EQ(Outcome(Parse(Written(nested))), "ok");
  nested.push_back({.path = nested.back().path + "/a"});
  EXPECT_THAT(Outcome(Parse(Written(nested))), Fails("invalid", "256 levels"));
}

TEST(Manifest, ReadsBackInAnyPiecesAndInOneOrderOnly) {
  for (uint32_t seed = 0; seed < 500; ++seed) {
    SCOPED_TRACE(seed);
    std::mt19937 random(seed);
    std::vector<ManifestEntry> entries;
    AddRandomTree(random, "", entries);
    const auto parsed = Parse(Written(entries), 1 + random() % 90);
    ASSERT_EQ(Outcome(parsed), "ok");
    ASSERT_EQ(*parsed, entries);
    if (entries.size() < 2) continue;
    const size_t first = random() % (entries.size() - 1);
    std::swap(entries[first], entries[first + 1 + random() % (entries.size() - first - 1)]);
    ASSERT_FALSE(Parse(Written(entries)));
  }
}

TEST(Manifest, AcceptsAMutationOnlyIfItIsCanonicalAndContained) {
  constexpr std::string_view kBytes{"\0/. dl0a", 8};
  size_t accepted = 0;
  for (uint32_t seed = 0; seed < 5000; ++seed) {
    std::mt19937 random(seed);
    std::vector<ManifestEntry> entries;
    AddRandomTree(random, "", entries);
    std::string manifest = Written(entries);
    manifest.replace(random() % manifest.size(), random() % 2, 1, kBytes[random() % kBytes.size()]);
    const auto parsed = Parse(manifest);
    if (!parsed) continue;
    ++accepted;
    ASSERT_EQ(Written(*parsed), manifest) << seed;
    std::map<fs::path, Type> seen = {{"", Type::kFolder}};
    for (const ManifestEntry& entry : *parsed) {
      const auto folder = seen.find(fs::path(entry.path).parent_path());
      ASSERT_TRUE(folder != seen.end() && folder->second == Type::kFolder) << seed;
      ASSERT_EQ(fs::path(entry.path).lexically_normal().native(), entry.path) << seed;
      ASSERT_TRUE(seen.emplace(entry.path, entry.type).second) << seed;
    }
  }
  EXPECT_GT(accepted, 100);
}

}  // namespace
}  // namespace bulkhead::artifact
