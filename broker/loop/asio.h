#pragma once

// The parts of Asio that the broker uses. They take seconds to compile, so headers that can do
// without them declare `boost::asio::io_context` through "broker/loop/loop.h".

#include <utility>  // Boost 1.74 uses std::exchange without including this.

// Boost 1.74 recognises coroutines only under g++, and clang-tidy reads this code too.
#if defined(__clang__) && !defined(BOOST_ASIO_HAS_CO_AWAIT)
#define BOOST_ASIO_HAS_CO_AWAIT 1
#define BOOST_ASIO_HAS_STD_COROUTINE 1
#endif

#include <boost/asio/awaitable.hpp>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/posix/stream_descriptor.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/use_awaitable.hpp>

#include "broker/loop/loop.h"
