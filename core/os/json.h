/* Prints any proto3 message as JSON, under its .proto field names. protobuf-c has no such
 * printer, and gectl's output for scripts needs one.
 *
 * The text is written as the message is walked. A tree of JSON values for a large plan would
 * take many times the plan's memory, and most of the time. */
#pragma once
#include <protobuf-c/protobuf-c.h>
#include <stdio.h>

typedef enum {
  GED_JSON_CANONICAL, /* Protobuf's mapping: defaults are left out, 64-bit integers are quoted. */
  GED_JSON_PLAIN,     /* For scripts: defaults are written, and every integer is a number. */
} ged_json_style_t;

/* Writes one line, without its end. The caller checks the stream for errors. */
void ged_json_print(FILE *out, const ProtobufCMessage *message, ged_json_style_t style);
