/* ucp server|client [ADDRESS]: tags, put, get and atomics through UCX, each checked.
 *
 * With the server's ADDRESS the two meet through its listener, and otherwise through files. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <sched.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucp/api/ucp.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : (fprintf(stderr, "not true: %s\n", #condition), exit(1)))
#define OK(call) CHECK((call) == UCS_OK)

enum { SIZE = 4 << 20, ADDITIONS = 50, PORT = 7100 };

static ucp_worker_h worker;
static ucp_ep_h endpoint;
static const ucp_request_param_t plain;

/* What the server lets the client use. */
static struct {
    unsigned char bytes[SIZE];
    uint64_t counter;
} exposed;
struct grant {
    uint64_t address;
    char key[512];
};

static void progress(void)
{
    if (!ucp_worker_progress(worker))
        sched_yield();
}

static ucs_status_t wait_for(ucs_status_ptr_t request)
{
    if (!UCS_PTR_IS_PTR(request))
        return UCS_PTR_STATUS(request);
    while (ucp_request_check_status(request) == UCS_INPROGRESS)
        progress();
    ucs_status_t status = ucp_request_check_status(request);
    ucp_request_free(request);
    return status;
}

static void say(const void *bytes, size_t length)
{
    OK(wait_for(ucp_tag_send_nbx(endpoint, bytes, length, 0, &plain)));
}

static void hear(void *room, size_t length)
{
    OK(wait_for(ucp_tag_recv_nbx(worker, room, length, 0, 0, &plain)));
}

/* Leaves a note for the other end, and returns that one's. */
static void *swap_notes(bool is_server, const char *topic, const void *bytes, size_t length)
{
    static char note[4096], draft[32], names[2][32];
    for (int side = 0; side < 2; side++)
        sprintf(names[side], "%s-%d", topic, side);
    sprintf(draft, "draft-%d", is_server);
    int file = creat(draft, 0644);
    CHECK(write(file, bytes, length) == (ssize_t)length && !rename(draft, names[is_server]));
    while ((file = open(names[!is_server], O_RDONLY)) < 0)
        progress();
    CHECK(read(file, note, sizeof note) >= 0);
    return note;
}

static void keep_request(ucp_conn_request_h request, void *place)
{
    *(ucp_conn_request_h *)place = request;
}

static void meet(bool is_server, const char *host)
{
    struct sockaddr_in address = {AF_INET, htons(PORT), {host ? inet_addr(host) : 0}, {0}};
    ucp_ep_params_t peer = {.sockaddr = {(struct sockaddr *)&address, sizeof address}};
    if (!host) {
        ucp_worker_attr_t own = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
        OK(ucp_worker_query(worker, &own));
        peer.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS;
        peer.address = swap_notes(is_server, "address", own.address, own.address_length);
    } else if (is_server) {
        ucp_listener_h listener;
        ucp_listener_params_t place = {
            .field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR | UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
            .sockaddr = peer.sockaddr, .conn_handler = {keep_request, &peer.conn_request},
        };
        OK(ucp_listener_create(worker, &place, &listener));
        swap_notes(is_server, "listening", "", 0);
        while (!peer.conn_request)
            progress();
        peer.field_mask = UCP_EP_PARAM_FIELD_CONN_REQUEST;
    } else {
        swap_notes(is_server, "listening", "", 0);
        peer.field_mask = UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS;
        peer.flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER;
    }
    OK(ucp_ep_create(worker, &peer, &endpoint));
}

static void serve(ucp_context_h context, const unsigned char *pattern)
{
    for (size_t length = 1; length <= SIZE; length *= 4) {
        hear(exposed.bytes, length);
        CHECK(!memcmp(exposed.bytes, pattern + 1, length));
    }
    ucp_mem_h memory;
    ucp_mem_map_params_t range = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH,
        .address = &exposed, .length = sizeof exposed,
    };
    struct grant grant = {.address = (uintptr_t)&exposed};
    void *key;
    size_t length;
    OK(ucp_mem_map(context, &range, &memory));
    OK(ucp_rkey_pack(context, memory, &key, &length));
    CHECK(length <= sizeof grant.key);
    memcpy(grant.key, key, length);
    say(&grant, sizeof grant);
    hear(&grant, 1);
    CHECK(!memcmp(exposed.bytes, pattern, SIZE) && exposed.counter == 3 * ADDITIONS);
}

static void use(const unsigned char *pattern)
{
    for (size_t length = 1; length <= SIZE; length *= 4)
        say(pattern + 1, length);
    struct grant grant;
    ucp_rkey_h key;
    hear(&grant, sizeof grant);
    OK(ucp_ep_rkey_unpack(endpoint, grant.key, &key));
    OK(wait_for(ucp_put_nbx(endpoint, pattern, SIZE, grant.address, key, &plain)));
    OK(wait_for(ucp_ep_flush_nbx(endpoint, &plain)));
    OK(wait_for(ucp_get_nbx(endpoint, exposed.bytes, SIZE, grant.address, key, &plain)));
    CHECK(!memcmp(exposed.bytes, pattern, SIZE));
    uint64_t three = 3, before;
    ucp_request_param_t fetching = {
        .op_attr_mask = UCP_OP_ATTR_FIELD_DATATYPE | UCP_OP_ATTR_FIELD_REPLY_BUFFER,
        .datatype = ucp_dt_make_contig(8), .reply_buffer = &before,
    };
    for (uint64_t i = 0; i < ADDITIONS; i++) {
        OK(wait_for(ucp_atomic_op_nbx(endpoint, UCP_ATOMIC_OP_ADD, &three, 1, grant.address + SIZE, key, &fetching)));
        CHECK(before == 3 * i);
    }
    say("", 1);
}

int main(int argc, char **argv)
{
    CHECK(argc > 1);
    bool is_server = !strcmp(argv[1], "server");
    ucp_context_h context;
    ucp_params_t features = {
        .field_mask = UCP_PARAM_FIELD_FEATURES,
        .features = UCP_FEATURE_TAG | UCP_FEATURE_RMA | UCP_FEATURE_AMO64,
    };
    OK(ucp_init(&features, NULL, &context));
    OK(ucp_worker_create(context, &(ucp_worker_params_t){0}, &worker));
    meet(is_server, argv[2]);
    static unsigned char pattern[SIZE + 1];
    for (size_t i = 0; i < sizeof pattern; i++)
        pattern[i] = i % 251;
    is_server ? serve(context, pattern) : use(pattern);
    OK(wait_for(ucp_ep_flush_nbx(endpoint, &plain)));
    swap_notes(is_server, "done", "", 0);
    printf("all checked with UCX %s\n", ucp_get_version_string());
    return 0;
}
