#include "frontends/web/command.h"
#include "frontends/web/server.h"

int main(int argc, char** argv) {
  using namespace bulkhead;
  cli::Command command = web::DescribeCommand();
  command.run = web::Serve;
  return cli::Run({.name = "bulkhead-web",
                   .summary = "The server that `bulkhead web` runs.",
                   .commands = {command}},
                  argc, argv);
}
