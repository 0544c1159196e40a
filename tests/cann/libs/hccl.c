/* Collectives. Each waits at the head of its stream, and the last to arrive does the work of all.
 */
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/cann/core/group.h"
#include "tests/cann/ops/values.h"

enum { ARRIVING, WAITING, DONE };

typedef struct collective {
  task_t task;
  collective_args_t args;
  const void *comm;
  uint32_t peer; /* Of a send or a receive. */
  bool lopsided; /* An AlltoAll receives another count or type than it sends. */
  char *send, *receive;
  uint64_t place[MAX_DEVICES]; /* Among the calls that involve each other rank. */
  queue_t *queue;
} collective_t;

/* By HCCL's numbers. */
static const int types[] = {I8, I16, I32, F16, F32, I64, U64, U8, U16, U32, F64, BF16};

static size_t size_of(const collective_args_t *args) {
  return args->count * cann_item_size(types[args->type]);
}

static bool involves(const collective_t *c, uint32_t own, uint32_t rank) {
  return rank != own && (c->args.kind < SEND || rank == c->peer);
}

static double combine_reals(int op, double a, double b) {
  if (op <= HCCL_PRODUCT) return op == HCCL_SUM ? a + b : a * b;
  return isnan(a) || (op == HCCL_MAX ? a > b : a < b) ? a : b;
}

static int64_t combine_integers(int op, int64_t a, int64_t b) {
  if (op <= HCCL_PRODUCT) return (int64_t)(op == HCCL_SUM ? (uint64_t)a + b : (uint64_t)a * b);
  return (op == HCCL_MAX ? a > b : a < b) ? a : b;
}

/* Each partial sum is rounded to the tensor's type. Unless the group is deterministic, any rank's
 * term may come first. */
static void reduce(const group_t *group, const collective_args_t *args, size_t count,
                   char *result) {
  int type = types[args->type], wide = cann_is_float(type) ? F64 : I64;
  union {
    double real;
    int64_t integer;
  } *total = cann_alloc(2 * count, sizeof *total), *part = total + count;
  uint32_t first = group->deterministic ? 0 : cann_random() % group->size;
  for (uint32_t turn = 0; turn < group->size; turn++) {
    const collective_t *giver = group->ranks[(first + turn) % group->size]->waiting;
    cann_convert(turn ? part : total, wide, cann_bytes_at(giver->send), type, count);
    for (size_t i = 0; turn && i < count; i++) {
      if (wide == F64)
        total[i].real = combine_reals(args->op, total[i].real, part[i].real);
      else
        total[i].integer = combine_integers(args->op, total[i].integer, part[i].integer);
    }
    cann_convert(result, type, total, wide, count);
    cann_convert(total, wide, result, type, count);
  }
  free(total);
}

static void exchange_among_all(const group_t *group, const collective_args_t *args) {
  size_t size = size_of(args);
  char *result = cann_alloc(group->size, size + 1);
  if (args->kind == BROADCAST)
    memcpy(result, cann_bytes_at(group->ranks[args->root]->waiting->send), size);
  else if (args->kind != ALL_GATHER)
    reduce(group, args, args->count * (args->kind == ALL_REDUCE ? 1 : group->size), result);
  for (uint32_t rank = 0; args->kind == ALL_GATHER && rank < group->size; rank++)
    memcpy(result + rank * size, cann_bytes_at(group->ranks[rank]->waiting->send), size);
  for (uint32_t rank = 0; rank < group->size; rank++) {
    char *receive = group->ranks[rank]->waiting->receive;
    if (receive)
      memcpy(cann_bytes_at(receive), result + (args->kind == REDUCE_SCATTER ? rank * size : 0),
             args->kind == ALL_GATHER ? group->size * size : size);
  }
  free(result);
}

static void exchange_parts(const group_t *group, size_t size) {
  for (uint32_t to = 0; to < group->size; to++)
    for (uint32_t from = 0; from < group->size; from++)
      memcpy((char *)cann_bytes_at(group->ranks[to]->waiting->receive) + from * size,
             (char *)cann_bytes_at(group->ranks[from]->waiting->send) + to * size, size);
}

static bool has_memory(const collective_t *c) {
  return (!c->send || cann_bytes_at(c->send)) && (!c->receive || cann_bytes_at(c->receive));
}

