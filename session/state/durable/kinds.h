/* The kinds of record in which the daemon stores a session on disk, so that it outlasts a restart.
 * save.h writes them and restore.h reads them.
 *
 * A *record* is a small protobuf message in the state folder's index, found by its kind and a name.
 * It may have *parts*: further messages that are dropped with it. session/store/records.h stores
 * records, and defines the kind for the session itself. Each comment below starts with the kind's
 * message in proto/ged/store/records.proto. Names and messages are part of the stored format, and
 * must not change. */
#pragma once
#include "ged/store/records.pb-c.h"

/* Membership: its rank among sessions that train together. */
#define GED_GROUP_RECORD "group"
/* File: bytes that a client uploaded, named by their SHA-256. */
#define GED_BLOB_RECORD "blob"
#define GED_GRAPH_RECORD "graph"       /* Graph. Each weight bound to it later is a part, a File. */
#define GED_VERSION_RECORD "version"   /* Version: that of the session's stored variables. */
#define GED_VARIABLE_RECORD "variable" /* Variable: a tensor that steps may change. */

/* A part of a variable's record: the Version at which steps began to change it. Steps change only
 * the copy in memory, so finding this part after a crash shows that changes were lost. A checkpoint
 * or a client's write removes it. */
#define GED_CHANGED_PART "changed"
