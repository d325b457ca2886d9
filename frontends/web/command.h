#pragma once

// The command line of `bulkhead web`, which passes it on to `bulkhead-web`.

#include "base/cli/command.h"

namespace bulkhead::web {

// The command without its `run`, which each of the two programs supplies.
inline cli::Command DescribeCommand() {
  using P = cli::Parameter;
  return {
      .name = "web",
      .summary = "Serve the dashboard, and an HTTP and WebSocket API",
      .details =
          "Prints a link with the administrator's token, and logs JSON to stderr. Whoever has that "
          "token can run commands in every sandbox. Only a topology that is named here can be "
          "started from the web.",
      .example =
          "bulkhead web\n"
          "bulkhead web --topology demo=team.yaml --allow-origin https://example.org\n"
          "bulkhead web --listen 0.0.0.0:8443 --host example.org --tls-cert c.pem --tls-key k.pem",
      .parameters = {
          P::Option("--listen", "HOST:PORT", "By default 127.0.0.1:7420; port 0 is any free one"),
          P::Option("--topology", "[NAME=]FILE", "One that may be started").Repeated(),
          P::Option("--secrets", "FILE", "A .env file for those topologies").Repeated(),
          P::Option("--token-file", "FILE", "Holds the token, and is made if it is missing"),
          P::Option("--tls-cert", "FILE", "Serve HTTPS with this PEM certificate chain"),
          P::Option("--tls-key", "FILE", "Its private key, if that is not in the same file"),
          P::Option("--host", "NAME", "A name that clients know this server by").Repeated(),
          P::Option("--allow-origin", "ORIGIN", "A site whose pages may call the API").Repeated(),
          P::Option("--preview-domain", "NAME", "Previews are its subdomains (localhost)"),
          P::Option("--max-sessions", "N", "Start no more when the broker has so many (128)"),
          P::Option("--max-connections", "N", "Open at once (512)"),
          P::Option("--max-request", "SIZE", "Of a JSON request or a socket's message (2MiB)"),
          P::Option("--max-upload", "SIZE", "Of one artifact (1GiB)"),
          P::Option("--client-timeout", "DURATION", "Drop a client that stalls so long (60s)")}};
}

}  // namespace bulkhead::web
