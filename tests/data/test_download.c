/* Downloads, from a server on the loopback interface that this program runs. */
#include "data_support.h"

#include "base/memory.h"
#include "hub/http.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <glob.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#define ABC_HASH "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
#define COMMIT "0123456789012345678901234567890123456789"
#define HUB_OK "200 OK\r\nX-Repo-Commit: " COMMIT

static struct {
    int socket, port;
    pthread_t thread;
    atomic_int requests, troubles, tokens_elsewhere;
    atomic_bool closing;
} server;

static void send_all(int client, const char *data, size_t size) {
    for (ssize_t sent = 0; size > 0; data += sent, size -= (size_t)sent) {
        sent = send(client, data, size, MSG_NOSIGNAL);
        if (sent <= 0) return;
    }
}

static void respond(int client, const char *status, size_t claimed, const char *body, size_t size) {
    char head[512];
    snprintf(head, sizeof head, "HTTP/1.1 %s\r\nContent-Length: %zu\r\nConnection: close\r\n\r\n",
             status, claimed);
    send_all(client, head, strlen(head));
    send_all(client, body, size);
}

/* Models whose name says what goes wrong. False for any other. */
static bool answer_for_hub(int client, const char *request, const char *path) {
    const bool is_head = request[0] == 'H';
    const char *range = strstr(request, "Range: bytes=");
    char status[256];
    if (strstr(path, "/busy/") && atomic_fetch_sub(&server.troubles, 1) > 0) {
        respond(client, is_head ? "429 Slow\r\nRetry-After: 1" : "503 Busy", 4, "busy",
                is_head ? 0 : 4);
    } else if (strstr(path, "/closed/")) {
        respond(client, "429 Slow\r\nRetry-After: 86400", 0, "", 0);
    } else if (strstr(path, "/resolve/typo/")) {
        respond(client, "404 No\r\nX-Error-Code: RevisionNotFound", 0, "", 0);
    } else if (strstr(path, "/gated/")) {
        respond(client, "403 No\r\nX-Error-Code: GatedRepo\r\nX-Error-Message: Sign it", 0, "", 0);
    } else if (strstr(path, "/dripping/") && !is_head) {
        /* One byte for each request. */
        const long start = range ? strtol(range + strlen("Range: bytes="), NULL, 10) : 0;
        snprintf(status, sizeof status, "206 Part\r\nContent-Range: bytes %ld-2/3", start);
        respond(client, range ? status : "200 OK", (size_t)(3 - start), &"abc"[start], 1);
    } else if (strstr(path, "/rangeless/") && !is_head) {
        respond(client, "200 OK", 3, "abc", range ? 3 : 2);
    } else if (strstr(path, "/stored/")) {
        /* The same server under another name. */
        snprintf(status, sizeof status,
                 "302 Found\r\nX-Repo-Commit: " COMMIT "\r\nLocation: http://localhost:%d/storage",
                 server.port);
        respond(client, strstr(request, "Bearer secret") ? status : "401 No", 0, "", 0);
    } else if (strcmp(path, "storage") == 0) {
        atomic_fetch_add(&server.tokens_elsewhere, strstr(request, "secret") != NULL);
        respond(client, "200 OK", 3, "abc", is_head ? 0 : 3);
    } else {
        return false;
    }
    return true;
}

