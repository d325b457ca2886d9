#include "broker/sandbox/etc.h"

#include <glob.h>

#include <algorithm>
#include <array>

#include "base/format.h"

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
      {"/etc/passwd", Format("root:x:0:0::/root:/bin/sh\n"
                             "{0}:x:{1}:{1}::{2}:/bin/sh\n"
                             "nobody:x:65534:65534::/nonexistent:/bin/false\n",
                             kUserName, kUserId, kUserHome)},
      {"/etc/group", Format("root:x:0:\n{}:x:{}:\nnogroup:x:65534:\n", kUserName, kUserId)},
      {"/etc/hosts", Format("127.0.0.1 localhost {}\n::1 localhost\n", HostNameOf(instance))},
      {"/etc/nsswitch.conf", "passwd: files\ngroup: files\nhosts: files\n"},
      // A mounted repository belongs to someone else.
      {"/etc/gitconfig", GitIdentity(instance) + "[safe]\n\tdirectory = *\n"},
  };
}

std::vector<std::filesystem::path> SharedEtc() {
  std::vector<std::filesystem::path> paths;
  for (const char* pattern : kShared) {
    glob_t found{};
    if (glob(pattern, 0, nullptr, &found) == 0) {
      paths.insert(paths.end(), found.gl_pathv, found.gl_pathv + found.gl_pathc);
    }
    globfree(&found);
  }
  return paths;
}

}  // namespace bulkhead::sandbox
