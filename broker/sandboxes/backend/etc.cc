#include "broker/sandboxes/backend/etc.h"

#include <glob.h>
#include <unistd.h>

#include <algorithm>
#include <array>

#include "base/fd.h"
#include "base/format.h"
#include "base/units.h"

namespace bulkhead::sandbox {
namespace {

// Never a folder that may also hold keys or passwords, such as /etc/ssl or /etc/maven.
constexpr auto kShared = std::to_array<const char*>({
    "/etc/alternatives",
    "/etc/ld.so.cache",
    "/etc/os-release",
    "/etc/protocols",
    "/etc/services",
    "/etc/mime.types",
    "/etc/fonts",
    "/etc/ssl/certs",
    "/etc/ssl/openssl.cnf",
    "/etc/ca-certificates/extracted",
    "/etc/pki/ca-trust/extracted",
    "/etc/pki/tls/certs",
    "/etc/crypto-policies",
    "/etc/java-*/security",
    "/etc/java-*/logging.properties",
    "/etc/maven/m2.conf",
    "/etc/maven/logging",
});

constexpr uint64_t kSmallFile = 16 * kKiB;

std::string Hosts(const std::string& instance) {
  return Format("127.0.0.1 localhost {}\n::1 localhost\n", HostNameOf(instance));
}

std::string GitConfig(const std::string& instance) {
  // A mounted repository belongs to someone else.
  return GitIdentity(instance) + "[safe]\n\tdirectory = *\n";
}

std::string RootAccount(const char* home) { return Format("root:x:0:0::{}:/bin/sh\n", home); }

std::string AgentAccount(const char* home) {
  return Format("{0}:x:{1}:{1}::{2}:/bin/sh\n", kUserName, kUserId, home);
}

std::string AgentGroup() { return Format("{}:x:{}:\n", kUserName, kUserId); }

// Empty unless it is a regular file.
std::string ReadEtc(const fs::path& image, const char* name) {
  const fs::path path = image / "etc" / name;
  std::error_code error;
  if (!HasFolder(image, "etc") || !is_regular_file(symlink_status(path, error))) return "";
  Result<std::string> content = ReadFile(path, kMiB);
  return content ? std::move(*content) : "";
}

// The agent's line follows root's, ahead of any user of the image's with the same number.
std::string WithAgent(std::string table, const std::string& root, const std::string& agent) {
  if (table.empty()) table = root;
  if (!table.ends_with('\n')) table += '\n';
  if (("\n" + table).find(Format("\n{}:", kUserName)) != std::string::npos) return table;
  return table.insert(table.find('\n') + 1, agent);
}

}  // namespace

std::string HostNameOf(const std::string& instance) {
  std::string name = instance.substr(0, 63);
  std::ranges::replace_if(
      name, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '-');
  return name;
}

std::string GitIdentity(const std::string& instance) {
  return Format("[user]\n\tname = {0}\n\temail = {0}@bulkhead.invalid\n", instance);
}

std::map<std::string, std::string> MadeUpEtc(const std::string& instance) {
  return {
      {"/etc/passwd", RootAccount(kUserHome) + AgentAccount(kUserHome) +
                          "nobody:x:65534:65534::/nonexistent:/bin/false\n"},
      {"/etc/group", "root:x:0:\n" + AgentGroup() + "nogroup:x:65534:\n"},
      {"/etc/hosts", Hosts(instance)},
      {"/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
      {"/etc/gitconfig", GitConfig(instance)},
  };
}

std::map<std::string, std::string> EtcOverImage(const std::string& instance,
                                                const fs::path& image) {
  std::map<std::string, std::string> files = {
      {"/etc/passwd",
       WithAgent(ReadEtc(image, "passwd"), RootAccount(kImageHome), AgentAccount(kImageHome))},
      {"/etc/group", WithAgent(ReadEtc(image, "group"), "root:x:0:\n", AgentGroup())},
      {"/etc/hosts", Hosts(instance)},
      {"/etc/gitconfig", GitConfig(instance) + ReadEtc(image, "gitconfig")},
  };
  if (HasFolder(image, "etc/apt")) {
    // There is no other user for it to download as.
    files["/etc/apt/apt.conf.d/00bulkhead"] = "APT::Sandbox::User \"root\";\n";
  }
  if (HasFolder(image, "etc/dpkg")) {
    // To sync a read-only file it would open it for writing, which takes a capability.
    files["/etc/dpkg/dpkg.cfg.d/bulkhead"] = "force-unsafe-io\n";
  }
  return files;
}

bool HasFolder(const fs::path& image, const fs::path& folder) {
  fs::path path = image;
  std::error_code error;
  return std::ranges::all_of(folder, [&](const fs::path& name) {
    return is_directory(symlink_status(path /= name, error));
  });
}

std::optional<std::string> ReadIfSmallAndPublic(const fs::path& path) {
  using fs::perms;
  const auto others_may = [](const fs::path& part, perms what) {
    std::error_code error;
    return (status(part, error).permissions() & what) == what && !error;
  };
  std::error_code error;
  if (!is_regular_file(path, error) || file_size(path, error) > kSmallFile) return std::nullopt;
  const fs::path real = canonical(path, error);
  if (!others_may(real, perms::others_read)) return std::nullopt;
  for (fs::path folder = real; folder.has_relative_path();) {
    folder = folder.parent_path();
    if (!others_may(folder, perms::others_exec)) return std::nullopt;
  }
  Result<std::string> content = ReadFile(real, kSmallFile);
  return content ? std::optional(std::move(*content)) : std::nullopt;
}

std::vector<fs::path> SharedEtc() {
  std::vector<fs::path> paths;
  for (const char* pattern : kShared) {
    glob_t found{};
    if (glob(pattern, 0, nullptr, &found) == 0) {
      std::copy_if(found.gl_pathv, found.gl_pathv + found.gl_pathc, std::back_inserter(paths),
                   [](const char* path) { return access(path, F_OK) == 0; });
    }
    globfree(&found);
  }
  return paths;
}

}  // namespace bulkhead::sandbox