/* A few paths misbehave; the others are files of the working directory. */
static void answer(int client) {
    char request[2048] = "", path[256] = "";
    for (size_t size = 0; !strstr(request, "\r\n\r\n");) {
        const ssize_t got = recv(client, request + size, sizeof request - 1 - size, 0);
        if (got <= 0) return;
        size += (size_t)got;
    }
    sscanf(request, "%*s /%255s", path);
    atomic_fetch_add(&server.requests, 1);
    if (answer_for_hub(client, request, path)) return;
    size_t size;
    char *body = read_bytes(path, &size);
    if (strstr(path, "/private/") && !strstr(request, "Authorization: Bearer secret\r\n")) {
        respond(client, "401 Unauthorized", 0, "", 0);
    } else if (body && strstr(path, "/resolve/")) {
        respond(client,
                strstr(path, ".large") ? HUB_OK "\r\nX-Linked-ETag: \"" ABC_HASH "\"" : HUB_OK,
                size, body, request[0] == 'H' ? 0 : size);
    } else if (body) {
        respond(client, "200 OK", size, body, size);
    } else if (strcmp(path, "cut") == 0 || strcmp(path, "stall") == 0) {
        respond(client, "200 OK", 3, "ab", 2);
        if (path[0] == 's') recv(client, request, 1, 0);
    } else if (strcmp(path, "moved") == 0) {
        respond(client, "302 Found\r\nLocation: /abc", 4, "gone", 4);
    } else {
        respond(client, "404 Not Found", 3, "abc", 3);
    }
    free(body);
}

static void *serve(void *unused) {
    while (!atomic_load(&server.closing)) {
        const int client = accept(server.socket, NULL, NULL);
        if (client < 0) continue;
        answer(client);
        close(client);
    }
    return unused;
}

static struct sockaddr_in server_address(void) {
    return (struct sockaddr_in){.sin_family = AF_INET,
                                .sin_port = htons((uint16_t)server.port),
                                .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
}

static const char *url(const char *path) {
    static char text[256];
    snprintf(text, sizeof text, "http://127.0.0.1:%d/%s", server.port, path);
    return text;
}

static int start_server(void **state) {
    (void)state;
    setenv("no_proxy", "*", 1);
    setenv("HF_HUB_CACHE", "cache", 1);
    unsetenv("HF_HUB_OFFLINE");
    setenv("HOME", "home", 1);
    const char *others[] = {"HF_TOKEN",
                            "HUGGING_FACE_HUB_TOKEN",
                            "HF_TOKEN_PATH",
                            "HF_HOME",
                            "XDG_CACHE_HOME",
                            "HUGGINGFACE_HUB_CACHE",
                            "HF_HUB_DISABLE_IMPLICIT_TOKEN"};
    for (size_t i = 0; i < KN_COUNT_OF(others); i++) unsetenv(others[i]);
    struct sockaddr_in address = server_address();
    socklen_t size = sizeof address;
    server.socket = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(server.socket, (struct sockaddr *)&address, size) || listen(server.socket, 4) ||
        getsockname(server.socket, (struct sockaddr *)&address, &size)) {
        return -1;
    }
    server.port = ntohs(address.sin_port);
    setenv("HF_ENDPOINT", url("hub"), 1);
    return pthread_create(&server.thread, NULL, serve, NULL);
}

static int stop_server(void **state) {
    (void)state;
    atomic_store(&server.closing, true);
    const struct sockaddr_in address = server_address();
    const int waker = socket(AF_INET, SOCK_STREAM, 0);
    const int failed = connect(waker, (const struct sockaddr *)&address, sizeof address);
    close(waker);
    return failed || pthread_join(server.thread, NULL) || close(server.socket);
}

static size_t files_in_out(void) {
    glob_t found = {0};
    glob("out/{*,.[!.]*}", GLOB_BRACE, NULL, &found);
    const size_t count = found.gl_pathc;
    globfree(&found);
    return count;
}

static void assert_holds(const char *path, const char *text) {
    size_t size;
    char *data = read_bytes(path, &size);
    assert_non_null(data);
    assert_string_equal(data, text);
    free(data);
}

