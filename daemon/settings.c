#include "daemon/settings.h"

#include <stdlib.h>
#include <string.h>
#include <sys/param.h>
#include <uv.h>

#include "core/base/wire.h"
#include "core/import/onnx/onnx.h"
#include "core/os/machine.h"

enum { MAX_THREADS = 1024, MIN_SECRET_BYTES = 32 };

/* A row's kind and offset. A field of another type does not compile. */
#define TYPED(field, type) /* NOLINTNEXTLINE(bugprone-macro-parentheses): a type. */               \
  _Generic(((ged_config_t *)0)->field, type : offsetof(ged_config_t, field))
#define BOOL(field) GED_FLAG_BOOL, TYPED(field, int)
#define COUNT(field) GED_FLAG_COUNT, TYPED(field, uint32_t)
#define SIZE(field) GED_FLAG_SIZE, TYPED(field, uint64_t)
#define TEXT(field) GED_FLAG_TEXT, TYPED(field, const char *)
#define LIST(field) GED_FLAG_LIST, TYPED(field, ged_words_t)

static uint64_t default_workers(const ged_config_t *config) {
  (void)config;
  unsigned cpus = ged_machine_cpus();
  return cpus < 4 ? 4 : cpus > 16 ? 16 : cpus;
}

static uint64_t default_memory(const ged_config_t *config) {
  (void)config;
  return ged_machine_memory() / 5 * 4;
}

static uint64_t default_buffers(const ged_config_t *config) {
  uint64_t least = MAX(1 << 30, 4 * config->limits.max_message_bytes);
  return MAX(least, config->memory_bytes / 8);
}

static uint64_t default_cache(const ged_config_t *config) { return config->memory_bytes / 8; }

static uint64_t default_reserve(const ged_config_t *config) {
  enum { MOST = 512 << 20 };
  return config->memory_bytes / 8 < MOST ? config->memory_bytes / 8 : MOST;
}

