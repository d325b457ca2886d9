#include "broker/sandboxes/imports/tools.h"

#include "base/text.h"
#include "protocol/wire/codec.h"
#include "tests/broker/sandboxes/imports/scratch.h"

namespace bulkhead::imports {
namespace {

using testing::HasSubstr;

// The scratch folder is the user's home, and is written ~.
class ToolsTest : public ImportTest {
 protected:
  ToolsTest() {
    scratch_ = fs::canonical(scratch_);
    fs::create_directory(scratch_ / "project");
    user_ = {{{"HOME", scratch_}}, scratch_ / "project"};
  }

  void HostProgram(const fs::path& name, std::string_view text = "") const {
    Write(name, text, 0755);
  }
  void Link(const fs::path& name, const std::string& target) const {
    fs::create_directories((scratch_ / name).parent_path());
    fs::create_symlink(Expanded(target), scratch_ / name);
  }
  void SetPath(const std::string& path) { user_.env["PATH"] = Expanded(path); }

  std::string Find(std::vector<std::string> names) const {
    for (std::string& name : names) name = Expanded(name);
    const Result<Tools> tools = FindTools(names, user_);
    if (!tools) return Outcome(tools);
    EXPECT_EQ(*wire::Decode<Tools>(wire::Encode(*tools)), *tools);
    std::string text;
    for (const Install& install : tools->installs) text += install.kind + "; ";
    text += Format("mounts {}; path {}", Join(tools->mounts, " "), Join(tools->path, " "));
    for (const std::string& file : tools->masked) text += "; masks " + file;
    for (const auto& [at, target] : tools->symlinks) text += Format("; {} -> {}", at, target);
    for (const auto& [name, value] : tools->env) text += Format("; {}={}", name, value);
    return Replaced(text, scratch_, "~");
  }

  Surroundings user_;

