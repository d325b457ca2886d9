#include "broker/sandboxes/imports/root.h"

#include <archive.h>
#include <archive_entry.h>
#include <sys/xattr.h>

#include "base/text.h"
#include "broker/sandboxes/imports/registry.h"
#include "tests/broker/sandboxes/imports/scratch.h"

namespace bulkhead::imports {
namespace {

using artifact::Sha256;

constexpr mode_t kHardLink = 0;
#ifdef __aarch64__
constexpr const char* kOurs = "arm64";
#else
constexpr const char* kOurs = "amd64";
#endif

struct Member {
  std::string name;
  std::string text;  // The content, or what it links to.
  mode_t mode = S_IFREG | 0644;
};
using Members = std::vector<Member>;

Member Folder(std::string name) { return {std::move(name), "", S_IFDIR | 0755}; }
Member Symlink(std::string name, std::string to) {
  return {std::move(name), std::move(to), S_IFLNK | 0777};
}

std::string Tar(const Members& members, int filter = ARCHIVE_FILTER_NONE) {
  std::string bytes(kMiB, '\0');
  size_t used = 0;
  archive* writer = archive_write_new();
  archive_write_set_format_pax(writer);
  archive_write_add_filter(writer, filter);
  archive_write_open_memory(writer, bytes.data(), bytes.size(), &used);
  for (const auto& [name, text, mode] : members) {
    archive_entry* entry = archive_entry_new();
    archive_entry_set_pathname(entry, name.c_str());
    archive_entry_set_mode(entry, mode == kHardLink ? S_IFREG : mode);
    archive_entry_set_mtime(entry, 1000, 0);
    archive_entry_set_uid(entry, 12345);
    archive_entry_xattr_add_entry(entry, "user.overlay.opaque", "y", 1);
    if (mode == kHardLink) archive_entry_set_hardlink(entry, text.c_str());
    if (S_ISLNK(mode)) archive_entry_set_symlink(entry, text.c_str());
    if (S_ISREG(mode)) archive_entry_set_size(entry, std::ssize(text));
    archive_write_header(writer, entry);
    if (S_ISREG(mode)) archive_write_data(writer, text.data(), text.size());
    archive_entry_free(entry);
  }
  archive_write_free(writer);
  bytes.resize(used);
  return bytes;
}

class RootTest : public ImportTest {
 protected:
  topologies::Base BaseAt(const std::string& name, const std::string& tag = "") const {
    return {.kind = topologies::Base::Kind::kPath, .where = scratch_ / name, .tag = tag};
  }
  Result<ImageConfig> Import(const std::string& name, const std::string& tag = "") const {
    return ImportRoot(BaseAt(name, tag), NewJob());
  }
  std::string Unpack(const Members& members) const {
    Write("root.tar", Tar(members));
    return Outcome(Import("root.tar"));
  }

