#include "bench/options.h"

#include <link.h>

#include <vector>

#include "base/format.h"
#include "base/text.h"
#include "base/units.h"
#include "broker/sandboxes/providers/catalog.h"
#include "frontends/library/inputs.h"

namespace bulkhead::bench {
namespace {

Result<void> CopyOwnLibraries(const fs::path& root) {
  std::vector<fs::path> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t /*size*/, void* list) {
        static_cast<decltype(libraries)*>(list)->emplace_back(loaded->dlpi_name);
        return 0;
      },
      &libraries);
  for (const fs::path& library : libraries) {
    if (!library.is_absolute()) continue;  // The program itself, or the kernel's.
    const fs::path copy = root / library.relative_path();
    std::error_code error;
    fs::create_directories(copy.parent_path(), error);
    fs::copy_file(library, copy, fs::copy_options::skip_existing, error);
    if (error) return SystemError(error.value(), "cannot copy " + library.native());
  }
  return {};
}

Result<control::Up> ReadForSetup(std::string_view topology, const SandboxSetup& setup,
                                 const Config& config) {
  providers::Catalog catalog(config);
  const std::string text = Format("defaults: {{files: [bulkhead-bench], template: {}}}\n{}",
                                  QuoteJson(setup.base.value_or("host")), topology);
  BH_ASSIGN(topologies::Source source,
            topologies::SourceAt(catalog.programs() / "bench.yaml", text));
  BH_ASSIGN(source.sandbox, client::SandboxOption(setup.sandbox));
  source.catalog = &catalog;
  BH_ASSIGN(const topologies::Topology read, topologies::ReadAndCheckHost(source, {}));
  control::Up up{.topology = client::ForBroker(source, catalog.providers())};
  BH_ASSIGN(up.secrets, client::SecretsFor(read, catalog.providers(), {}));
  return up;
}

}  // namespace

cli::Parameter DurabilityParameter() {
  return cli::Parameter::Option("--durability", "KIND", "process (the default here) or disk");
}

cli::Parameter JsonParameter() { return cli::Parameter::Flag("--json", "Print one JSON object"); }

Result<std::string> DurabilityOf(const cli::Arguments& arguments) {
  std::string kind = arguments.Find("--durability").value_or("process");
  if (kind == "process" || kind == "disk") return kind;
  return Fail(Code::kInvalid, "--durability is process or disk, not '{}'", Excerpt(kind));
}

Result<uint64_t> NumberOf(const cli::Arguments& arguments, std::string_view option, uint64_t usual,
                          uint64_t least, uint64_t most) {
  BH_ASSIGN(const std::optional<uint64_t> given, arguments.FindNumber(option));
  if (!given) return usual;
  if (*given >= least && *given <= most) return *given;
  return Fail(Code::kInvalid, "{} is from {} to {}", option, least, most);
}

Result<uint64_t> SizeOf(const cli::Arguments& arguments, const char* usual) {
  const Result<uint64_t> size = ParseSize(arguments.Find("--size").value_or(usual));
  if (size && *size >= 128 * kKiB && *size <= 8 * kGiB) return *size;
  return Error{Code::kInvalid, "--size is from 128KiB to 8GiB"};
}

SandboxSetup SandboxSetup::Of(const cli::Arguments& arguments) {
  SandboxSetup setup{arguments.Find("--sandbox"), arguments.Find("--template")};
  std::error_code ignored;  // The reader then says that it is missing.
  if (setup.base && setup.base->starts_with('.')) {
    setup.base = fs::absolute(*setup.base, ignored);
  }
  return setup;
}

cli::Parameter SandboxSetup::SandboxParameter() {
  return cli::Parameter::Option("--sandbox", "KIND", "Of Bulkhead's agents (bubblewrap)");
}

cli::Parameter SandboxSetup::TemplateParameter() {
  return cli::Parameter::Option("--template", "IMAGE", "Theirs, with this program's libraries");
}

Result<control::Up> UpCallFor(std::string_view topology, const SandboxSetup& setup,
                              const Config& config, const fs::path& scratch) {
  Result<control::Up> up = ReadForSetup(topology, setup, config);
  if (up || setup.base || !setup.sandbox) return up;
  BH_TRY(CopyOwnLibraries(scratch / "root"));
  Result<control::Up> rooted = ReadForSetup(topology, {setup.sandbox, scratch / "root"}, config);
  return rooted ? std::move(rooted) : std::move(up);
}

}  // namespace bulkhead::bench
