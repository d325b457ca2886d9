#include "broker/secrets/secrets.h"

#include <cstdlib>
#include <fstream>

#include "broker/secrets/dotenv.h"
#include "tests/topologies/reading.h"

namespace bulkhead::secrets {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;
using testing::HasSubstr;
using testing::Not;
using testing::StartsWith;

topologies::Topology Team() {
  return topologies::Good(R"(
    agents: {a: {secrets: {CERTIFICATE: PEM}}}
    services: {model: {url: "https://model.test", headers: {x-key: {secret: KEY}}}})");
}

TEST(Merge, PrefersWhatIsGivenAndKeepsOnlyWhatIsNeeded) {
  const Secrets stored = {{"KEY", "old"}, {"PEM", "a\nb"}, {"GONE", "x"}};
  EXPECT_EQ(*Merge(Team(), stored, {{"KEY", "new"}, {"OTHER", "y"}}),
            (Secrets{{"KEY", "new"}, {"PEM", "a\nb"}}));
}

TEST(Merge, NamesAllThatAreMissing) {
  EXPECT_THAT(Merge(Team(), {}, {}).error().message,
              AllOf(StartsWith("the secrets KEY, PEM are not set"), HasSubstr("--secrets FILE")));
  EXPECT_THAT(Merge(Team(), {{"KEY", "k"}}, {}).error().message,
              StartsWith("the secret PEM is not set"));
}

TEST(Merge, CallsAnEmptyValueEmptyAndDoesNotKeepTheOldOne) {
  EXPECT_THAT(Merge(Team(), {{"KEY", "old"}, {"PEM", "p"}}, {{"KEY", ""}}).error().message,
              StartsWith("the secret KEY is empty"));
  EXPECT_THAT(Merge(Team(), {}, {{"KEY", ""}}).error().message,
              AllOf(HasSubstr("KEY is empty"), HasSubstr("PEM is not set")));
}

TEST(Merge, RefusesAValueThatCannotBeUsedWithoutRepeatingIt) {
  for (const std::string& rest :
       {"\r\nx-other: 1"s, "\n"s, "\0"s, "\xff"s, std::string(70'000, 'x')}) {
    EXPECT_THAT(Merge(Team(), {}, {{"KEY", "hunter2" + rest}, {"PEM", "p"}}).error().message,
                AllOf(StartsWith("the secret KEY "), Not(HasSubstr("hunter2"))));
  }
}

TEST(SecretsFile, IsPrivateAndGivesBackWhatWasSaved) {
  std::string folder = fs::temp_directory_path() / "secrets-XXXXXX";
  ASSERT_NE(mkdtemp(folder.data()), nullptr);
  const fs::path file = folder + "/secrets";
  EXPECT_EQ(*Load(file), Secrets());

  const Secrets secrets = {{"A", "x=y\n'\"é "}, {"B", "="}};
  ASSERT_TRUE(Save(file, secrets));
  EXPECT_EQ(*Load(file), secrets);
  EXPECT_EQ(fs::status(file).permissions(), fs::perms::owner_read | fs::perms::owner_write);

  fs::resize_file(file, fs::file_size(file) - 1);
  EXPECT_EQ(Load(file).error().code, Code::kStorage);
  ASSERT_TRUE(Save(file, {}));
  EXPECT_TRUE(fs::is_empty(folder));
  fs::remove_all(folder);
}

TEST(Dotenv, ReadsValuesAsPeopleWriteThem) {
  const std::pair<std::string, std::string> cases[] = {
      {"K=v", "v"},
      {"  export\tK = v w \r\n", "v w"},
      {"\xef\xbb\xbf# caf\xe9\n\nK=v\n\x20\n", "v"},
      {"\xff\xfeK\0=\0v\0\r\0\n\0"s, "v"},
      {"K=old\nK=new", "new"},
      {"K=a#b # why", "a#b"},
      {"K=#a", "#a"},
      {"K= # none", ""},
      {"K=YQ==", "YQ=="},
      {"K=$HOME\\n", "$HOME\\n"},
      {"K=v\xc2\xa0", "v"},
      {"K=' a # \\n\"'  # why", " a # \\n\""},
      {"K='it'\\''s'", "it's"},
      {R"(K="a\n\"b\"\\ \$c \d")", "a\n\"b\"\\ $c \\d"},
      {"K=\"one\r\ntwo\"\r\n", "one\ntwo"}};
  for (const auto& [text, value] : cases) {
    const Result<Secrets> secrets = ParseDotenv(text, ".env");
    ASSERT_TRUE(secrets) << text << ": " << secrets.error().message;
    EXPECT_EQ(*secrets, (Secrets{{"K", value}})) << text;
  }
  EXPECT_EQ(*ParseDotenv("export=1\nexported=2\na.b-c=3", ".env"),
            (Secrets{{"export", "1"}, {"exported", "2"}, {"a.b-c", "3"}}));
}

TEST(Dotenv, NamesABadLineByItsNumberAlone) {
  for (const char* line : {"hunter2", "K: hunter2", "=hunter2", "K=\"hunter2\nL=1", "K='a'hunter2",
                           "K=hunter2\xe9", "K=\u201chunter2\u201d"}) {
    const Result<Secrets> secrets = ParseDotenv("A='1\n2'\n"s + line, ".env");
    ASSERT_FALSE(secrets) << line;
    EXPECT_THAT(secrets.error().message, AllOf(StartsWith(".env:3: "), Not(HasSubstr("hunter2"))));
  }
  EXPECT_THAT(ReadDotenv("K=hunter2").error().message, Not(HasSubstr("hunter2")));
}

}  // namespace
}  // namespace bulkhead::secrets
