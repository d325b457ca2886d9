#pragma once

// The supervisor is the first process of a sandbox. It starts the agent, passes on its output, and
// runs the commands and connections that the broker asks for over the stream link.

namespace bulkhead::supervisor {

// The hidden command `agentlink supervise ...`, given the program's own argc and argv. Only the
// broker runs it. Call it before anything else opens a descriptor or starts a thread.
int Main(int argc, char** argv);

struct RemoteBoxParts;

// Makes this process a supervisor: of a remote box, or with no `box`, of a local sandbox.
int Serve(RemoteBoxParts* box);

}  // namespace bulkhead::supervisor
