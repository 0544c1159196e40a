/* Brings back the sessions that the state folder holds, when the daemon starts and before it
 * serves. It reads only the folder's SQLite index, so a start is quick however much is stored:
 * graphs, weights and values are read when they are first needed. */
#pragma once
#include "session/state/session.h"

/* Gives a new service the sessions in its store. */
GED_MUST_USE ged_status_t ged_service_restore(ged_service_t *service);