static bool all_have_arrived(const collective_t *c, const communicator_t *comm) {
  for (uint32_t rank = 0; rank < comm->group->size; rank++) {
    const collective_t *other = comm->group->ranks[rank]->waiting;
    if (involves(c, comm->rank, rank) &&
        !(other && involves(other, rank, comm->rank) && has_memory(other) &&
          other->place[comm->rank] == c->place[rank]))
      return false;
  }
  return true;
}

static void exchange(const collective_t *c, communicator_t *comm) {
  const group_t *group = comm->group;
  if (c->args.kind == ALL_TO_ALL) {
    exchange_parts(group, size_of(&c->args));
  } else if (c->args.kind < SEND) {
    exchange_among_all(group, &c->args);
  } else {
    const collective_t *other = group->ranks[c->peer]->waiting;
    memcpy(cann_bytes_at((c->receive ? c : other)->receive),
           cann_bytes_at((c->send ? c : other)->send), size_of(&c->args));
  }
  for (uint32_t rank = 0; rank < group->size; rank++) {
    if (rank != comm->rank && !involves(c, comm->rank, rank)) continue;
    group->ranks[rank]->waiting->queue->stage = DONE;
    group->ranks[rank]->waiting = NULL;
  }
}

static bool advance(task_t *task, queue_t *queue) {
  collective_t *c = (collective_t *)task;
  communicator_t *comm = cann_find(c->comm, COMMUNICATOR);
  if (queue->stage == DONE) return true;
  if (queue->abandoned || !comm || comm->group->broken) {
    if (comm && comm->waiting == c) comm->waiting = NULL;
    if (!queue->abandoned) cann_queue_fail(queue, E_TIMEOUT, "a rank's communicator is gone");
    return true;
  }
  if (queue->stage == ARRIVING) {
    if (comm->waiting || !cann_clock_follows(&queue->clock, comm->last)) {
      cann_break_late(RULE_COLLECTIVE, task->name, "two operations of a communicator may overlap");
      if (comm->waiting) return true;
    }
    comm->last = queue->epoch;
    comm->waiting = c;
    c->queue = queue;
    queue->stage = WAITING;
  }
  if (!all_have_arrived(c, comm)) return false;
  exchange(c, comm);
  return true;
}

/* A call takes a while, so that two at once on a device do meet. */
static int check_alone(int device) {
  static bool busy[MAX_DEVICES];
  REQUIRE(!busy[device], RULE_COLLECTIVE, HCCL_PARAMETER, "two calls at once on device %d", device);
  busy[device] = true;
  cann_unlock();
  usleep(50);
  cann_lock();
  busy[device] = false;
  return 0;
}

static int check_terms(const collective_t *c, const communicator_t *comm) {
  const collective_args_t *t = &c->args;
  REQUIRE((size_t)t->type < sizeof types / sizeof *types && (unsigned)t->op <= HCCL_MIN,
          RULE_COLLECTIVE, HCCL_PARAMETER, "unknown type or op");
  int type = types[t->type];
  if (t->kind == ALL_REDUCE || t->kind == REDUCE_SCATTER)
    REQUIRE((t->type <= 5 || type == BF16) &&
                (t->op != HCCL_PRODUCT || (type != I16 && type != BF16)),
            RULE_COLLECTIVE, HCCL_UNSUPPORTED, "op %d does not take type %d", t->op, t->type);
  REQUIRE(t->root < comm->group->size && c->peer < comm->group->size &&
              (t->kind < SEND || c->peer != comm->rank),
          RULE_COLLECTIVE, HCCL_PARAMETER, "bad root or peer");
  REQUIRE(!c->lopsided, RULE_COLLECTIVE, HCCL_PARAMETER,
          "it receives another count or type than it sends");
  uintptr_t bytes = size_of(t) * comm->group->size;
  REQUIRE(t->kind != ALL_TO_ALL || (uintptr_t)c->send + bytes <= (uintptr_t)c->receive ||
              (uintptr_t)c->receive + bytes <= (uintptr_t)c->send,
          RULE_COLLECTIVE, HCCL_PARAMETER, "its two buffers overlap");
  REQUIRE(((uintptr_t)c->send | (uintptr_t)c->receive) % cann_item_size(type) == 0, RULE_COLLECTIVE,
          HCCL_PARAMETER, "a buffer is not aligned to its element");
  return 0;
}

