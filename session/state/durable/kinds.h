/* The kinds of record under which a session's contents are kept in the state folder, besides
 * GED_SESSION_RECORD. save.h writes them and restore.h reads them. The comments name each one's
 * message in proto/ged/store/records.proto. Names and messages are part of the stored format,
 * and must not change. */
#pragma once
#include "ged/store/records.pb-c.h"

#define GED_GROUP_RECORD "group"       /* Membership. */
#define GED_BLOB_RECORD "blob"         /* File, named by its digest. */
#define GED_GRAPH_RECORD "graph"       /* Graph, with a File as the part of each bound weight. */
#define GED_VERSION_RECORD "version"   /* Version. */
#define GED_VARIABLE_RECORD "variable" /* Variable, with the part below. */

/* The Version at which steps began to change a variable, if no checkpoint or write has followed. */
#define GED_CHANGED_PART "changed"