const ged_setting_t ged_settings[] = {
    /* Listening. */
    {"listen", LIST(listen_words), GED_AT_START, "ADDR",
     "Serve on host:port or unix:///path; may be repeated. The default is "
     "unix:///run/ged/ged.sock, unless systemd hands over a socket."},
    {"socket-mode", TEXT(socket_mode), GED_AT_START, "OCTAL",
     "The mode of unix sockets. The default is 0660 with --socket-group, and otherwise admits "
     "those whom the umask lets write."},
    {"socket-group", TEXT(socket_group), GED_AT_START, "GROUP",
     "The group of unix sockets, by name or number."},
    {"tls-cert", TEXT(tls.cert), GED_AT_RELOAD, "FILE",
     "The daemon's certificate and its issuers', in PEM. With it, every TCP address has TLS."},
    {"tls-key", TEXT(tls.key), GED_AT_RELOAD, "FILE", "That certificate's private key."},
    {"tls-client-ca", TEXT(tls.ca), GED_AT_RELOAD, "FILE",
     "Mutual TLS: TCP clients need a certificate from these authorities, which says who they are."},
    {"allow-plaintext", BOOL(allow_plaintext), GED_AT_START, NULL,
     "Listen beyond loopback without TLS. Whoever reaches the port can use and overhear all the "
     "sessions made from other machines."},
    {"operators", LIST(operators), GED_AT_RELOAD, "IDENTITY",
     "Who may list and close every session, besides root and the daemon's user on a unix socket: "
     "user:NAME, uid:NUMBER or cert:NAME; may be repeated."},
    {"anonymous-users", LIST(anonymous_users), GED_AT_RELOAD, "USER",
     "Local users whose TCP connections count as anonymous, like those from other machines, such "
     "as the user of a proxy: user:NAME or uid:NUMBER; may be repeated."},

    /* The device, and threads. */
    {"backend", TEXT(backend), GED_AT_START, "host|ascend", "The device that runs plans.",
     .preset = "host"},
    {"device-ids", TEXT(device_ids), GED_AT_START, "N,N,...",
     "The Ascend devices to use. Plans run on the first, and rank r on the one at position r. The "
     "default is all that CANN finds."},
    {"workers", COUNT(workers), GED_AT_START, "N",
     "Threads that parse, compile and run. The default is one per CPU, from 4 to 16.",
     .compute = default_workers, .least = 1, .most = MAX_THREADS},
    {"threads", COUNT(threads), GED_AT_START, "N",
     "Threads that all runs' kernels share. The default is one per CPU.", .most = MAX_THREADS},

    /* Memory and limits. */
    {"memory-bytes", SIZE(memory_bytes), GED_AT_START, "SIZE",
     "The memory budget. The default is four fifths of the machine's or the cgroup's memory.",
     .compute = default_memory, .least = 1},
    {"max-session-bytes", SIZE(limits.max_session_bytes), GED_AT_RELOAD, "SIZE",
     "The most of that budget that one session may take.", .preset = "2TiB", .least = 1},
    {"reserve-bytes", SIZE(limits.reserve_bytes), GED_AT_RELOAD, "SIZE",
     "The last part of that budget, which only sessions that hold at most half as much may use. "
     "The default is an eighth, but at most 512MiB.",
     .compute = default_reserve},
    {"max-message-bytes", SIZE(limits.max_message_bytes), GED_AT_RELOAD, "SIZE",
     "The largest request.", .preset = "16MiB", .least = 1 << 10, .most = 1 << 30},
    {"max-buffer-bytes", SIZE(limits.max_buffer_bytes), GED_AT_RELOAD, "SIZE",
     "What gRPC may hold of requests that are arriving or waiting for a worker. The default is an "
     "eighth of the memory budget, but at least 1GiB and four of the largest request.",
     .compute = default_buffers},
    {"max-graph-bytes", SIZE(limits.max_graph_bytes), GED_AT_RELOAD, "SIZE",
     "The largest graph, without its weights.", .preset = "1GiB", .least = 1},
    {"max-graph-nodes", COUNT(limits.max_graph_nodes), GED_AT_RELOAD, "N",
     "The most nodes in a graph.", .preset = "10000000", .least = 1},
    {"max-nesting", COUNT(limits.max_nesting), GED_AT_RELOAD, "N",
     "How deep subgraphs may lie within one another.", .preset = "30",
     .most = GED_ONNX_MAX_NESTING},
    {"max-sessions", COUNT(limits.max_sessions), GED_AT_RELOAD, "N",
     "The most open sessions of one identity.", .preset = "32768", .least = 1},
    {"max-connections", COUNT(limits.max_connections), GED_AT_RELOAD, "N",
     "The most connections of one identity.", .preset = "8192", .least = 1},
    {"max-calls", COUNT(limits.max_calls), GED_AT_RELOAD, "N",
     "The most calls in flight of one identity.", .preset = "65536", .least = 1},
    {"max-queue-depth", COUNT(limits.max_queue_depth), GED_AT_RELOAD, "N",
     "The most queued and running calls of one session.", .preset = "1024", .least = 1},
    {"max-idle-seconds", COUNT(limits.max_idle_seconds), GED_AT_RELOAD, "N",
     "A session without a call for so long is unloaded, or closed if that loses no variable and "
     "nothing stored; with 0, none is.",
     .preset = "604800"},
    {"expire-variables", BOOL(expire_variables), GED_AT_RELOAD, NULL,
     "Without a state folder, close such a session even if it has variables."},

    /* The store. */
    {"state-dir", TEXT(state_dir), GED_AT_START, "DIR",
     "The folder in which sessions and plans outlast the daemon. It is created and locked."},
    {"store-bytes", SIZE(store_bytes), GED_AT_RELOAD, "SIZE",
     "The size of that folder past which plans that no session holds are evicted.",
     .preset = "16GiB"},
    {"checkpoint-seconds", COUNT(checkpoint_seconds), GED_AT_RELOAD, "N",
     "How long steps' changes stay unsaved, or longer if checkpoints would take 5% of the time. "
     "With 0, none is periodic.",
     .preset = "10"},

    /* The plan cache. */
    {"cache-bytes", SIZE(cache_bytes), GED_AT_RELOAD, "SIZE",
     "The part of the memory budget that cached plans may take. The default is an eighth.",
     .compute = default_cache},
    {"redis", TEXT(redis), GED_AT_START, "URL",
     "Share plans through this Redis or Valkey server: redis://[user@]host[:port][/database], "
     "rediss:// for TLS, or unix://[user@]/path[?db=database]. It needs --redis-secret-file."},
    {"redis-secret-file", TEXT(redis_secret_file), GED_AT_START, "FILE",
     "A file whose first line is the secret that signs shared plans, the same for every daemon."},
    {"redis-tls-ca", TEXT(redis_tls.ca), GED_AT_START, "FILE",
     "The authorities of the server's certificate, instead of the system's."},
    {"redis-tls-cert", TEXT(redis_tls.cert), GED_AT_START, "FILE",
     "The certificate that the daemon shows to the server."},
    {"redis-tls-key", TEXT(redis_tls.key), GED_AT_START, "FILE", "That certificate's private key."},
    {"redis-password-file", TEXT(redis_password_file), GED_AT_START, "FILE",
     "A file whose first line is the server's password."},
    {"redis-timeout-ms", COUNT(shared.timeout_ms), GED_AT_START, "N",
     "How long a build waits for the server to answer.", .preset = "2000", .least = 1},
    {"redis-lease-seconds", COUNT(shared.lease_seconds), GED_AT_START, "N",
     "How long others wait for a daemon that has died while it compiled.", .preset = "5",
     .least = 1},
    {"redis-wait-seconds", COUNT(shared.wait_seconds), GED_AT_START, "N",
     "How long a build waits for another daemon's compile.", .preset = "120"},
    {"redis-expiry-seconds", COUNT(shared.expiry_seconds), GED_AT_START, "N",
     "How long the server keeps a plan after its last use.", .preset = "604800", .least = 1},

    /* Operation. */
    {"drain-seconds", COUNT(drain_seconds), GED_AT_RELOAD, "N",
     "How long calls in flight may go on after SIGTERM.", .preset = "30"},
    {"log-level", TEXT(log_level), GED_AT_RELOAD, "error|warning|info|debug",
     "The least that is logged.", .preset = "info"},
    {"log-format", TEXT(log_format), GED_AT_RELOAD, "auto|text|json",
     "Lines of text or of JSON on standard error. With auto, they are text, unless standard error "
     "is the journal, which then gets entries with fields.",
     .preset = "auto"},
    {"quiet", BOOL(quiet), GED_AT_RELOAD, NULL, "Log nothing but errors."},
    {"metrics-listen", TEXT(metrics_listen), GED_AT_START, "HOST:PORT",
     "Serve Prometheus metrics over HTTP there, such as on 127.0.0.1:9464. The default is not to."},
    {"metrics-public", BOOL(metrics_public), GED_AT_START, NULL,
     "Let that address lie beyond loopback, although metrics have no TLS."},

    /* The command line alone. */
    {"config", TEXT(path), GED_COMMAND_LINE, "FILE",
     "A JSON object with the flags above as its keys, such as {\"workers\": 8}. SIGHUP reads it "
     "again."},
    {"check-config", BOOL(check_config), GED_COMMAND_LINE, NULL,
     "Check the flags and the file, and exit."},
    {"parent", COUNT(parent), GED_COMMAND_LINE, "PID",
     "Stop at once when this process is no longer the daemon's parent."},
    {"help", BOOL(help), GED_COMMAND_LINE, NULL, "Print this text.", .letter = 'h'},
    {"version", BOOL(version), GED_COMMAND_LINE, NULL, "Print the version."},
};

