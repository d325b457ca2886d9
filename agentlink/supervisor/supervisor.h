#pragma once

namespace bulkhead::supervisor {

// The hidden command `agentlink supervise ...`, given the program's own argc and argv. Only the
// broker runs it. Call it before anything else opens a descriptor or starts a thread.
int Main(int argc, char** argv);

struct BoxSide;

// Makes this process a supervisor: of a remote box, or with no `box`, of a local sandbox.
int Serve(BoxSide* box);

}  // namespace bulkhead::supervisor
