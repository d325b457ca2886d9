#include "broker/sandboxes/imports/git_config.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>

#include "base/format.h"
#include "base/text.h"

namespace bulkhead::imports {
namespace {

constexpr auto kKept = std::to_array<const char*>({"core.repositoryformatversion",
                                                   "core.filemode",
                                                   "core.symlinks",
                                                   "core.ignorecase",
                                                   "core.autocrlf",
                                                   "core.eol",
                                                   "core.sparsecheckout",
                                                   "core.sparsecheckoutcone",
                                                   "index.sparse",
                                                   "extensions.objectformat",
                                                   "extensions.refstorage",
                                                   "extensions.partialclone",
                                                   "remote.*.url",
                                                   "remote.*.fetch",
                                                   "remote.*.promisor",
                                                   "remote.*.partialclonefilter",
                                                   "branch.*.remote",
                                                   "branch.*.merge",
                                                   "submodule.active",
                                                   "submodule.*.active",
                                                   "submodule.*.url",
                                                   "user.name",
                                                   "user.email"});

// The copy's files have other inodes and change times. If git minded, it would read them all.
constexpr const char* kOurs =
    "[core]\n\tbare = false\n\tcheckStat = minimal\n\ttrustctime = false\n";

// A token may stand in a URL as the user, the password or the query. Only ssh needs the user.
std::string WithoutCredentials(std::string url) {
  if (url.starts_with("ext::")) return "ext::";  // The rest is a command line.
  const size_t scheme = url.find("://");
  if (scheme == std::string::npos) return url;
  const size_t host = scheme + 3;
  if (const size_t at = url.rfind('@'); at != std::string::npos && at >= host) {
    const size_t colon = url.find(':', host);
    if (!url.starts_with("ssh://")) {
      url.erase(host, at + 1 - host);
    } else if (colon < at) {
      url.erase(colon, at - colon);
    }
  }
  return url.substr(0, url.find('?'));
}

std::string Quoted(std::string_view text) {
  std::string quoted = "\"";
  for (const char c : text) {
    if (c == '"' || c == '\\' || c == '\n') quoted += '\\';
    quoted += c == '\n' ? 'n' : c;
  }
  return quoted + '"';
}

}  // namespace

std::string ConfigForCopy(std::string_view listed) {
  std::string config;
  std::string last_heading;
  for (const std::string& setting : SplitSkippingEmpty(listed, '\0')) {
    const size_t newline = setting.find('\n');
    const std::string key = setting.substr(0, newline);
    const auto matches = [&](const char* glob) { return fnmatch(glob, key.c_str(), 0) == 0; };
    if (std::ranges::none_of(kKept, matches)) continue;
    const size_t first = key.find('.');
    const size_t last = key.rfind('.');
    std::string heading = key.substr(0, first);
    // Fetching from a URL can make a remote that is named after it.
    if (first != last) {
      heading += ' ' + Quoted(WithoutCredentials(key.substr(first + 1, last - first - 1)));
    }
    if (heading != last_heading) config += Format("[{}]\n", heading);
    last_heading = std::move(heading);
    const std::string value = newline == std::string::npos ? "true" : setting.substr(newline + 1);
    config += Format("\t{} = {}\n", key.substr(last + 1), Quoted(WithoutCredentials(value)));
  }
  return config + kOurs;
}

}  // namespace bulkhead::imports
