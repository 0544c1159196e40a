/* Signs the plans that daemons share through Redis, and checks their signatures. A plan is code
 * that a daemon runs, so write access to Redis must not be enough to supply one.
 *
 * The signature follows the plan file's bytes. It is an HMAC-SHA-256, under the cluster's
 * secret, of the text "ged plan\n", the plan's cache key and the file's SHA-256 in hexadecimal.
 * Covering the key keeps a valid plan from being served for another graph. */
#pragma once
#include "core/base/digest.h"
#include "core/base/status.h"

ged_digest_t ged_sign_plan(const char *secret, const char *key, const void *file, size_t size);

/* Checks `value`, as read from Redis, which should be a plan file and then its signature. Gives the
 * file's size, or GED_DATA_LOSS. */
GED_MUST_USE ged_status_t ged_check_signature(const char *secret, const char *key,
                                              const uint8_t *value, size_t size,
                                              size_t *out_file_size);
