#include "frontends/cli/topology_file.h"

#include <unistd.h>
#include <cstdlib>

#include "base/fd.h"
#include "base/format.h"
#include "base/text.h"
#include "broker/sandboxes/providers/catalog.h"
#include "broker/secrets/dotenv.h"
#include "frontends/library/inputs.h"

namespace bulkhead::cli {
namespace {

// A later --param wins, so that a wrapper script's can be overridden.
Result<std::map<std::string, std::string>> ParseParams(const Arguments& arguments) {
  std::map<std::string, std::string> params;
  for (const std::string& given : arguments.List("--param")) {
    const size_t equals = given.find('=');
    if (equals == std::string::npos || equals == 0) {
      return Fail(Code::kInvalid, "--param takes NAME=VALUE, not \"{}\"", Excerpt(given));
    }
    params[given.substr(0, equals)] = given.substr(equals + 1);
  }
  return params;
}

// A topology on stdin is read as if it were the file "topology" in the current folder.
Result<topologies::Source> LoadFileOrStdin(const Arguments& arguments, const Limits& limits) {
  if (arguments.Text("FILE") != "-") return topologies::LoadSource(arguments.Text("FILE"), limits);
  if (arguments.Find("MESSAGE") == "-") {
    return Error{Code::kInvalid, "stdin can hold the topology or the message, but not both"};
  }
  Result<std::string> text = ReadAll(STDIN_FILENO, limits.topology);
  if (!text) {
    return Fail(text.error().code, "cannot read a topology of up to {} (limits.topology): {}",
                FormatSize(limits.topology), text.error().message);
  }
  return topologies::SourceAt("topology", std::move(*text));
}

}  // namespace

Parameter ParamParameter() {
  return Parameter::Option("--param", "NAME=VALUE", "Set one of the topology's params").Repeated();
}

Parameter SecretsParameter() {
  return Parameter::Option("--secrets", "FILE", "A .env file, looked in before the environment")
      .Repeated();
}

Parameter SandboxParameter() {
  return Parameter::Option("--sandbox", "KIND",
                           "For every agent: bubblewrap, docker, e2b,docker, ./plugin, ...");
}

Result<TopologyFile> TopologyFile::Load(const Arguments& arguments) {
  BH_ASSIGN(const Config config, LoadConfig());
  TopologyFile file;
  BH_ASSIGN(file.source, LoadFileOrStdin(arguments, config.limits));
  BH_ASSIGN(file.source.params, ParseParams(arguments));
  BH_ASSIGN(file.source.sandbox, client::SandboxOption(arguments.Find("--sandbox")));
  providers::Catalog catalog(config);
  file.source.catalog = &catalog;
  Result<topologies::Topology> read = topologies::ReadAndCheckHost(file.source, config.limits);
  file.source.catalog = nullptr;
  file.providers = catalog.providers();
  // Editors look for "file:line:column" at the start of a line.
  if (!read) return Error{read.error().code, "the topology has problems\n" + read.error().message};
  file.topology = std::move(*read);
  return file;
}

control::TopologySource TopologyFile::ForBroker() const {
  return client::ForBroker(source, providers);
}

Result<secrets::Secrets> GatherSecrets(const Arguments& arguments, const TopologyFile* file) {
  secrets::Secrets written;
  for (const std::string& path : arguments.List("--secrets")) {
    BH_ASSIGN(const secrets::Secrets read, secrets::ReadDotenv(path));
    for (const auto& [name, value] : read) {
      // A blank, as in a copy of .env.example, gives way to a value from any other source.
      const bool is_exported = file != nullptr && std::getenv(name.c_str()) != nullptr;
      if (!value.empty() || (!written.contains(name) && !is_exported)) written[name] = value;
    }
  }
  if (file == nullptr) return written;
  return client::SecretsFor(file->topology, file->providers, written);
}

}  // namespace bulkhead::cli
