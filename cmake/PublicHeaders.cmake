# The headers that an install has. Users include them by their installed paths, so those never
# change, wherever the source lives.

# public_headers(INSTALLED_FOLDER HEADER...)
macro(public_headers folder)
  foreach(header ${ARGN})
    list(APPEND public_headers ${header})
    get_filename_component(name ${header} NAME)
    set(installed_${header} ${folder}/${name})
  endforeach()
endmacro()

public_headers(base base/result.h base/time.h base/version.h)
public_headers(agentlink/wire
  protocol/wire/calls.h protocol/wire/codec.h protocol/wire/envelope.h protocol/wire/fields.h
  protocol/wire/messages.h protocol/wire/msgpack.h protocol/wire/notes.h protocol/wire/operation.h
  protocol/wire/board_calls.h protocol/wire/values.h)
public_headers(agentlink/artifact protocol/artifacts/ref.h agentlink/artifact/transfer.h)
public_headers(agentlink/client
  agentlink/channel/channel.h agentlink/channel/transport.h
  agentlink/client/bodies.h agentlink/client/client.h)
public_headers(topologies topologies/builder.h topologies/setting.h)
public_headers(broker/core protocol/control/reports.h)
public_headers(broker/control protocol/control/core_calls.h)
public_headers(broker/client frontends/library/event_stream.h frontends/library/team.h)
