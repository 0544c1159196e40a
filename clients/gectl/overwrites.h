/* Protects the user's files from a mistyped command. Before any work starts, it compares the
 * files that the command would write with those that it reads, and refuses it if an output would
 * replace an input, or if two outputs are the same file. */
#pragma once
#include "clients/gectl/model.h"

/* Makes that check. It compares files, not the spellings of their paths. It first makes the folders
 * of --out and --dump, since other paths may lead through them. `model` is NULL for a command
 * without one. */
GED_MUST_USE ged_status_t ged_overwrites_check(ged_invocation_t *invocation,
                                               const ged_model_file_t *model);