const size_t ged_setting_count = GED_COUNT(ged_settings);

static ged_status_t settle_listening(ged_config_t *config) {
  ged_words_t words = config->listen_words;
  if (!words.size) GED_PUSH(&config->arena, &words, ged_system_address(&config->arena));
  config->listen = GED_NEW(&config->arena, ged_address_t, words.size);
  config->listen_count = words.size;
  for (size_t i = 0; i < words.size; i++) {
    GED_TRY(ged_address_parse(words.data[i], &config->arena, &config->listen[i]));
    const char *path = config->listen[i].socket.sun_path;
    for (size_t j = 0; j < i && *path; j++)
      if (strcmp(path, config->listen[j].socket.sun_path) == 0)
        return ged_invalid("the socket %s is there twice", path);
  }
  return GED_OK;
}

static ged_status_t settle_device(const ged_config_t *config) {
  if (config->device_ids && strcmp(config->backend, "host") == 0)
    return ged_invalid("device_ids is for an accelerator, and the back end is \"host\"");
  return GED_OK;
}

static ged_status_t settle_limits(const ged_limits_t *limits) {
  if (limits->max_buffer_bytes / 2 < limits->max_message_bytes)
    return ged_invalid("max_buffer_bytes must be at least twice max_message_bytes");
  return GED_OK;
}

