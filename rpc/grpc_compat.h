/* gRPC's credentials and its log, which differ between Debian's 1.51 and a current release. */
#pragma once
#include <grpc/grpc_security.h>
#include <grpc/support/log.h>
#include <stdlib.h>

#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif

/* Before grpc_init: keeps gRPC off standard error, unless the user has set GRPC_VERBOSITY. */
static inline void ged_grpc_silence(void) { setenv("GRPC_VERBOSITY", "NONE", 0); }
