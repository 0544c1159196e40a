#include "tests/cann/rules/program.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *stream_a, *stream_b, *executor;
uint64_t workspace_size;
static size_t seen;

void start_program(void) {
  setenv("ASCEND_OPP_PATH", "/", 1);
  cann_configure("quiet=1 refusals=0");
  OK(aclInit(NULL));
  OK(aclrtSetDevice(0));
  stream_a = new_stream();
  stream_b = new_stream();
}

bool broke(int rule, const char *words) {
  json_t *report = cann_report(), *broken = json_object_get(report, "broken");
  bool found = false;
  for (; seen < json_array_size(broken); seen++) {
    json_t *entry = json_array_get(broken, seen);
    found |= json_integer_value(json_object_get(entry, "rule")) == rule &&
             strstr(json_string_value(json_object_get(entry, "text")), words);
  }
  json_decref(report);
  return found;
}

bool is_clean(void) {
  json_t *report = cann_report();
  const json_t *next = json_array_get(json_object_get(report, "broken"), seen);
  if (next) json_dumpf(next, stderr, 0);
  json_decref(report);
  return !next;
}

char *device_block(size_t size) {
  void *block;
  OK(aclrtMalloc(&block, size, 0));
  return block;
}

void *pinned_block(size_t size) {
  void *block;
  OK(aclrtMallocHost(&block, size));
  return block;
}

void *new_stream(void) {
  void *stream;
  OK(aclrtCreateStream(&stream));
  return stream;
}

void *new_event(bool ex, uint32_t flags) {
  void *event;
  OK((ex ? aclrtCreateEventExWithFlag : aclrtCreateEventWithFlag)(&event, flags));
  return event;
}

int fill(void *block, int value, void *stream) {
  return aclrtMemsetAsync(block, BLOCK, value, BLOCK, stream);
}

int first_byte(const void *block) {
  unsigned char byte;
  OK(aclrtMemcpy(&byte, 1, block, 1, DEVICE_TO_HOST));
  return byte;
}

void order(void *first, void *second) {
  void *event = new_event(true, EVENT_SYNC);
  OK(aclrtRecordEvent(event, first));
  OK(aclrtStreamWaitEvent(second, event));
}

void on_thread(void *(*function)(void *), void *argument) {
  pthread_t thread;
  pthread_create(&thread, NULL, function, argument);
  pthread_join(thread, NULL);
}

void *tensor_at(void *data, int type, int format, const int64_t *dims, size_t rank) {
  int64_t strides[16], count = 1;
  for (size_t i = rank; i--; count *= dims[i]) strides[i] = count;
  return aclCreateTensor(dims, rank, type, strides, 0, format, &count, 1, data);
}

void *new_tensor(int type, int format, const int64_t *dims, size_t rank) {
  return tensor_at(device_block(4096), type, format, dims, rank);
}