static ged_status_t settle_memory(const ged_config_t *config) {
  if (config->limits.reserve_bytes > config->memory_bytes / 2)
    return ged_invalid("reserve_bytes is above half of memory_bytes, of which it is a part");
  if (config->cache_bytes > config->memory_bytes)
    return ged_invalid("cache_bytes is above memory_bytes, of which it is a part");
  return GED_OK;
}

/* No name is looked up, since a reload reads the settings on the loop. */
static ged_status_t settle_metrics(ged_config_t *config) {
  const char *text = config->metrics_listen;
  if (!text) return GED_OK;
  GED_TRY(ged_address_parse(text, &config->arena, &(ged_address_t){0}));
  const char *colon = strrchr(text, ':');
  size_t bracket = text[0] == '[' && colon[-1] == ']';
  const char *host =
      ged_arena_strndup(&config->arena, text + bracket, (size_t)(colon - text) - 2 * bracket);
  int port = (int)strtol(colon + 1, NULL, 10);
  void *address = &config->metrics_address;
  if (bracket ? uv_ip6_addr(host, port, address)
              : uv_ip4_addr(strcmp(host, "localhost") == 0 ? "127.0.0.1" : host, port, address))
    return ged_invalid("\"%s\" is not an IP address and a port", text);
  if (config->metrics_public || ged_is_loopback(address)) return GED_OK;
  return ged_invalid("%s lies beyond loopback, which needs metrics_public", text);
}

static bool is_on_command_line(const ged_config_t *config, const char *text) {
  for (char *const *word = config->words; *word; word++)
    if (strstr(*word, text)) return true;
  return false;
}

static ged_status_t settle_redis_secret(ged_config_t *config) {
  const char *path = config->redis_secret_file;
  if (!path) return GED_OK;
  if (!config->redis) return ged_invalid("it needs redis");
  GED_TRY(ged_read_secret(path, &config->arena, &config->shared.secret));
  size_t size = strlen(config->shared.secret);
  if (size >= MIN_SECRET_BYTES && ged_is_text(config->shared.secret, size)) return GED_OK;
  return ged_invalid(
      "%s must hold a line of at least %d characters, as from `openssl rand -hex 32`", path,
      MIN_SECRET_BYTES);
}

static ged_status_t settle_redis_tls(ged_config_t *config) {
  ged_endpoint_t *endpoint = &config->shared.endpoint;
  const ged_tls_files_t *files = &config->redis_tls;
  if (!files->ca && !files->cert && !files->key) return GED_OK;
  if (!endpoint->has_tls) return ged_invalid("the redis_tls files need an address with rediss://");
  endpoint->tls = *files;
  SSL_CTX *context;
  GED_TRY(ged_endpoint_open_tls(endpoint, &context));
  SSL_CTX_free(context);
  return GED_OK;
}

static ged_status_t settle_redis(ged_config_t *config) {
  const char *password_file = config->redis_password_file;
  if (!config->redis)
    return password_file ? ged_invalid("redis_password_file needs redis") : GED_OK;
  ged_endpoint_t *endpoint = &config->shared.endpoint;
  GED_TRY(ged_status_wrap(ged_endpoint_parse(config->redis, &config->arena, endpoint), "redis"));
  if (*endpoint->password && is_on_command_line(config, config->redis))
    return ged_invalid("--redis has a password, which every user could read in the list of "
                       "processes; use --redis-password-file, or the configuration file");
  if (!password_file) return GED_OK;
  if (*endpoint->password) return ged_invalid("redis and redis_password_file both give a password");
  return ged_status_wrap(ged_read_secret(password_file, &config->arena, &endpoint->password),
                         "redis_password_file");
}

ged_status_t ged_settings_finish(ged_config_t *config) {
  GED_TRY(ged_status_wrap(settle_listening(config), "listen"));
  GED_TRY(settle_device(config));
  GED_TRY(settle_limits(&config->limits));
  GED_TRY(settle_memory(config));
  GED_TRY(settle_redis(config));
  GED_TRY(ged_status_wrap(settle_redis_secret(config), "redis_secret_file"));
  GED_TRY(settle_redis_tls(config));
  if (!config->shared.secret) config->shared.endpoint.host = NULL;
  return ged_status_wrap(settle_metrics(config), "metrics_listen");
}