 private:
  static std::string Replaced(std::string text, const std::string& from, const std::string& to) {
    for (size_t at = 0; (at = text.find(from, at)) != std::string::npos; at += to.size()) {
      text.replace(at, from.size(), to);
    }
    return text;
  }
  std::string Expanded(const std::string& text) const { return Replaced(text, "~", scratch_); }
};

TEST_F(ToolsTest, SeesThroughPyenvsShimsAsPyenvWould) {
  HostProgram(".pyenv/shims/python", "#!/bin/sh\nexec pyenv exec python");
  for (const char* version : {"3.9.1", "3.12.2", "3.12.10", "3.12.11t"}) {
    HostProgram(Format(".pyenv/versions/{}/bin/python", version));
  }
  Write(".pyenv/versions/3.9.1/pip.conf", "");
  HostProgram("other/python");
  SetPath("relative:~/.pyenv/shims:~/other");
  EXPECT_EQ(Find({"python"}), "program; mounts ~/other/python; path ~/other");
  Write(".pyenv/version", "3.9.1\n");
  EXPECT_EQ(Find({"python"}),
            "pyenv; mounts ~/.pyenv/versions/3.9.1; path ~/.pyenv/versions/3.9.1/bin; "
            "masks ~/.pyenv/versions/3.9.1/pip.conf");
  Write(".python-version", "# The latest\n3.12\n");
  EXPECT_THAT(Find({"python"}), HasSubstr("mounts ~/.pyenv/versions/3.12.10;"));
  user_.env["PYENV_VERSION"] = "../..";
  EXPECT_THAT(Find({"python"}), Fails("invalid", "pyenv install"));
}

TEST_F(ToolsTest, GivesARustToolchainWithoutCargosHome) {
  HostProgram(".cargo/bin/rustup");
  Link(".cargo/bin/cargo", "rustup");
  fs::create_hard_link(scratch_ / ".cargo/bin/rustup", scratch_ / ".cargo/bin/rustc");
  Write(".cargo/credentials.toml", "");
  for (const char* name : {"stable-x86", "nightly-2020-01-01-x86", "nightly-x86"}) {
    HostProgram(Format(".rustup/toolchains/{}/bin/cargo", name));
    HostProgram(Format(".rustup/toolchains/{}/bin/rustc", name));
  }
  SetPath("~/.cargo/bin");
  EXPECT_THAT(Find({"cargo"}), Fails("invalid", "rustup default"));
  Write(".rustup/settings.toml", "default_toolchain = \"stable-x86\"\n");
  EXPECT_EQ(Find({"cargo", "rustc"}),
            "rustup; rustup; mounts ~/.rustup/toolchains/stable-x86; "
            "path ~/.rustup/toolchains/stable-x86/bin");
  Write("project/rust-toolchain.toml", "[toolchain]\nchannel = 'nightly' # Why\n");
  EXPECT_THAT(Find({"cargo"}), HasSubstr("mounts ~/.rustup/toolchains/nightly-x86;"));
  EXPECT_THAT(Find({"~/.cargo"}), HasSubstr("masks ~/.cargo/credentials.toml"));
}

TEST_F(ToolsTest, GivesNvmsNodeWithoutItsNpmrc) {
  const fs::path node = ".nvm/versions/node/v22";
  HostProgram(node / "bin/node");
  HostProgram(node / "lib/node_modules/npm/cli.js", "#!/usr/bin/env node\n");
  Link(node / "bin/npm", "../lib/node_modules/npm/cli.js");
  Write(node / "etc/npmrc", "");
  Write(".npmrc", "");
  SetPath("~/.nvm/versions/node/v22/bin");
  EXPECT_EQ(Find({"npm"}),
            "nvm; mounts ~/.nvm/versions/node/v22; path ~/.nvm/versions/node/v22/bin; "
            "masks ~/.nvm/versions/node/v22/etc/npmrc");

  HostProgram("global/lib/node_modules/lint/cli.js", "#!/usr/bin/env -S node --fast\n");
  Link("global/bin/lint", "../lib/node_modules/lint/cli.js");
  EXPECT_THAT(Find({"~/global/bin/lint"}),
              HasSubstr("mounts ~/.nvm/versions/node/v22 ~/global/lib/node_modules; "
                        "path ~/global/bin ~/.nvm/versions/node/v22/bin;"));
}

TEST_F(ToolsTest, FollowsAToolOfUvsToItsVenvAndItsPython) {
  HostProgram("uv/python/cpython-3.12.8-linux-x86/bin/python3");
  Link("uv/python/cpython-3.12-linux-x86", "cpython-3.12.8-linux-x86");
  Write("uv/tools/ruff/pyvenv.cfg", "");
  Write("uv/tools/ruff/uv-receipt.toml", "");
  Link("uv/tools/ruff/bin/python", "~/uv/python/cpython-3.12-linux-x86/bin/python3");
  HostProgram("uv/tools/ruff/bin/ruff");
  Link("bin/ruff", "~/uv/tools/ruff/bin/ruff");
  HostProgram("bin/unrelated");
  SetPath("~/bin");
  EXPECT_EQ(Find({"ruff"}),
            "uv; mounts ~/uv/python/cpython-3.12.8-linux-x86 ~/uv/tools/ruff; path ~/bin; "
            "masks ~/uv/tools/ruff/uv-receipt.toml; ~/bin/ruff -> ~/uv/tools/ruff/bin/ruff; "
            "~/uv/python/cpython-3.12-linux-x86 -> cpython-3.12.8-linux-x86");
}

TEST_F(ToolsTest, GivesOnlyTheVenvOfAProjectThatIsOne) {
  Write("project/pyvenv.cfg", Format("home = {}/.local/bin\n", scratch_.native()));
  HostProgram("project/bin/python");
  Write("project/bin/activate", "export KEY=1");
  Write("project/lib/site.py", "");
  Link("project/lib64", "lib");
  Write("project/keys.txt", "");
  Write(".local/lib/python3.12/os.py", "");
  Write(".local/share/keyring", "");
  EXPECT_EQ(Find({"~/project"}),
            "venv; mounts ~/.local/lib ~/project/bin ~/project/lib ~/project/pyvenv.cfg; "
            "path ~/project/bin; masks ~/project/bin/activate; ~/project/lib64 -> lib; "
            "VIRTUAL_ENV=~/project");
  fs::remove(scratch_ / "project/bin/python");
  Link("project/bin/python", "~/.local/share/keyring");
  EXPECT_THAT(Find({"~/project"}), Fails("invalid", "make the venv again"));
}

TEST_F(ToolsTest, TakesPlainThingsAsTheyAreAndRefusesTheRest) {
  HostProgram("go/bin/go");
  HostProgram("asdf/shims/ruby");
  SetPath("/usr/bin:/bin:~/asdf/shims");
  EXPECT_THAT(Find({"sh", "~/go/"}),
              testing::StartsWith("system; folder; mounts ~/go; path ~/go/bin"));
  EXPECT_THAT(Find({"no-such-tool"}), Fails("invalid", "no-such-tool: it is not on PATH"));
  EXPECT_THAT(Find({"~/missing"}), Fails("invalid", "no such program or folder"));
  EXPECT_THAT(Find({"ruby"}), Fails("invalid", "is a shim"));
  EXPECT_THAT(Find({"~"}), Fails("invalid", "all of your home"));
  EXPECT_THAT(Find({"~/.."}), Fails("invalid", "all of your home"));
}

}  // namespace
}  // namespace bulkhead::imports
