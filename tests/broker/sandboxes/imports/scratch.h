#pragma once

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "broker/sandboxes/imports/job.h"
#include "tests/base/trees.h"

namespace bulkhead::imports {

namespace fs = std::filesystem;
using artifact::Fails;
using artifact::Files;
using artifact::Outcome;

class ImportTest : public artifact::ScratchTest {
 protected:
  // Into "out", which is emptied first.
  ImportJob NewJob() const {
    fs::remove_all(scratch_ / "out");
    return {
        .into = scratch_ / "out", .uid = geteuid(), .gid = getegid(), .home = scratch_ / "home"};
  }

  // In the scratch folder, and with none of the user's git settings.
  bool Sh(const std::string& script) const {
    const std::string command = Format(
        "set -e; cd {}; export HOME=$PWD XDG_CONFIG_HOME=$PWD GIT_CONFIG_NOSYSTEM=1 "
        "GIT_AUTHOR_NAME=a GIT_AUTHOR_EMAIL=a@a GIT_COMMITTER_NAME=a GIT_COMMITTER_EMAIL=a@a; {}",
        scratch_.native(), script);
    return std::system(command.c_str()) == 0;  // NOLINT(bugprone-command-processor)
  }

  struct stat Status(const fs::path& name) const {
    struct stat status {};
    BH_CHECK(lstat((scratch_ / name).c_str(), &status) == 0);
    return status;
  }
};

}  // namespace bulkhead::imports
