#include "broker/sandboxes/imports/image.h"

#include <sys/utsname.h>

#include <algorithm>
#include <map>
#include <nlohmann/json.hpp>
#include <set>

#include "base/format.h"
#include "base/fs/content.h"
#include "base/text.h"
#include "broker/sandboxes/imports/root_writer.h"
#include "broker/sandboxes/imports/tar.h"
#include "protocol/artifacts/ref.h"

namespace bulkhead::imports {
namespace {

using artifact::Digest;
using Json = nlohmann::json;

constexpr size_t kMaxJson = 4 * kMiB;
constexpr int kMaxIndexes = 8;  // One within another.

struct ImageLayer {
  std::string file;
  Digest digest;
  bool of_uncompressed = false;  // What the digest is of.
};

struct Image {
  ImageConfig config;
  std::vector<ImageLayer> layers;
};

// The accessors take a value of the wrong type for one that is missing.
const Json& Member(const Json& object, const char* key) {
  static const Json kMissing;
  const auto found = object.find(key);
  return found == object.end() ? kMissing : *found;
}

std::string Text(const Json& value) { return value.is_string() ? value.get<std::string>() : ""; }

const Json::array_t& Items(const Json& value) {
  static const Json::array_t kNone;
  return value.is_array() ? value.get_ref<const Json::array_t&>() : kNone;
}

// This machine's architecture, as images name it.
std::string ThisPlatform() {
  const std::map<std::string, std::string> names = {
      {"x86_64", "amd64"}, {"aarch64", "arm64"}, {"i686", "386"}, {"armv7l", "arm"}};
  utsname system{};
  uname(&system);
  const auto name = names.find(system.machine);
  return "linux/" + (name == names.end() ? system.machine : name->second);
}

// The platform that a description names, or an empty text.
std::string PlatformOf(const Json& object) {
  const std::string architecture = Text(Member(object, "architecture"));
  const std::string os = Text(Member(object, "os"));
  return architecture.empty() ? "" : Format("{}/{}", os.empty() ? "linux" : os, architecture);
}

bool IsForThisPlatform(const Json& entry) {
  const std::string platform = PlatformOf(Member(entry, "platform"));
  return platform.empty() || platform == ThisPlatform();
}

// How far an entry's `variant` is from the one that every machine of this architecture runs, which
// is 0. An older one runs too, and a newer one may not.
int VariantDistance(const Json& entry) {
  constexpr int kNewer = 100;
  const std::string variant = Text(Member(Member(entry, "platform"), "variant"));
  if (variant.size() < 2) return 0;
  const std::string platform = ThisPlatform();
  const char baseline = platform == "linux/arm64" ? '8' : platform == "linux/arm" ? '7' : '1';
  const int steps = variant[1] - baseline;
  return steps > 0 ? kNewer + steps : -steps;
}

Error WrongPlatform(const std::vector<std::string>& offered) {
  return Fail(Code::kUnsupported, "it is for {}, and this machine needs {}",
              Excerpt(Join(offered), 200), ThisPlatform());
}

Error Mismatch(const std::string& file) {
  return Fail(Code::kInvalid, "{} does not match its digest; fetch or save the image again",
              Excerpt(file, 200));
}

Result<Digest> ParseDigest(const Json& value) {
  const std::string text = Text(value);
  if (artifact::IsRef(text)) return artifact::ParseRef(text);
  return Fail(Code::kInvalid, "\"{}\" is not a SHA-256 digest", Excerpt(text));
}

std::string BlobFile(const Digest& digest) { return "blobs/sha256/" + digest.hex(); }

Result<Json> ReadJson(const fs::path& folder, const std::string& name,
                      const std::optional<Digest>& digest = std::nullopt) {
  BH_ASSIGN(const Fd file, OpenInside(folder, name));
  const Result<std::string> text = ReadAll(file.get(), kMaxJson);
  if (!text) return Fail(text.error().code, "{}: {}", Excerpt(name, 200), text.error().message);
  if (digest && artifact::Sha256::Of(*text) != *digest) return Mismatch(name);
  Json json = Json::parse(*text, nullptr, false);
  if (json.is_discarded()) return Fail(Code::kInvalid, "{} is not JSON", Excerpt(name, 200));
  return json;
}

Result<Json> ReadBlob(const fs::path& folder, const Json& descriptor) {
  BH_ASSIGN(const Digest digest, ParseDigest(Member(descriptor, "digest")));
  return ReadJson(folder, BlobFile(digest), digest);
}

Result<ImageConfig> ParseConfig(const Json& json) {
  const std::string platform = PlatformOf(json);
  if (!platform.empty() && platform != ThisPlatform()) return WrongPlatform({platform});
  const auto usable = [](const std::string& text) {
    return IsUtf8(text) && text.find('\0') == std::string::npos;
  };
  ImageConfig config;
  const Json& settings = Member(json, "config");
  for (const Json& item : Items(Member(settings, "Env"))) {
    const std::string variable = Text(item);
    const size_t equals = variable.find('=');
    if (equals == 0 || equals == std::string::npos || !usable(variable)) {
      return Fail(Code::kInvalid, "its ENV has \"{}\", which is not NAME=VALUE", Excerpt(variable));
    }
    config.env[variable.substr(0, equals)] = variable.substr(equals + 1);
  }
  const std::string workdir = Text(Member(settings, "WorkingDir"));
  if (!usable(workdir)) return Fail(Code::kInvalid, "its WORKDIR is not a path");
  if (!workdir.empty()) config.workdir = (fs::path("/") / workdir).lexically_normal();
  return config;
}

// An entry at the top of a layout or archive, and the names that it goes by.
struct Listed {
  const Json* entry;
  std::vector<std::string> names;
};

// The images with that tag, which may be all of a name or its end. Without a tag, all must be one
// image.
Result<std::vector<const Json*>> WithTag(const std::vector<Listed>& listed,
                                         const std::string& tag) {
  std::vector<const Json*> tagged;
  std::set<std::string> names;
  std::map<int, std::set<std::string>> images;  // By VariantDistance.
  for (const auto& [entry, own_names] : listed) {
    names.insert(own_names.begin(), own_names.end());
    const bool matches = std::ranges::any_of(own_names, [&](const std::string& name) {
      return name == tag || name.ends_with(':' + tag) || name.ends_with('/' + tag);
    });
    if (!tag.empty() && !matches) continue;
    tagged.push_back(entry);
    // The builds of one image for several platforms are told apart later.
    if (IsForThisPlatform(*entry)) {
      images[VariantDistance(*entry)].insert(
          Text(Member(*entry, entry->contains("Config") ? "Config" : "digest")));
    }
  }
  const std::string known =
      names.empty() ? "none" : Excerpt(Join({names.begin(), names.end()}), 400);
  if (tagged.empty() && !tag.empty()) {
    return Fail(Code::kNotFound, "it has no image {}; its tags are: {}", Excerpt(tag), known);
  }
  const auto several = [](const auto& variant) { return variant.second.size() > 1; };
  if (std::ranges::any_of(images, several) && !names.empty()) {
    return Fail(Code::kInvalid,
                "it holds several images; choose one, as in oci:PATH:TAG or "
                "docker-archive:PATH:TAG, from: {}",
                known);
  }
  return tagged;
}

Result<const Json*> ForThisPlatform(const std::vector<const Json*>& entries) {
  std::vector<std::string> others;
  const Json* best = nullptr;
  for (const Json* entry : entries) {
    if (!IsForThisPlatform(*entry)) {
      others.push_back(PlatformOf(Member(*entry, "platform")));
    } else if (best == nullptr || VariantDistance(*entry) < VariantDistance(*best)) {
      best = entry;
    }
  }
  if (best != nullptr) return best;
  return others.empty() ? Fail(Code::kInvalid, "it lists no image") : WrongPlatform(others);
}

Result<Json> ReadManifest(const fs::path& folder, const std::string& tag) {
  BH_ASSIGN(Json json, ReadJson(folder, "index.json"));
  std::vector<Listed> listed;
  for (const Json& entry : Items(Member(json, "manifests"))) {
    listed.push_back({&entry});
    for (const char* key : {"org.opencontainers.image.ref.name", "io.containerd.image.name"}) {
      std::string name = Text(Member(Member(entry, "annotations"), key));
      if (!name.empty()) listed.back().names.push_back(std::move(name));
    }
  }
  BH_ASSIGN(std::vector<const Json*> entries, WithTag(listed, tag));
  for (int depth = 0; depth < kMaxIndexes; ++depth) {
    BH_ASSIGN(const Json* entry, ForThisPlatform(entries));
    BH_ASSIGN(json, ReadBlob(folder, *entry));
    if (!json.contains("manifests")) return json;
    entries.clear();
    for (const Json& inner : Items(Member(json, "manifests"))) entries.push_back(&inner);
  }
  return Fail(Code::kInvalid, "its indexes are nested too deeply");
}

Result<Image> ReadLayout(const fs::path& folder, const std::string& tag) {
  BH_ASSIGN(const Json manifest, ReadManifest(folder, tag));
  Image image;
  BH_ASSIGN(const Json config, ReadBlob(folder, Member(manifest, "config")));
  BH_ASSIGN(image.config, ParseConfig(config));
  for (const Json& layer : Items(Member(manifest, "layers"))) {
    BH_ASSIGN(const Digest digest, ParseDigest(Member(layer, "digest")));
    image.layers.push_back({BlobFile(digest), digest});
  }
  return image;
}

Result<Image> ReadSaved(const fs::path& folder, const std::string& tag) {
  BH_ASSIGN(const Json saved, ReadJson(folder, "manifest.json"));
  std::vector<Listed> listed;
  for (const Json& entry : Items(saved)) {
    listed.push_back({&entry});
    for (const Json& name : Items(Member(entry, "RepoTags"))) {
      listed.back().names.push_back(Text(name));
    }
  }
  BH_ASSIGN(const std::vector<const Json*> entries, WithTag(listed, tag));
  if (entries.size() != 1) {
    return Fail(Code::kInvalid, "it holds {} images without tags; save one by itself",
                entries.size());
  }
  const Json& manifest = *entries.front();
  // The file is named after its digest: HEX.json, sha256:HEX or blobs/sha256/HEX.
  const std::string name = Text(Member(manifest, "Config"));
  const std::string stem = fs::path(name).stem();
  BH_ASSIGN(const Json config,
            ReadJson(folder, name, Digest::FromHex(stem.substr(stem.find(':') + 1))));
  Image image;
  BH_ASSIGN(image.config, ParseConfig(config));
  const Json::array_t& files = Items(Member(manifest, "Layers"));
  const Json::array_t& digests = Items(Member(Member(config, "rootfs"), "diff_ids"));
  if (files.size() != digests.size()) {
    return Fail(Code::kInvalid, "it has {} layers and {} digests", files.size(), digests.size());
  }
  for (size_t i = 0; i < files.size(); ++i) {
    BH_ASSIGN(const Digest digest, ParseDigest(digests[i]));
    image.layers.push_back({Text(files[i]), digest, true});
  }
  return image;
}

Result<Digest> DigestOf(int file, const std::string& name, ImportMeter& meter) {
  artifact::Sha256 hash;
  const ByteSink add = [&](std::string_view bytes) {
    hash.Add(bytes);
    return meter.Advance(bytes.size());
  };
  BH_TRY(ReadInto(add, file, name));
  return hash.Finish();
}

Result<Fd> OpenChecked(const fs::path& folder, const ImageLayer& layer, ImportMeter& meter) {
  BH_ASSIGN(Fd file, OpenInside(folder, layer.file));
  BH_ASSIGN(const Digest digest, layer.of_uncompressed ? DigestUncompressed(file.get(), meter)
                                                       : DigestOf(file.get(), layer.file, meter));
  if (digest != layer.digest) return Mismatch(layer.file);
  return file;
}

bool IsLayout(const fs::path& folder) { return OpenInside(folder, "oci-layout").ok(); }

}  // namespace

bool IsImage(const fs::path& folder) {
  if (IsLayout(folder)) return true;
  const Result<Json> manifest = ReadJson(folder, "manifest.json");
  return manifest && !Items(*manifest).empty() && (*manifest)[0].contains("Layers");
}

Result<ImageConfig> FlattenImage(const fs::path& folder, const std::string& tag,
                                 const ImportJob& job) {
  BH_ASSIGN(Image image, IsLayout(folder) ? ReadLayout(folder, tag) : ReadSaved(folder, tag));
  if (image.layers.empty()) return Fail(Code::kInvalid, "the image has no layers");
  ImportMeter meter(job);
  BH_ASSIGN(RootWriter tree, RootWriter::Create(job.into, meter));
  for (size_t i = 0; i < image.layers.size(); ++i) {
    const std::string which = Format("layer {} of {}", i + 1, image.layers.size());
    meter.Begin("checking " + which);
    BH_ASSIGN(const Fd file, OpenChecked(folder, image.layers[i], meter));
    meter.Begin("unpacking " + which);
    if (const Result<void> unpacked = UnpackLayer(file.get(), tree, meter); !unpacked) {
      return Fail(unpacked.error().code, "{}: {}", which, unpacked.error().message);
    }
  }
  return std::move(image.config);
}

}  // namespace bulkhead::imports