static int add_buffer(collective_t *c, effect_t effect, const char *buffer, size_t parts) {
  size_t size = size_of(&c->args) * parts;
  REQUIRE(buffer, RULE_COLLECTIVE, HCCL_NULL, "a buffer is NULL");
  if (cann_check_device_range(buffer, size, "a buffer")) return HCCL_PARAMETER;
  cann_task_access(&c->task, effect, cann_range(buffer, size));
  return 0;
}

static int prepare(collective_t *c, communicator_t *comm) {
  group_t *group = comm->group;
  collective_kind_t kind = c->args.kind;
  TRY(check_terms(c, comm));
  bool sends = kind == BROADCAST ? comm->rank == c->args.root : kind != RECEIVE;
  bool receives = kind == BROADCAST ? !sends : kind != SEND;
  if (sends)
    TRY(add_buffer(c, READ, c->send,
                   kind == REDUCE_SCATTER || kind == ALL_TO_ALL ? group->size : 1));
  if (receives)
    TRY(add_buffer(c, WRITE, c->receive,
                   kind == ALL_GATHER || kind == ALL_TO_ALL ? group->size : 1));
  if (group->broken) return cann_fail(HCCL_INTERNAL, "a rank's communicator is gone");
  for (uint32_t rank = 0; rank < group->size; rank++) {
    if (!involves(c, comm->rank, rank)) continue;
    TRY(cann_match(comm->object.device, group->ranks[rank]->object.device, &c->args));
    c->place[rank] = comm->issued[rank]++;
  }
  return 0;
}

static int issue(const char *name, collective_t call, void *on) {
  ENTER_OR(name, NEEDS_CONTEXT, refusal);
  int device = cann_context()->object.device;
  TRY(check_alone(device));
  stream_t *stream;
  communicator_t *comm = cann_get(call.comm, COMMUNICATOR);
  if (!comm || cann_stream_get(on, &stream)) return HCCL_PARAMETER;
  if (!comm->object.context) comm->object.context = cann_current_context;
  REQUIRE(comm->object.context == cann_current_context && comm->object.device == device,
          RULE_COLLECTIVE, HCCL_PARAMETER, "the communicator belongs to another context");
  collective_t *c = cann_task_create(sizeof *c, advance);
  call.task = c->task;
  *c = call;
  c->task.cost = 4;
  c->args.group = comm->group;
  c->args.captured = stream->capture;
  int error = prepare(c, comm);
  if (error) {
    cann_task_destroy(&c->task);
    return error;
  }
  if (stream->capture) cann_use(&stream->capture->uses, &comm->object);
  return cann_submit(stream, &c->task) ? HCCL_INTERNAL : 0;
}

#define ISSUE(kind, op, root, ...)                                                                 \
  issue(__func__, (collective_t){{0}, {NULL, kind, count, type, op, root}, comm, __VA_ARGS__}, on)

int HcclAllReduce(void *send, void *receive, uint64_t count, int type, int op, void *comm,
                  void *on) {
  return ISSUE(ALL_REDUCE, op, 0, .send = send, .receive = receive);
}

int HcclAllGather(void *send, void *receive, uint64_t count, int type, void *comm, void *on) {
  return ISSUE(ALL_GATHER, 0, 0, .send = send, .receive = receive);
}

int HcclReduceScatter(void *send, void *receive, uint64_t count, int type, int op, void *comm,
                      void *on) {
  return ISSUE(REDUCE_SCATTER, op, 0, .send = send, .receive = receive);
}

int HcclAlltoAll(const void *send, uint64_t count, int type, const void *receive,
                 uint64_t receive_count, int receive_type, void *comm, void *on) {
  return ISSUE(ALL_TO_ALL, 0, 0, .lopsided = count != receive_count || type != receive_type,
               .send = (char *)send, .receive = (char *)receive);
}

int HcclBroadcast(void *buffer, uint64_t count, int type, uint32_t root, void *comm, void *on) {
  return ISSUE(BROADCAST, 0, root, .send = buffer, .receive = buffer);
}

int HcclSend(void *buffer, uint64_t count, int type, uint32_t to, void *comm, void *on) {
  return ISSUE(SEND, 0, 0, .peer = to, .send = buffer);
}

int HcclRecv(void *buffer, uint64_t count, int type, uint32_t from, void *comm, void *on) {
  return ISSUE(RECEIVE, 0, 0, .peer = from, .receive = buffer);
}
