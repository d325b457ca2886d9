#include "broker/secrets/secrets.h"

#include <unistd.h>

#include <cerrno>
#include <limits>
#include <string_view>
#include <vector>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "topologies/checks.h"
#include "topologies/endpoints.h"
#include "topologies/model.h"

namespace bulkhead::secrets {
namespace {

// Well within what the kernel allows one variable.
constexpr size_t kLongestValue = 64 * kKiB;
// The file's first line. After it, each secret is NAME=VALUE and a NUL.
constexpr std::string_view kHeading = "bulkhead secrets 1\n";

const std::string* Find(const Secrets& secrets, const std::string& name) {
  const auto found = secrets.find(name);
  return found != secrets.end() && !found->second.empty() ? &found->second : nullptr;
}

Error Missing(const std::vector<std::string>& names) {
  const bool one = names.size() == 1;
  return Fail(Code::kInvalid,
              "the {} {} {} not set; export {} before starting the session, or write {}=VALUE in a "
              "file and pass --secrets FILE",
              one ? "secret" : "secrets", Join(names), one ? "is" : "are", one ? "it" : "them",
              one ? names[0] : "NAME");
}

Error Empty(const std::vector<std::string>& names) {
  const bool one = names.size() == 1;
  return Fail(Code::kInvalid, "the {} {} {} empty; give {} a value", one ? "secret" : "secrets",
              Join(names), one ? "is" : "are", one ? "it" : "each");
}

Result<void> CheckHeaders(const topologies::Topology& topology, const Secrets& secrets) {
  for (const topologies::Service& service : topology.services) {
    for (const topologies::Header& header : service.headers) {
      if (!header.secret || topologies::FitsHeader(secrets.at(*header.secret))) continue;
      return Fail(Code::kInvalid,
                  "the secret {} has a line break or another control character, so it cannot go in "
                  "the header {} of the service {}",
                  *header.secret, header.name, service.name);
    }
  }
  return {};
}

}  // namespace

Result<void> CheckValues(const Secrets& secrets) {
  for (const auto& [name, value] : secrets) {
    if (value.size() > kLongestValue) {
      return Fail(Code::kInvalid, "the secret {} is longer than {}", name,
                  FormatSize(kLongestValue));
    }
    if (!IsUtf8(value) || value.find('\0') != std::string::npos) {
      return Fail(Code::kInvalid, "the secret {} is not UTF-8 text; give it in base64", name);
    }
  }
  return {};
}

Result<Secrets> Merge(const topologies::Topology& topology, const Secrets& stored,
                      const Secrets& given, const std::set<std::string>& optional) {
  Secrets merged;
  const auto keep = [&](const std::string& name) {
    const std::string* value = Find(given, name);
    if (value == nullptr) value = Find(stored, name);
    if (value != nullptr) merged[name] = *value;
    return value != nullptr;
  };
  for (const std::string& name : optional) keep(name);
  std::vector<std::string> empty;
  std::vector<std::string> missing;
  for (const std::string& name : topologies::SecretsNeeded(topology)) {
    // The stored value must not stand in for one that was meant to replace it.
    if (given.contains(name) && given.at(name).empty()) {
      empty.push_back(name);
    } else if (!keep(name)) {
      missing.push_back(name);
    }
  }
  if (!empty.empty()) {
    Error error = Empty(empty);
    if (!missing.empty()) error.message += ", and " + Missing(missing).message;
    return error;
  }
  if (!missing.empty()) return Missing(missing);
  BH_TRY(CheckValues(merged));
  BH_TRY(CheckHeaders(topology, merged));
  for (const topologies::Agent& agent : topology.agents) {
    if (!agent.secrets.empty()) BH_TRY(topologies::CheckTotalLength(topology, agent, merged));
  }
  return merged;
}

Result<Secrets> Load(const fs::path& file) {
  if (access(file.c_str(), F_OK) != 0 && errno == ENOENT) return Secrets();
  BH_ASSIGN(const std::string bytes, ReadFile(file, std::numeric_limits<size_t>::max()));
  const Error damaged =
      Fail(Code::kStorage, "{} is damaged; remove it, and give the session its secrets again",
           file.native());
  if (!bytes.starts_with(kHeading)) return damaged;
  Secrets secrets;
  for (size_t at = kHeading.size(); at < bytes.size();) {
    const size_t equals = bytes.find('=', at);
    const size_t end = bytes.find('\0', at);
    if (end == std::string::npos || equals > end) return damaged;
    secrets[bytes.substr(at, equals - at)] = bytes.substr(equals + 1, end - equals - 1);
    at = end + 1;
  }
  return secrets;
}

Result<void> Save(const fs::path& file, const Secrets& secrets) {
  if (secrets.empty()) {
    if (unlink(file.c_str()) == 0) return SyncFolder(file.parent_path());
    return errno == ENOENT ? Result<void>() : FailErrno("cannot remove {}", file.native());
  }
  std::string bytes(kHeading);
  for (const auto& [name, value] : secrets) bytes += Format("{}={}{}", name, value, '\0');
  return ReplaceFile(file, bytes, /*sync=*/true);
}

}  // namespace bulkhead::secrets
