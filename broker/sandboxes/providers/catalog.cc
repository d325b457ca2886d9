#include "broker/sandboxes/providers/catalog.h"

#include <algorithm>

#include "base/format.h"
#include "base/text.h"
#include "protocol/wire/json.h"

namespace bulkhead::providers {
namespace {

using topologies::Value;

// Reads one map of options over those that are there. Returns whether all of its values are sound.
bool ReadOptions(const Value& map, std::vector<std::string_view> keys,
                 const Description& description, const topologies::Source& file, Provider& provider,
                 std::map<std::string, wire::Body>& options) {
  keys.insert(keys.end(), {"lifetime", "grace", "start_timeout"});
  for (const auto& [name, option] : description.options) keys.emplace_back(name);
  const topologies::Fields fields = map.Map(keys);
  constexpr std::chrono::seconds kLeast(1);
  provider.lifetime = fields["lifetime"].Time(kLeast).value_or(provider.lifetime);
  provider.grace = fields["grace"].Time(kLeast).value_or(provider.grace);
  provider.start_timeout = fields["start_timeout"].Time(kLeast).value_or(provider.start_timeout);
  bool is_sound = true;
  for (const auto& [name, option] : description.options) {
    if (!fields[name]) continue;
    const std::optional<wire::Body> json = option.Read(fields[name], file);
    is_sound &= json.has_value();
    options[name] = json.value_or(wire::Body());
  }
  return is_sound;
}

}  // namespace

fs::path OwnPrograms() {
  std::error_code ignored;  // Whatever is run from there then reports that it is missing.
  return fs::read_symlink("/proc/self/exe", ignored).parent_path();
}

Catalog::Catalog(Config config, fs::path programs)
    : config_(std::move(config)),
      programs_(programs.empty() ? OwnPrograms() : std::move(programs)) {}

std::optional<topologies::Abilities> Catalog::Consult(const topologies::ProviderChoice& choice,
                                                      const Value& written,
                                                      const topologies::Source& source) {
  const auto [entry, is_new] = abilities_.try_emplace(choice.key());
  if (is_new) entry->second = Resolve(choice, written, source);
  return entry->second;
}

std::optional<topologies::Abilities> Catalog::Resolve(const topologies::ProviderChoice& choice,
                                                      const Value& written,
                                                      const topologies::Source& source) {
  const auto refuse = [&](const std::string& why) {
    written.Report(Format("{}: {}", choice.kind, why));
    return std::nullopt;
  };
  Provider provider{.kind = choice.kind, .plugin = choice.plugin};
  const Result<Description>& plain = DescriptionOf(provider);
  if (!plain) return refuse(plain.error().message);

  Options options;
  if (const Result<void> read = ReadConfigured(*plain, source, provider, options); !read) {
    return refuse(read.error().message);
  }
  if (written.Is(topologies::Node::Kind::kMap) &&
      !ReadOptions(written, {choice.plugin.empty() ? "kind" : "plugin"}, *plain, source, provider,
                   options)) {
    return std::nullopt;
  }
  for (const auto& [name, option] : plain->options) {
    if (!option.required || options.contains(name)) continue;
    return refuse(Format("the option `{}` is missing ({}); give it in the map of `sandbox`{}",
                         Excerpt(name), option.help,
                         choice.plugin.empty() ? ", or under `sandboxes` in the config file" : ""));
  }
  provider.options = cli::ValueToJson(AsValue(options));

  // What it can do may depend on its options.
  const Result<Description>& described = DescriptionOf(provider);
  if (!described) return refuse(described.error().message);
  provider.env = described->env;
  provider.pauses = described->can.pause;
  provider.takes_images = described->can.images;
  providers_[choice.key()] = std::move(provider);
  return described->can;
}

const Result<Description>& Catalog::DescriptionOf(const Provider& provider) {
  const std::string key = Join({provider.kind, QuoteJson(provider.plugin), provider.options});
  if (!descriptions_.contains(key)) descriptions_.emplace(key, Describe(provider, programs_));
  return descriptions_.at(key);
}

Result<void> Catalog::ReadConfigured(const Description& description,
                                     const topologies::Source& source, Provider& provider,
                                     Options& options) const {
  if (!provider.plugin.empty()) return {};
  topologies::Problems problems;
  const Value map =
      Value(config_.document.get(), "", problems).Find("sandboxes").Find(provider.kind);
  ReadOptions(map, {}, description, {.path = config_.path, .home = source.home}, provider, options);
  if (problems.empty()) return {};
  std::string why = problems.ToError(config_.path).message;
  std::ranges::replace(why, '\n', ' ');
  return Error{Code::kInvalid, why};
}

}  // namespace bulkhead::providers
