#include "bench/sandbox_setup.h"

#include <link.h>

#include <vector>

#include "base/format.h"
#include "broker/sandboxes/providers/catalog.h"
#include "frontends/library/inputs.h"

namespace bulkhead::bench {
namespace {

Result<void> CopyOwnLibraries(const std::filesystem::path& root) {
  std::vector<std::filesystem::path> libraries;
  dl_iterate_phdr(
      [](dl_phdr_info* loaded, size_t /*size*/, void* list) {
        static_cast<decltype(libraries)*>(list)->emplace_back(loaded->dlpi_name);
        return 0;
      },
      &libraries);
  for (const std::filesystem::path& library : libraries) {
    if (!library.is_absolute()) continue;  // The program itself, or the kernel's.
    const std::filesystem::path copy = root / library.relative_path();
    std::error_code error;
    std::filesystem::create_directories(copy.parent_path(), error);
    std::filesystem::copy_file(library, copy, std::filesystem::copy_options::skip_existing, error);
    if (error) return SystemError(error.value(), "cannot copy " + library.native());
  }
  return {};
}

Result<control::Up> ReadForVenue(std::string_view topology, const SandboxSetup& venue,
                                 const Config& config) {
  providers::Catalog catalog(config);
  const std::string text = Format("defaults: {{files: [bulkhead-bench], template: {}}}\n{}",
                                  providers::JsonText(venue.base.value_or("host")), topology);
  BH_ASSIGN(topologies::Source source,
            topologies::SourceAt(catalog.programs() / "bench.yaml", text));
  BH_ASSIGN(source.sandbox, client::SandboxOption(venue.sandbox));
  source.catalog = &catalog;
  BH_ASSIGN(const topologies::Topology read, topologies::ReadAndCheckHost(source, {}));
  control::Up up{.topology = client::ForBroker(source, catalog.providers())};
  BH_ASSIGN(up.secrets, client::SecretsFor(read, catalog.providers(), {}));
  return up;
}

}  // namespace

SandboxSetup SandboxSetup::Of(const cli::Arguments& arguments) {
  SandboxSetup venue{arguments.Find("--sandbox"), arguments.Find("--template")};
  std::error_code ignored;  // The reader then says that it is missing.
  if (venue.base && venue.base->starts_with('.')) {
    venue.base = std::filesystem::absolute(*venue.base, ignored);
  }
  return venue;
}

cli::Parameter SandboxSetup::SandboxParameter() {
  return cli::Parameter::Option("--sandbox", "KIND", "Of Bulkhead's agents (bubblewrap)");
}

cli::Parameter SandboxSetup::TemplateParameter() {
  return cli::Parameter::Option("--template", "IMAGE", "Theirs, with this program's libraries");
}

Result<control::Up> UpCallFor(std::string_view topology, const SandboxSetup& venue,
                              const Config& config, const std::filesystem::path& scratch) {
  Result<control::Up> up = ReadForVenue(topology, venue, config);
  if (up || venue.base || !venue.sandbox) return up;
  BH_TRY(CopyOwnLibraries(scratch / "root"));
  Result<control::Up> rooted = ReadForVenue(topology, {venue.sandbox, scratch / "root"}, config);
  return rooted ? std::move(rooted) : std::move(up);
}

}  // namespace bulkhead::bench