  // Stores a blob in "image", and gives a descriptor with `more` members.
  std::string Blob(const std::string& bytes, const std::string& more = "") const {
    const artifact::Digest digest = Sha256::Of(bytes);
    Write("image/blobs/sha256/" + digest.hex(), bytes);
    return Format(R"({{"digest": "{}"{}}})", digest.ref(), more);
  }
  std::string Manifest(const std::vector<Members>& layers, const std::string& config = "{}") const {
    std::vector<std::string> blobs;
    blobs.reserve(layers.size());
    for (const Members& layer : layers) blobs.push_back(Blob(Tar(layer, ARCHIVE_FILTER_GZIP)));
    return Format(R"({{"config": {}, "layers": [{}]}})", Blob(config), Join(blobs));
  }
  static std::string Index(const std::vector<std::string>& descriptors) {
    return Format(R"({{"manifests": [{}]}})", Join(descriptors));
  }
  void Layout(const std::vector<std::string>& descriptors) const {
    Write("image/oci-layout", "{}");
    Write("image/index.json", Index(descriptors));
  }
  std::string Flatten(const std::vector<Members>& layers) const {
    Layout({Blob(Manifest(layers))});
    return Outcome(Import("image"));
  }
};

TEST_F(RootTest, UnpacksATarHoweverItIsCompressed) {
  for (const int filter : {ARCHIVE_FILTER_NONE, ARCHIVE_FILTER_GZIP, ARCHIVE_FILTER_BZIP2,
                           ARCHIVE_FILTER_XZ, ARCHIVE_FILTER_ZSTD}) {
    Write("root", Tar({Folder("./"),
                       {"./bin/sh", "shell", S_IFREG | 0755},
                       {"caf\xc3\xa9\xff", "1"},
                       Symlink("sh", "/bin/sh"),
                       {"bin/ash", "./bin/sh", kHardLink},
                       {".wh.a", "2"}},
                      filter));
    ASSERT_EQ(Outcome(Import("root")), "ok") << filter;
    EXPECT_EQ(Contents("out"), (Files{{"bin", "/"},
                                      {"bin/sh", "x shell"},
                                      {"bin/ash", "x shell"},
                                      {"sh", "-> /bin/sh"},
                                      {"caf\xc3\xa9\xff", "1"},
                                      {".wh.a", "2"}}));
    EXPECT_EQ(Status("out/bin/sh").st_mtime, 1000);
  }
}

TEST_F(RootTest, KeepsNothingPrivileged) {
  Write("root.tar", Tar({{"su", "", S_IFREG | 06111},
                         {"shut", "", S_IFDIR | 02000},
                         {"shut/in"},
                         {"null", "", S_IFCHR | 0666},
                         {"null2", "null", kHardLink},
                         {"pipe", "", S_IFIFO | 0666},
                         Symlink("link", "su")}));
  ImportJob job = NewJob();
  if (job.uid == 0) job.uid = job.gid = 4321;
  ASSERT_EQ(Outcome(ImportRoot(BaseAt("root.tar"), job)), "ok");
  EXPECT_EQ(Contents("out"),
            (Files{{"su", "x "}, {"shut", "/"}, {"shut/in", ""}, {"link", "-> su"}}));
  EXPECT_EQ(Status("out/su").st_mode & ALLPERMS, 0511);
  EXPECT_EQ(Status("out/shut").st_mode & ALLPERMS, 0700);
  EXPECT_LT(getxattr((job.into / "shut").c_str(), "user.overlay.opaque", nullptr, 0), 0);
  for (const char* name : {"out", "out/su", "out/shut", "out/link"}) {
    EXPECT_EQ(Status(name).st_uid, job.uid) << name;
  }
}

TEST_F(RootTest, NothingReachesOutsideTheRoot) {
  Write("outside/file", "mine");
  const std::string outside = scratch_ / "outside";
  const struct stat before = Status("outside");

  EXPECT_THAT(Unpack({{"../outside/file", "theirs"}}), Fails("invalid", "\"..\""));
  EXPECT_THAT(Unpack({{"a", "../outside/file", kHardLink}}), Fails("invalid", "\"..\""));
  EXPECT_THAT(Unpack({{"a", outside + "/file", kHardLink}}), Fails("invalid", "not in the root"));
  EXPECT_THAT(Unpack({Symlink("way", outside), {"a", "way/file", kHardLink}}),
              Fails("invalid", "not in the root"));
  EXPECT_THAT(Unpack({Symlink(".", outside)}), Fails("invalid", "the root itself"));
  EXPECT_THAT(Unpack({Symlink("a", "b"), Symlink("b", "a"), {"a/file"}}), Fails("failed", "links"));

  EXPECT_EQ(Unpack({{outside + "/file", "theirs"}}), "ok");
  EXPECT_EQ(Read("out" + outside + "/file"), "theirs");
  EXPECT_EQ(Unpack({Symlink("way", outside), {"way/file", "theirs"}}), "ok");
  EXPECT_EQ(Read("out" + outside + "/file"), "theirs");
  EXPECT_EQ(Unpack({Symlink("way", "../outside"), {"way/file", "theirs"}}), "ok");
  EXPECT_EQ(Read("out/outside/file"), "theirs");
  EXPECT_EQ(
      Unpack({Symlink("a", outside + "/file"), {"b", "a", kHardLink}, {"a", "1"}, {"b", "2"}}),
      "ok");
  EXPECT_EQ(Unpack({Symlink("a", outside), {"a", "", S_IFDIR | 0777}}), "ok");
  EXPECT_EQ(Unpack({{"a/one"}, Symlink("a", outside), {"a/file", "theirs"}}), "ok");
  EXPECT_EQ(Unpack({Symlink("a", outside), {"a/file", "", S_IFCHR}}), "ok");
  EXPECT_EQ(Flatten({{Symlink("a", outside)}, {{"a/.wh.file"}, {"a/.wh..wh..opq"}}}), "ok");
  EXPECT_THAT(Flatten({{{".wh..."}}}), Fails("invalid", "\"..\""));
  EXPECT_THAT(Flatten({{{"a/.wh."}}}), Fails("invalid", "names nothing"));

  EXPECT_EQ(Contents("outside"), (Files{{"file", "mine"}}));
  EXPECT_EQ(Status("outside").st_mode, before.st_mode);
  EXPECT_EQ(Status("outside/file").st_nlink, 1);
}

TEST_F(RootTest, IsBoundedAndCanBeCancelled) {
  Write("root.tar", Tar({{"a/b/c", std::string(1000, 'x')}}, ARCHIVE_FILTER_GZIP));
  const auto within = [&](uint64_t size, uint64_t entries) {
    ImportJob job = NewJob();
    job.max_size = size;
    job.max_entries = entries;
    return Outcome(ImportRoot(BaseAt("root.tar"), job));
  };
  EXPECT_EQ(within(1000, 3), "ok");
  EXPECT_THAT(within(999, 3), Fails("too_large", "holds more than"));
  EXPECT_THAT(within(1000, 2), Fails("too_large", "more than 2 files"));

  std::stop_source source;
  ImportJob job = NewJob();
  job.stop = source.get_token();
  job.progress = [&](const std::string&) { source.request_stop(); };
  EXPECT_THAT(Outcome(ImportRoot(BaseAt("root.tar"), job)), Fails("cancelled", ""));
}

TEST_F(RootTest, NamesWhatIsNoRoot) {
  Write("text", "not an archive");
  Write("cut", Tar({{"a", artifact::Noise(100'000, 1)}}).substr(0, 50'000));
  EXPECT_THAT(Outcome(Import("text")), Fails("invalid", "not a tar archive"));
  EXPECT_THAT(Outcome(Import("cut")), Fails("invalid", "damaged"));
  EXPECT_THAT(Outcome(Import("missing")), Fails("not_found", "missing"));
  Write("plain/file", "");
  EXPECT_THAT(Outcome(Import("plain", "v1")), Fails("invalid", "no tags"));
}

TEST_F(RootTest, CopiesAFolderAndKeysItByItsFiles) {
  ASSERT_TRUE(
      Sh("mkdir -p root/bin; cd root; echo a > bin/a; chmod 4755 bin/a; ln bin/a bin/b;"
         "ln -s /etc etc; mkfifo pipe; echo '*' > .gitignore; echo '[]' > manifest.json"));
  const std::string key = *RootKey(BaseAt("root"), "");
  ASSERT_EQ(Outcome(Import("root")), "ok");
  Files expected = {{"bin", "/"},       {"bin/a", "x a\n"},    {"bin/b", "x a\n"},
                    {"etc", "-> /etc"}, {".gitignore", "*\n"}, {"manifest.json", "[]\n"}};
  EXPECT_EQ(Contents("out"), expected);
  EXPECT_EQ(Status("out/bin/a").st_mode & ALLPERMS, 0755);
  EXPECT_EQ(Status("out/bin/a").st_ino, Status("out/bin/b").st_ino);
  EXPECT_NE(Status("out/bin/a").st_ino, Status("root/bin/a").st_ino);
  EXPECT_EQ(*RootKey(BaseAt("root"), ""), key);
  EXPECT_NE(*RootKey(BaseAt("root", "v1"), ""), key);
  Write("root/bin/a", "longer");
  EXPECT_NE(*RootKey(BaseAt("root"), ""), key);
}

TEST_F(RootTest, FlattensLayers) {
  ASSERT_EQ(Flatten({{{"gone/deep/a"},
                      {"opaque/old"},
                      {"opaque/sub/old"},
                      {"kept", "1"},
                      {"to-folder"},
                      {"to-file/a"},
                      {"usr/lib/old"},
                      Symlink("lib", "/usr/lib"),
                      {"device"}},
                     {{".wh.gone"},
                      {"opaque/sub/new"},
                      {"opaque/.wh..wh..opq"},
                      {"opaque/later"},
                      {"same"},
                      {".wh.same"},
                      Folder("to-folder"),
                      {"to-file", "2"},
                      {"lib/new"},
                      {"lib/.wh.old"},
                      {"link", "kept", kHardLink},
                      {"device", "", S_IFCHR}},
                     {},
                     {{"kept", "3"}}}),
            "ok");
  EXPECT_EQ(Contents("out"), (Files{{"opaque", "/"},
                                    {"opaque/sub", "/"},
                                    {"opaque/sub/new", ""},
                                    {"opaque/later", ""},
                                    {"same", ""},
                                    {"kept", "3"},
                                    {"link", "1"},
                                    {"to-folder", "/"},
                                    {"to-file", "2"},
                                    {"usr", "/"},
                                    {"usr/lib", "/"},
                                    {"usr/lib/new", ""},
                                    {"lib", "-> /usr/lib"}}));
}

TEST_F(RootTest, TakesThisMachinesImageWithItsSettingsFromAnArchive) {
  const auto on = [](const char* architecture) {
    return Format(R"(, "platform": {{"os": "linux", "architecture": "{}"}})", architecture);
  };
  const std::string other = Blob(Manifest({{{"other"}}}), on("s390x"));
  const std::string config = R"({"config": {"Env": ["A=b=c", "E="], "WorkingDir": "/app"}})";
  Layout({Blob(Index({other, Blob(Manifest({{{"ours"}}}, config), on(kOurs))}))});
  ASSERT_TRUE(Sh("tar -C image -czf image.tgz ."));
  const Result<ImageConfig> imported = Import("image.tgz");
  ASSERT_EQ(Outcome(imported), "ok");
  EXPECT_EQ(*imported, (ImageConfig{{{"A", "b=c"}, {"E", ""}}, "/app"}));
  EXPECT_EQ(Contents("out"), (Files{{"ours", ""}}));
  EXPECT_TRUE(Sh("test \"$(echo *)\" = 'image image.tgz out'"));

  Layout({other});
  EXPECT_THAT(Outcome(Import("image")), Fails("unsupported", "linux/s390x"));
  Layout({Blob(Manifest({{{"a"}}}, R"({"architecture": "s390x"})"))});
  EXPECT_THAT(Outcome(Import("image")), Fails("unsupported", "linux/s390x"));
}

TEST_F(RootTest, TakesTheVariantThatEveryMachineRuns) {
  const auto build = [&](const std::string& variant) {
    return Blob(Manifest({{{variant}}}),
                Format(R"(, "annotations": {{"org.opencontainers.image.ref.name": "app"}},
                            "platform": {{"architecture": "{}", "variant": "{}"}})",
                       kOurs, variant));
  };
  const std::string baseline = std::string_view(kOurs) == "arm64" ? "v8" : "v1";
  const std::vector<std::string> builds = {build("v9"), build(baseline)};
  for (const auto& top : {builds, std::vector{Blob(Index(builds))}}) {
    Layout(top);
    ASSERT_EQ(Outcome(Import("image")), "ok");
    EXPECT_EQ(Contents("out"), (Files{{baseline, ""}}));
  }
}

TEST_F(RootTest, TakesEmptyAndUnpaddedLayersButNoneThatIsCutShort) {
  const auto flatten = [&](const std::vector<std::string>& layers) {
    std::vector<std::string> blobs;
    blobs.reserve(layers.size());
    for (const std::string& layer : layers) blobs.push_back(Blob(layer));
    Layout({Blob(Format(R"({{"config": {}, "layers": [{}]}})", Blob("{}"), Join(blobs)))});
    return Outcome(Import("image"));
  };
  const auto gzip = [&](const std::string& bytes) {
    Write("plain", bytes);
    EXPECT_TRUE(Sh("gzip -f plain"));
    return *ReadFile(scratch_ / "plain.gz", kMiB);
  };
  std::string unpadded = Tar({{"first", "1"}, {"last", "content"}});
  unpadded.resize(unpadded.find("content") + 7);
  for (const std::string& layer : {unpadded, gzip(unpadded)}) {
    ASSERT_EQ(flatten({"", layer, gzip("")}), "ok");
    EXPECT_EQ(Contents("out"), (Files{{"first", "1"}, {"last", "content"}}));
  }
  unpadded.pop_back();
  EXPECT_THAT(flatten({unpadded}), Fails("invalid", "damaged"));
}

TEST_F(RootTest, ChoosesAmongImagesByTag) {
  const auto tagged = [&](const std::string& tag) {
    return Blob(Manifest({{{tag}}}),
                Format(R"(, "annotations": {{"org.opencontainers.image.ref.name": "{}"}})", tag));
  };
  Layout({tagged("one"), tagged("two")});
  EXPECT_THAT(Outcome(Import("image")), Fails("invalid", "one, two"));
  EXPECT_THAT(Outcome(Import("image", "three")), Fails("not_found", "one, two"));
  ASSERT_EQ(Outcome(Import("image", "two")), "ok");
  EXPECT_EQ(Contents("out"), (Files{{"two", ""}}));
}

TEST_F(RootTest, ChecksEveryBlob) {
  ASSERT_EQ(Flatten({{{"a"}}, {{"b"}}}), "ok");
  for (const auto& [name, content] : Contents("image/blobs/sha256")) {
    FlipBit("image/blobs/sha256/" + name, 1);
    EXPECT_THAT(Outcome(Import("image")), Fails("invalid", name + " does not match its digest"));
    FlipBit("image/blobs/sha256/" + name, 1);
  }
  for (const char* index : {"{", "7", R"({"manifests": [7]})", R"({"manifests": {"a": []}})",
                            R"({"manifests": [{"digest": "sha256:../../../oci-layout"}]})"}) {
    Write("image/index.json", index);
    EXPECT_THAT(Outcome(Import("image")), Fails("invalid", "")) << index;
  }
}

TEST_F(RootTest, ReadsWhatDockerSaves) {
  const std::string layer = Tar({{"a", "1"}});
  const std::string config =
      Format(R"({{"config": {{"WorkingDir": "srv"}}, "rootfs": {{"diff_ids": ["{0}", "{0}"]}}}})",
             Sha256::Of(layer).ref());
  const std::string name = Sha256::Of(config).hex() + ".json";
  const auto save = [&](const Member& first) {
    const std::string manifest = Format(
        R"([{{"Config": "{}", "RepoTags": ["app:1"], "Layers": ["1/layer.tar", "2/layer.tar"]}}])",
        name);
    Write("saved", Tar({first,
                        Symlink("2/layer.tar", "../1/layer.tar"),
                        {name, config},
                        {"manifest.json", manifest}}));
    return Import("saved", "app:1");
  };
  EXPECT_EQ(save({"1/layer.tar", layer})->workdir, "/srv");
  EXPECT_EQ(Contents("out"), (Files{{"a", "1"}}));
  Write("layer", layer);
  ASSERT_TRUE(Sh("gzip -k layer"));
  EXPECT_EQ(Outcome(save({"1/layer.tar", Read("layer.gz")})), "ok");
  EXPECT_THAT(Outcome(save({"1/layer.tar", Tar({{"a", "2"}})})), Fails("invalid", "digest"));
  EXPECT_THAT(Outcome(save(Symlink("1/layer.tar", scratch_ / "layer"))),
              Fails("not_found", "no file 1/layer.tar"));
}

TEST(Registry, NeedsTlsUnlessItIsOnThisMachine) {
  for (const char* name : {"localhost/a", "localhost:5000/a:1", "127.0.0.1:5000/a/b"}) {
    EXPECT_TRUE(IsOnLoopback(std::string("docker://") + name)) << name;
  }
  for (const char* name : {"localhost:1", "localhost.invalid/a", "127.0.0.1.invalid/a",
                           "localhost:1@host.invalid/a", "192.0.2.1/a"}) {
    EXPECT_FALSE(IsOnLoopback(std::string("docker://") + name)) << name;
  }
}

}  // namespace
}  // namespace bulkhead::imports