static void sha256_matches_the_standard(void **state) {
    (void)state;
    const struct {
        const char *text;
        int repeats;
        const char *hash;
    } cases[] = {
        {"", 1, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"},
        {"abc", 1, ABC_HASH},
        {"abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq", 1,
         "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1"},
        {"aaaaaaaaaa", 100000, "cdc76e5c9914fb9281a1c7e284d73e67f1809a48a497200e046d39ccc7112cd0"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        kn_sha256 hash = kn_sha256_begin();
        for (int n = 0; n < cases[i].repeats; n++) {
            kn_sha256_add(&hash, cases[i].text, strlen(cases[i].text));
        }
        char digits[KN_SHA256_DIGITS + 1];
        kn_sha256_finish(&hash, digits);
        assert_string_equal(digits, cases[i].hash);
    }
}

static bool note_progress(void *user, const char *from, int64_t received, int64_t total) {
    (void)from;
    (void)total;
    if (user) *(int64_t *)user = received;
    return user != NULL;
}

static void a_file_is_fetched_once(void **state) {
    (void)state;
    write_text("abc", "abc");
    int64_t received = 0;
    const kn_download_options options = {.progress = note_progress, .user = &received};
    assert_ok(kn_download(url("moved"), "out/deep/file", ABC_HASH, &options));
    assert_holds("out/deep/file", "abc");
    assert_int_equal(received, 3);
    const int requests = atomic_load(&server.requests);
    assert_ok(kn_download(url("abc"), "out/deep/file", ABC_HASH, NULL));
    assert_int_equal(atomic_load(&server.requests), requests);
    write_text("out/deep/file", "damaged");
    assert_ok(kn_download(url("abc"), "out/deep/file", ABC_HASH, NULL));
    assert_holds("out/deep/file", "abc");
}

static void a_failure_changes_nothing(void **state) {
    (void)state;
    write_text("abc", "abc");
    write_text("abd", "abd");
    mkdir("out", 0777);
    write_text("out/file", "old");
    const struct {
        const char *path;
        kn_download_options options;
        kn_status status;
        const char *words;
    } cases[] = {
        {"abd", {0}, KN_ERROR_FORMAT, "not " ABC_HASH},
        {"cut", {.retries = 1}, KN_ERROR_IO, "cannot download"},
        {"missing", {0}, KN_ERROR_IO, "404"},
        {"stall", {.stall_seconds = 0.2}, KN_ERROR_IO, "no data for"},
        {"abc", {.progress = note_progress}, KN_INTERRUPTED, "stopped"},
    };
    for (size_t i = 0; i < KN_COUNT_OF(cases); i++) {
        assert_fails(kn_download(url(cases[i].path), "out/file", ABC_HASH, &cases[i].options),
                     cases[i].status, cases[i].words);
        assert_holds("out/file", "old");
        assert_int_equal(files_in_out(), 1);
    }
    assert_fails(kn_download(url("abc"), "out/file", "abc", NULL), KN_ERROR_ARGUMENT, "64 hex");
    assert_fails(kn_download("file:abc", "out/file", ABC_HASH, NULL), KN_ERROR_ARGUMENT, "http");
    assert_fails(kn_download(url("abc"), "out/file/x", ABC_HASH, NULL), KN_ERROR_IO, "directory");
}

static void mnist_keeps_only_genuine_files(void **state) {
    (void)state;
    const kn_download_mnist_options options = {.base_url = url("")};
    copy_file(FIXTURE("t10k-labels-idx1-ubyte.gz"), "t10k-labels-idx1-ubyte.gz");
    copy_file(MNIST_SAMPLE "/train-labels-idx1-ubyte.gz", "train-labels-idx1-ubyte.gz");
    assert_fails(kn_download_mnist("out", &options), KN_ERROR_FORMAT,
                 "train-labels-idx1-ubyte.gz: its SHA-256 is");
    assert_int_equal(files_in_out(), 1);
    assert_int_equal(access("out/t10k-labels-idx1-ubyte.gz", F_OK), 0);

    write_text("out/t10k-images-idx3-ubyte", "somebody's own");
    assert_fails(kn_download_mnist("out", &options), KN_ERROR_FORMAT, "is not MNIST's file");
    assert_holds("out/t10k-images-idx3-ubyte", "somebody's own");
}

static void all_of_mnist_arrives(void **state) {
    (void)state;
    const char *folder = getenv("KILN_TEST_MNIST");
    if (!folder) {
        print_message("Set KILN_TEST_MNIST to a folder with MNIST's four .gz files to run this.\n");
        skip();
        return;
    }
    assert_int_equal(symlink(folder, "mirror"), 0);
    const kn_download_mnist_options options = {.base_url = url("mirror")};
    const int requests = atomic_load(&server.requests);
    for (int attempt = 0; attempt < 2; attempt++) assert_ok(kn_download_mnist("out", &options));
    assert_int_equal(atomic_load(&server.requests), requests + 4);
    kn_dataset *train = MADE(kn_dataset_mnist("out", KN_DATA_TRAIN));
    assert_int_equal(kn_dataset_length(train), 60000);
    kn_dataset_free(train);
}

static void publish(const char *model, const char *file, const char *text) {
    const char *revisions[] = {"main", COMMIT};
    for (size_t i = 0; i < KN_COUNT_OF(revisions); i++) {
        char path[256];
        snprintf(path, sizeof path, "%s/resolve/%s/%s", model, revisions[i], file);
        assert_ok(kn_make_parents(path));
        write_text(path, text);
    }
}

#define ask(model, file, ...)                                                                      \
    kn_hub_file(model, file, path, sizeof path, &(kn_hub_options){__VA_ARGS__})

static void a_hub_file_is_cached_by_commit(void **state) {
    (void)state;
    char path[256];
    publish("hub/me/net", "sub/a.large", "abc");
    publish("hub/me/bad", "b.large", "abd");
    assert_fails(ask("me/net", "sub/a.large", .offline = true), KN_ERROR_IO, "not in the cache");
    assert_ok(ask("me/net", "sub/a.large", 0));
    assert_string_equal(path, "cache/models--me--net/snapshots/" COMMIT "/sub/a.large");
    assert_holds(path, "abc");
    assert_holds("cache/models--me--net/refs/main", COMMIT);
    const int requests = atomic_load(&server.requests);
    assert_ok(ask("me/net", "sub/a.large", 0));
    assert_ok(ask("me/net", "sub/a.large", .revision = COMMIT));
    assert_int_equal(atomic_load(&server.requests), requests);
    assert_ok(ask("me/net", "sub/a.large", .refresh = true));
    assert_int_equal(atomic_load(&server.requests), requests + 1);

    assert_fails(ask("me/bad", "b.large", 0), KN_ERROR_FORMAT, "its SHA-256 is");
    assert_fails(ask("me/bad", "b.large", .offline = true), KN_ERROR_IO, "not in the cache");
    assert_fails(ask("me/net", "absent", 0), KN_ERROR_IO, "404");
    assert_fails(ask("me/net", "../a", 0), KN_ERROR_ARGUMENT, "outside");
    assert_fails(ask("me/net", "a", .revision = "../a"), KN_ERROR_ARGUMENT, "revision");
    assert_fails(ask("me/net", "a", .token = "a\nb"), KN_ERROR_ARGUMENT, "token");
    assert_fails(ask("./no/folder", "a", 0), KN_ERROR_IO, "neither a folder");
    assert_fails(kn_hub_file("me/net", "sub/a.large", path, 9, NULL), KN_ERROR_ARGUMENT,
                 "too long");

    publish("hub/me/private", "a", "abc");
    assert_fails(ask("me/private", "a", 0), KN_ERROR_IO, "HF_TOKEN");
    assert_ok(ask("me/private", "a", .token = "secret"));
    assert_ok(ask("hub/me/private/resolve/main", "a", 0));
    assert_string_equal(path, "hub/me/private/resolve/main/a");
}

static void a_models_shards_are_fetched(void **state) {
    (void)state;
    char path[256];
    publish("hub/me/net", "pytorch_model.bin.index.json",
            "{\"weight_map\": {\"a\": \"1.bin\", \"b\": \"2.bin\", \"c\": \"1.bin\"}}");
    publish("hub/me/net", "1.bin", "one");
    assert_fails(kn_hub_weights("me/net", path, sizeof path, NULL), KN_ERROR_IO, "2.bin");
    publish("hub/me/net", "2.bin", "two");
    assert_ok(kn_hub_weights("me/net", path, sizeof path, NULL));
    assert_non_null(strstr(path, "/pytorch_model.bin.index.json"));
    assert_holds("cache/models--me--net/snapshots/" COMMIT "/2.bin", "two");
    assert_fails(kn_hub_weights("me/other", path, sizeof path, NULL), KN_ERROR_IO, "no weights");

    publish("hub/me/bad", "model.safetensors.index.json", "{\"weight_map\": {\"a\": \"../1\"}}");
    assert_fails(kn_hub_weights("me/bad", path, sizeof path, NULL), KN_ERROR_FORMAT, "outside");
}

static void a_busy_or_cut_transfer_goes_on(void **state) {
    (void)state;
    char path[256];
    publish("hub/me/busy", "a.large", "abc");
    atomic_store(&server.troubles, 1);
    assert_fails(ask("me/busy", "a.large", .retries = -1), KN_ERROR_IO, "429");
    atomic_store(&server.troubles, 1);
    assert_ok(ask("me/busy", "a.large", 0));
    atomic_store(&server.troubles, 1);
    assert_ok(kn_download(url("hub/me/busy/resolve/main/a.large"), "file", ABC_HASH, NULL));
    assert_fails(ask("me/closed", "a", 0), KN_ERROR_IO, "try again in 86400 seconds");

    const char *models[] = {"dripping", "rangeless"};
    for (size_t i = 0; i < KN_COUNT_OF(models); i++) {
        char model[32], folder[40];
        snprintf(model, sizeof model, "me/%s", models[i]);
        snprintf(folder, sizeof folder, "hub/%s", model);
        publish(folder, "a.large", "abc");
        assert_ok(ask(model, "a.large", .retries = 1));
        assert_holds(path, "abc");
    }
}

static void the_hubs_reason_is_told(void **state) {
    (void)state;
    char path[256];
    assert_fails(kn_hub_weights("me/net", path, sizeof path, &(kn_hub_options){.revision = "typo"}),
                 KN_ERROR_IO, "has no revision \"typo\"");
    assert_fails(kn_hub_weights("me/gated", path, sizeof path, NULL), KN_ERROR_IO, "is gated");
    assert_non_null(strstr(kn_error_message(), "Sign it"));
}

static void the_token_is_found_and_stays_with_the_hub(void **state) {
    (void)state;
    char path[256];
    assert_fails(ask("me/stored", "a", 0), KN_ERROR_IO, "HF_TOKEN");
    assert_ok(ask("me/stored", "a", .token = " secret\r\n"));
    assert_ok(kn_make_parents("home/.cache/huggingface/token"));
    write_text("home/.cache/huggingface/token", "secret\n");
    assert_ok(ask("me/stored", "b", 0));
    assert_holds(path, "abc");
    assert_int_equal(atomic_load(&server.tokens_elsewhere), 0);
    setenv("HF_HUB_DISABLE_IMPLICIT_TOKEN", "1", 1);
    const kn_status status = ask("me/stored", "c", 0);
    unsetenv("HF_HUB_DISABLE_IMPLICIT_TOKEN");
    assert_fails(status, KN_ERROR_IO, "HF_TOKEN");
}

static void the_home_folder_is_spelt_out(void **state) {
    (void)state;
    char path[256];
    publish("hub/me/net", "a", "abc");
    assert_ok(ask("me/net", "a", .cache = "~/mine"));
    assert_string_equal(path, "home/mine/models--me--net/snapshots/" COMMIT "/a");
    setenv("HF_HUB_CACHE", "${HOME}/$HOME", 1);
    const kn_status status = ask("me/net", "a", 0);
    setenv("HF_HUB_CACHE", "cache", 1);
    assert_ok(status);
    assert_string_equal(path, "home/home/models--me--net/snapshots/" COMMIT "/a");
}

typedef struct other_client {
    int lock, calls;
} other_client;

/* Finishes the download that holds the lock, once the caller has long been waiting. */
static bool finish_other_download(void *user, const char *from, int64_t received, int64_t total) {
    (void)from;
    (void)received;
    (void)total;
    other_client *other = user;
    if (++other->calls < 30 || other->lock < 0) return true;
    write_text("cache/models--me--net/blobs/" ABC_HASH, "abc");
    close(other->lock);
    other->lock = -1;
    return true;
}

static void a_download_waits_for_pythons_lock(void **state) {
    (void)state;
    char path[256];
    publish("hub/me/net", "a.large", "not fetched");
    const char *lock = "cache/.locks/models--me--net/" ABC_HASH ".lock";
    assert_ok(kn_make_parents(lock));
    assert_ok(kn_make_parents("cache/models--me--net/blobs/"));
    other_client other = {.lock = open(lock, O_RDWR | O_CREAT | O_CLOEXEC, 0664)};
    assert_int_equal(flock(other.lock, LOCK_EX), 0);
    assert_ok(ask("me/net", "a.large", .progress = finish_other_download, .user = &other));
    assert_holds(path, "abc");
}

static void link_to(const char *target, const char *path) {
    assert_ok(kn_make_parents(path));
    unlink(path);
    assert_int_equal(symlink(target, path), 0);
}

#define REPOSITORY "cache/models--me--net/"
#define SNAPSHOT REPOSITORY "snapshots/" COMMIT

static void shards_may_lie_in_the_caches_shared_blobs(void **state) {
    (void)state;
    assert_ok(kn_make_parents("cache/blobs/ba/"));
    assert_ok(kn_make_parents(SNAPSHOT "/sub/"));
    const kn_scope scope = kn_scope_open();
    assert_ok(kn_npy_save(kn_ones(KN_SHAPE(1), NULL), "cache/blobs/ba/" ABC_HASH));
    assert_ok(kn_npy_save(kn_ones(KN_SHAPE(1), NULL), "cache/" ABC_HASH));
    kn_scope_close(scope);
    write_text(SNAPSHOT "/sub/model.safetensors.index.json",
               "{\"weight_map\": {\"tensor\": \"1\"}}");
    link_to("../../../blobs/tag", SNAPSHOT "/sub/1");
    link_to("../../blobs/ba/" ABC_HASH, REPOSITORY "blobs/tag");
    kn_weights *weights = kn_weights_load(SNAPSHOT "/sub", NULL);
    assert_int_equal(kn_weights_count(weights), 1);
    kn_weights_free(weights);
    link_to("../../" ABC_HASH, REPOSITORY "blobs/tag");
    assert_null(kn_weights_load(SNAPSHOT "/sub", NULL));
    assert_fails(kn_error_status(), KN_ERROR_FORMAT, "outside");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sha256_matches_the_standard),
        SCRATCH_TEST(a_file_is_fetched_once),
        SCRATCH_TEST(a_failure_changes_nothing),
        SCRATCH_TEST(mnist_keeps_only_genuine_files),
        SCRATCH_TEST(a_hub_file_is_cached_by_commit),
        SCRATCH_TEST(a_models_shards_are_fetched),
        SCRATCH_TEST(a_busy_or_cut_transfer_goes_on),
        SCRATCH_TEST(the_hubs_reason_is_told),
        SCRATCH_TEST(the_token_is_found_and_stays_with_the_hub),
        SCRATCH_TEST(the_home_folder_is_spelt_out),
        SCRATCH_TEST(a_download_waits_for_pythons_lock),
        SCRATCH_TEST(shards_may_lie_in_the_caches_shared_blobs),
        SCRATCH_TEST(all_of_mnist_arrives),
    };
    return cmocka_run_group_tests(tests, start_server, stop_server);
}
